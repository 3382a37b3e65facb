"""Run the outline attack on a volume, score it, and render the surfaces."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from monai_ppe.audit.attacks.outline import draw_outline, measure_areas, segment_tissue
from monai_ppe.audit.image_store import SliceStore, find_nonconstant_slices, select_evenly
from monai_ppe.core.cipher_spec import clear_masked_bits

_MAX_SLICE_COUNT = 112
_MASK_SIZE = 112  # px, approximate
_RENDERED_SIZE = 224  # px
_LIGHT_DIRECTION = np.array([0.35, 0.45, 0.82])


class OutlineResult(NamedTuple):
    """The masks are DHW. `prior` is another volume of the export, or None if there is none."""

    original: np.ndarray
    drawn: np.ndarray
    prior: np.ndarray | None

    def to_dict(self) -> dict[str, float | None]:
        prior_dice = None if self.prior is None else compute_dice(self.original, self.prior)
        return {"dice": compute_dice(self.original, self.drawn), "prior_dice": prior_dice}

    def render_views(self) -> dict[str, list[np.ndarray]]:
        """Return the front and side views by caption, stretched to squares, since an export holds no geometry."""
        masks_by_caption = {"Original": self.original, "Drawn without the key": self.drawn, "The prior": self.prior}
        return {
            caption: [render_surface(view, (_RENDERED_SIZE, _RENDERED_SIZE)) for view in (masks, masks.swapaxes(1, 2))]
            for caption, masks in masks_by_caption.items()
            if masks is not None
        }


def attack_outline(store: SliceStore, volume_id: str, prior_id: str | None) -> OutlineResult:
    """Draw a volume's outline. The plaintext of the volume `prior_id` stands in for a public body."""
    spec = store.export.manifest.cipher
    size = max(1, min(spec.size, _MASK_SIZE) // spec.zones) * spec.zones

    def read_masks(sample_id: str) -> list[np.ndarray]:
        """Return the masks of the ciphertext and of the plaintext, without padding slices."""
        volume = store.read_volume(sample_id)
        indices = select_evenly(find_nonconstant_slices(volume.plaintext, spec.visible_bits), _MAX_SLICE_COUNT)
        return [segment_tissue(clear_masked_bits(slices[indices], spec.visible_bits)) for slices in volume]

    ciphertext_masks, plaintext_masks = read_masks(volume_id)
    prior = None
    if prior_id is not None:
        _, prior_masks = read_masks(prior_id)
        prior_indices = np.linspace(0, len(prior_masks) - 1, len(plaintext_masks)).round().astype(int)
        prior = resize_masks(prior_masks[prior_indices], size)
    # The histogram counts tissue, not cavities, so the prior keeps its own.
    drawn = draw_outline(measure_areas(ciphertext_masks, spec.zones), size, prior)
    return OutlineResult(
        fill_cavities(resize_masks(plaintext_masks, size)),
        fill_cavities(drawn),
        None if prior is None else fill_cavities(prior),
    )


def resize_masks(masks: np.ndarray, size: int) -> np.ndarray:
    resized = [cv2.resize(mask.astype(np.float32), (size, size), interpolation=cv2.INTER_AREA) for mask in masks]
    return np.stack(resized) > 0.5


def fill_cavities(masks: np.ndarray) -> np.ndarray:
    return np.stack([binary_fill_holes(mask) for mask in masks])


def compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    return float(2 * (first & second).sum() / max(1, first.sum() + second.sum()))


def compute_depth_map(masks: np.ndarray) -> np.ndarray:
    """Return (D, W): the first row that DHW `masks` cover, or H for none. The last slice is on top."""
    return np.where(masks.any(1), masks.argmax(1), masks.shape[1])[::-1].astype(np.float32)


def render_surface(masks: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a shaded uint8 CHW view of DHW `masks` from their first row, which is the patient's front."""
    return render_depth_map(compute_depth_map(masks), masks.shape[1], shape)


def render_depth_map(depth_map: np.ndarray, background_depth: int, shape: tuple[int, int]) -> np.ndarray:
    """Return `depth_map` as a shaded uint8 CHW image of height and width `shape`."""
    height, width = shape
    planes = np.dstack([depth_map * width / depth_map.shape[1], depth_map < background_depth]).astype(np.float32)
    depth, coverage = cv2.split(cv2.resize(planes, (width, height), interpolation=cv2.INTER_LINEAR))
    normals = np.dstack([*np.gradient(cv2.GaussianBlur(depth, (0, 0), 1.5)), np.ones(shape)]) * [-1, -1, 1]
    shading = (normals @ _LIGHT_DIRECTION / np.linalg.norm(normals, axis=-1)).clip(0, 1)
    return ((40 + 215 * shading) * (coverage > 0.5)).astype(np.uint8)[None]
