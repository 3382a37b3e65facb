"""The `ciphers` job: encrypt and decrypt a batch on one core, with this package and with two alternatives."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from benchmarks.common.workspace import Workspace
from benchmarks.speed.inputs import Timing, measure_min_time
from monai_ppe import Cipher, Plan
from monai_ppe.core.blocks import apply_orientation, from_blocks, to_blocks
from monai_ppe.owner.cipher.schemes import SCHEMES

type Job = Callable[[], object]


class Shape(NamedTuple):
    count: int
    channels: int
    image_size: int

    @property
    def name(self) -> str:
        return f"{self.image_size} px {'RGB' if self.channels == 3 else 'gray'}"


SHAPES = (Shape(512, 3, 32), Shape(32, 3, 224), Shape(64, 1, 224), Shape(8, 3, 592), Shape(1, 1, 3008))


def compute_ids(images: np.ndarray) -> list[str]:
    """Return a keyed hash of each image, computed with the same library as in this package."""
    return [blake3(image.data.cast("B"), key=bytes(32)).hexdigest(16) for image in images]


def build_numpy_transform(cipher: Cipher, plan: Plan) -> Callable[[np.ndarray], np.ndarray]:
    """Return one direction of a shared-key scheme as NumPy indexing, with precomputed index tables."""
    halves = cipher.scheme.halves
    block_starts = plan.source[:, None].astype(np.intp) * plan.moves.shape[1]
    index = (block_starts + plan.moves[plan.variant]).ravel()
    mask = None
    if plan.negate is not None:
        mask = (plan.negate[plan.variant] * np.uint8(15 if halves else 255)).ravel()

    def apply_plan(images: np.ndarray) -> np.ndarray:
        channels = images.shape[1]
        planes = np.concatenate([images & 15, images >> 4], 1) if halves else images
        blocks = to_blocks(planes, cipher.block_size)
        permuted = blocks.reshape(len(images), -1).take(index, axis=1)
        if mask is not None:
            permuted ^= mask
        planes = from_blocks(permuted.reshape(blocks.shape))
        if halves:
            return planes[:, :channels] | planes[:, channels:] << 4
        return planes

    return apply_plan


def build_numpy_shared_key_job(cipher: Cipher, images: np.ndarray, *, computes_ids: bool = True) -> Job:
    plan = cipher.plan(images.shape[1:], "")
    forward = build_numpy_transform(cipher, plan)
    backward = build_numpy_transform(cipher, plan.inverse())
    assert np.array_equal(forward(images), cipher.encrypt(images).pixels)

    def restore_images() -> np.ndarray:
        return np.ascontiguousarray(backward(forward(images)))

    def run_round_trip() -> None:
        ids = compute_ids(images)
        assert compute_ids(restore_images()) == ids

    return run_round_trip if computes_ids else restore_images


def build_numpy_tiles_job(cipher: Cipher, images: np.ndarray) -> Job:
    """Permute and orient each image's tiles with NumPy's generator, seeded by the id. No low-bit mask is applied."""

    def encrypt_batch() -> None:
        for image, image_id in zip(images, compute_ids(images)):
            rng = np.random.default_rng(int(image_id, 16))
            blocks = to_blocks(image, cipher.block_size)
            tiles = blocks.reshape(-1, *blocks.shape[2:])
            permuted = tiles[rng.permutation(len(tiles))]
            orientations = rng.integers(8, size=len(tiles))
            for orientation in range(1, 8):
                indices = np.flatnonzero(orientations == orientation)
                permuted[indices] = apply_orientation(permuted[indices], orientation)
            from_blocks(permuted.reshape(blocks.shape))

    def run_round_trip() -> None:
        encrypt_batch()
        encrypt_batch()  # decryption costs the same

    return run_round_trip


def build_scramblekit_job(cipher: Cipher, images: np.ndarray) -> Job | None:
    """Use scramblekit's fastest entry points and its channels-last layout. It requires RGB, and computes no id."""
    from scramblekit.scramble import ELE, LE, PE, EtC

    image_size = images.shape[-1]
    factories = {
        "etc": partial(EtC, 0, cipher.block_size, image_size, channel_mode="permutation"),
        "le": partial(LE, 0, cipher.block_size, image_size=image_size),
        "ele": partial(ELE, 0, cipher.block_size, image_size),
        "pixel": partial(PE, 0, image_size, channel_mode="permutation"),
    }
    if cipher.scheme.name not in factories or images.shape[1] != 3:
        return None
    alternative = factories[cipher.scheme.name]()
    batch = images.transpose(0, 2, 3, 1).copy()
    return lambda: alternative.inverse_nhwc(alternative.forward_nhwc(batch))


def create_images(shape: Shape) -> np.ndarray:
    batch_shape = (shape.count, shape.channels, shape.image_size, shape.image_size)
    return np.random.default_rng(0).integers(256, size=batch_shape, dtype=np.uint8)


def measure_cpu_time(job: Job) -> float:
    return measure_min_time(job, 5, time.process_time)


def measure_speedups(cipher: Cipher, shape: Shape) -> str:
    """Return the speedup over NumPy, and over scramblekit if it implements the scheme."""
    images = create_images(shape)
    build_numpy_job = build_numpy_tiles_job if cipher.scheme.name == "tiles" else build_numpy_shared_key_job
    alternatives = [build_numpy_job(cipher, images), build_scramblekit_job(cipher, images)]

    our_time = measure_cpu_time(lambda: cipher.decrypt(*cipher.encrypt(images)))
    alternative_times = [measure_cpu_time(alternative) for alternative in alternatives if alternative]
    return " / ".join(f"{alternative_time / our_time:.1f}" for alternative_time in alternative_times)


def time_block_scramble(workspace: Workspace) -> Timing:
    """Only this package computes and verifies ids here."""
    cipher = Cipher(workspace.get_key(), "block-scramble")
    images = create_images(Shape(48, 3, 256))
    our_time = measure_cpu_time(lambda: cipher.decrypt(*cipher.encrypt(images)))
    alternative_time = measure_cpu_time(build_numpy_shared_key_job(cipher, images, computes_ids=False))
    job = "`Cipher`, `block-scramble`, 48 RGB images of 256 px, encrypted and decrypted, CPU ms"
    return Timing(job, "A NumPy shuffle that computes no id", 1000 * our_time, 1000 * alternative_time)


def time_ciphers(workspace: Workspace) -> Iterator[Timing]:
    """Print a separate table of every scheme, and yield one row."""
    rows = []
    for scheme in SCHEMES:
        cipher = Cipher(workspace.get_key(), scheme)
        rows.append([f"`{scheme}`", *(measure_speedups(cipher, shape) for shape in SHAPES)])
    workspace.write_table("speed-ciphers", ["Scheme", *(shape.name for shape in SHAPES)], rows)
    yield time_block_scramble(workspace)
