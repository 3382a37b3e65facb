"""Guess a burned-in name from an encrypted X-ray, given its font, position, angle, and a list that contains it.

    python -m benchmarks.redaction.name_guessing DATA

The tile attack searches the ciphertext for the tiles of each candidate's glyphs. The area attack compares the number
of black tiles in each zone with the redaction that each candidate would cause, so it needs no glyph at all.

With `--pipeline`, each image is a larger file that goes through `LoadImage`, `RedactText`, `ScaleIntensity`, `Resize`
and `PerceptualEncrypt`, and the attacker resizes each candidate in the same way.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import cv2
import numpy as np
from monai.transforms import Compose, LoadImage, Resize, ScaleIntensity
from PIL import Image

from benchmarks.redaction.images import read_images
from benchmarks.redaction.names import generate_name
from monai_ppe import Cipher, PerceptualEncrypt, PPEError, RedactText, generate_key
from monai_ppe.audit.attacks.name_guessing import (
    TextOrientation,
    burn_text,
    compute_candidate_costs,
    generate_fixed_length_names,
    render_name,
)
from monai_ppe.audit.leaks import CANDIDATE_COUNT
from monai_ppe.core.blocks import to_blocks
from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION, prepare_image

SIZE = 224
PIPELINE_SOURCE_SIZE = 320
REFERENCE_IMAGE = np.full((1, SIZE, SIZE), 90, np.uint8)  # on which the area attack predicts each redaction
ORIENTATIONS = {
    "horizontal": [TextOrientation()],
    "rotated": [TextOrientation(angle, index % 2 == 1) for index, angle in enumerate((30, 45, 67, 110, 205, 322))],
}


@dataclass
class Experiment:
    """Preprocesses as `export` does."""

    cipher: Cipher
    alpha_masks: list[np.ndarray]  # one for each candidate name
    redact_text: bool

    @property
    def expected_masks(self) -> list[np.ndarray]:
        """Each candidate's alpha mask in the plaintext."""
        return self.alpha_masks

    def encrypt_with_name(self, image: np.ndarray, name_index: int) -> np.ndarray:
        """Return the visible bits of the ciphertext."""
        source = burn_text(image, self.alpha_masks[name_index])
        plaintext = prepare_image(source, size=SIZE, redact_text=self.redact_text).pixels
        return self.get_visible_bits(self.cipher.scramble(plaintext[None])[0])

    def get_visible_bits(self, ciphertext: np.ndarray) -> np.ndarray:
        spec = self.cipher.describe(len(ciphertext), SIZE, PREPROCESSING_VERSION)
        return clear_masked_bits(ciphertext, spec.visible_bits)


class PipelineExperiment(Experiment):
    """Preprocesses with MONAI's transforms. Images and names are upsampled to `PIPELINE_SOURCE_SIZE` first."""

    @property
    def expected_masks(self) -> list[np.ndarray]:
        resize = Resize((SIZE, SIZE))
        return [resize(upsample_to_source_size(mask)).round().byte().numpy() for mask in self.alpha_masks]

    def encrypt_with_name(self, image: np.ndarray, name_index: int) -> np.ndarray:
        source = burn_text(upsample_to_source_size(image), upsample_to_source_size(self.alpha_masks[name_index]))
        encrypt = PerceptualEncrypt(
            self.cipher.secret, zones=self.cipher.zones, input_range=(0, 1), keep_text=not self.redact_text
        )
        redaction = [RedactText()] if self.redact_text else []
        steps = [LoadImage(ensure_channel_first=True), *redaction, ScaleIntensity(), Resize((SIZE, SIZE)), encrypt]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "source.png")
            Image.fromarray(source.transpose(1, 2, 0).squeeze()).save(path, compress_level=0)
            try:
                return self.get_visible_bits(Compose(steps)(path).numpy())
            except RuntimeError as error:  # MONAI wraps each transform's error
                raise error.__cause__ or error from None


def upsample_to_source_size(image: np.ndarray) -> np.ndarray:
    return np.stack([cv2.resize(channel, (PIPELINE_SOURCE_SIZE,) * 2) for channel in image])


def count_black_tiles(ciphertext: np.ndarray, cipher: Cipher) -> np.ndarray:
    """Return the number of black tiles in each zone."""
    tiles_per_axis = SIZE // cipher.block_size
    is_black = to_blocks(ciphertext, cipher.block_size).reshape(tiles_per_axis, tiles_per_axis, -1).max(axis=2) < 4
    return is_black.reshape(cipher.zones, -1, cipher.zones, tiles_per_axis // cipher.zones).sum(axis=(1, 3))


def compute_success_probability(costs: np.ndarray, true_index: int) -> float:
    """Return the probability that the candidate with the lowest cost is the true one, with ties broken at random."""
    is_best = costs == costs.min()
    return is_best[true_index] / is_best.sum()


def iter_ciphertexts(
    experiment: Experiment, images: list[np.ndarray], true_indices: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each ciphertext with its name's index. An image that the transforms reject is never sent."""
    for image, true_index in zip(images, true_indices):
        try:
            yield experiment.encrypt_with_name(image, true_index), true_index
        except PPEError as error:
            print(f"  rejected: {error}")


def run_tile_attack(experiment: Experiment, images: list[np.ndarray], true_indices: np.ndarray) -> list[float]:
    cipher = experiment.cipher
    expected_masks = experiment.expected_masks
    successes = []
    for ciphertext, true_index in iter_ciphertexts(experiment, images, true_indices):
        costs = compute_candidate_costs(ciphertext, expected_masks, cipher.block_size, cipher.zones)
        successes.append(compute_success_probability(costs, true_index))
    return successes


def run_area_attack(experiment: Experiment, images: list[np.ndarray], true_indices: np.ndarray) -> list[float]:
    references = [experiment.encrypt_with_name(REFERENCE_IMAGE, index) for index in range(CANDIDATE_COUNT)]
    expected_counts = np.stack([count_black_tiles(reference, experiment.cipher) for reference in references])
    is_near_name = expected_counts.any(axis=0)
    successes = []
    for ciphertext, true_index in iter_ciphertexts(experiment, images, true_indices):
        actual_counts = count_black_tiles(ciphertext, experiment.cipher)
        costs = np.abs(expected_counts - actual_counts)[:, is_near_name].sum(axis=1)
        successes.append(compute_success_probability(costs, true_index))
    return successes


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--split", type=click.Choice(["val", "test"]), default="test")
@click.option("--control-trials", default=24, help="Trials of the tile attack without redaction.")
@click.option("--tile-trials", default=48, help="Trials of the tile attack after redaction.")
@click.option("--area-trials", default=1200)
@click.option("--zones", "zone_counts", multiple=True, default=[1, 7])
@click.option("--pipeline", is_flag=True, help="Preprocess with MONAI's transforms, not as `export` does.")
def main(
    data: Path,
    split: str,
    control_trials: int,
    tile_trials: int,
    area_trials: int,
    zone_counts: tuple[int, ...],
    pipeline: bool,
) -> None:
    images = [image for _, image in read_images(sorted(data.glob(f"covid-cxr/{split}/*/*")))]
    experiment_class = PipelineExperiment if pipeline else Experiment
    rng = np.random.default_rng(0)
    fixed_length_names = generate_fixed_length_names(CANDIDATE_COUNT, rng)
    variable_length_names = [generate_name(rng) for _ in range(CANDIDATE_COUNT)]
    rows = (
        ("tile attack, text kept", run_tile_attack, fixed_length_names, False, control_trials),
        ("tile attack, redacted", run_tile_attack, fixed_length_names, True, tile_trials),
        ("area attack, 11 capitals", run_area_attack, fixed_length_names, True, area_trials),
        ("area attack, 7 to 16 characters", run_area_attack, variable_length_names, True, area_trials),
    )
    with tempfile.TemporaryDirectory() as directory:
        key_path = Path(directory, "benchmark.key")
        generate_key(key_path)
        ciphers = [Cipher(key_path, zones=zones) for zones in zone_counts]
    print(f"Chance is {1 / CANDIDATE_COUNT:.2%}")
    for (title, attack, names, redact_text, trial_count), cipher, group in product(rows, ciphers, ORIENTATIONS):
        if not trial_count:
            continue
        successes = []
        for orientation in ORIENTATIONS[group]:
            alpha_masks = [render_name(name, SIZE, orientation) for name in names]
            experiment = experiment_class(cipher, alpha_masks, redact_text)
            count = trial_count // len(ORIENTATIONS[group])
            sampled_images = [images[index] for index in rng.integers(len(images), size=count)]
            successes += attack(experiment, sampled_images, rng.integers(CANDIDATE_COUNT, size=count))
        print(f"{title}, {group}, zones={cipher.zones}: {sum(successes):.1f} of {len(successes)}", flush=True)


if __name__ == "__main__":
    main()
