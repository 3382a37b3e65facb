"""Turn an image from a MONAI pipeline into a cipher's plaintext: upright, redacted, quantized and letterboxed."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from monai_ppe.core.blocks import apply_orientation
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.letterbox import letterbox_image
from monai_ppe.owner.images.preprocessing import prepare_image
from monai_ppe.owner.images.readers import read_displayed
from monai_ppe.owner.images.readers.common import NotAnImageError, SliceRequiredError
from monai_ppe.owner.images.readers.display import Range
from monai_ppe.owner.images.volumes import WindowRequiredError
from monai_ppe.owner.images.volumes.depth import plan_slabs, reduce_slabs
from monai_ppe.owner.transforms.encryption import Encryption
from monai_ppe.owner.transforms.enlargement import check_enlargement
from monai_ppe.owner.transforms.loaded_image import FILENAME_KEY, get_source_path, inspect_loaded_image
from monai_ppe.owner.transforms.provenance import Provenance
from monai_ppe.owner.transforms.quantization import quantize_pixels
from monai_ppe.owner.transforms.redact import check_is_safe, redact_loaded_image
from monai_ppe.owner.transforms.steps import StepKind, run_steps
from monai_ppe.owner.transforms.volume_array import VolumeGeometry

_GRAY_LEVELS = np.arange(256, dtype=np.float32).reshape(1, 16, 16)
_ASPECT_TOLERANCE = 0.02


class Plaintext(NamedTuple):
    pixels: np.ndarray  # (C, H, W) or (C, H, W, D); uint8 or uint16
    unresized_pixels: np.ndarray  # before letterboxing
    orientation: int  # what turned the input upright, as in `apply_orientation` or `VolumeGeometry`
    difference: str  # how the preprocessing is known to differ from that of `export`, or ""


def prepare_plaintext(provenance: Provenance, encryption: Encryption, input_range: Range | None) -> Plaintext:
    """Raises `PPEError` if `encryption` does not allow the image's steps, or the image cannot be quantized."""
    _check_steps(provenance, encryption)
    if provenance.values.ndim == 4:
        return _prepare_volume_plaintext(provenance, encryption, input_range)
    values = provenance.values
    declares_text = False
    # A window or a resize can also reveal text, so the detector runs again after one.
    needs_search = not provenance.is_unchanged or input_range is not None
    if provenance.is_unchanged and not provenance.is_redacted:
        loaded = inspect_loaded_image(provenance.image)
        values, orientation, is_as_displayed = loaded.values, loaded.orientation, loaded.displayed is None
        if is_as_displayed and input_range is None:
            needs_search, declares_text = True, loaded.declares_text
        elif encryption.redact_text:
            values = redact_loaded_image(loaded)
    else:
        orientation, is_as_displayed = provenance.find_orientation()

    pixels = np.ascontiguousarray(quantize_pixels(apply_orientation(values, orientation), input_range))
    _check_is_not_known_pair(provenance, encryption, pixels)
    prepared = prepare_image(
        pixels, size=encryption.size, redact_text=encryption.redact_text and needs_search, declares_text=declares_text
    )
    check_is_safe(prepared)
    difference = _describe_difference(provenance, is_as_displayed, input_range)
    if encryption.volume_settings.windows and FILENAME_KEY in provenance.meta:
        difference = difference or f"a reader that does not apply the windows {encryption.volume_settings.windows_text}"
    return Plaintext(prepared.pixels, pixels, orientation, difference)


def _prepare_volume_plaintext(provenance: Provenance, encryption: Encryption, input_range: Range | None) -> Plaintext:
    """Real values are windowed as by `export`. Any others are quantized like a 2-D image."""
    geometry = VolumeGeometry(provenance.image)
    values = provenance.values
    changing_steps = provenance.list_steps(StepKind.INTENSITY, StepKind.GEOMETRY, StepKind.FLIP)
    differences = [step.name for step in changing_steps]
    has_real_values = len(values) == 1 and not provenance.list_steps(StepKind.INTENSITY)
    if FILENAME_KEY not in provenance.meta:  # only the windows of `like` say that a bare array needs any
        has_real_values &= bool(encryption.volume_settings.windows) and values.dtype != np.uint8
    if has_real_values and input_range is None and encryption.size:
        try:
            prepared = encryption.prepare_volume(geometry.create_volume(values[0]))
        except WindowRequiredError:
            raise PPEError("The volume is CT, and needs a window; pass input_range=(low, high) in HU.") from None
        check_is_safe(prepared)
        pixels = prepared.get_plaintext(prepared.pixels.shape[1])
        return Plaintext(pixels, pixels, geometry.orientation_index, ", ".join(differences))

    encryption.check_volume_is_not_known_pair(geometry.create_volume(values[0]))
    if encryption.redact_text and not provenance.is_redacted:
        values = geometry.redact_text(values)
    pixels = quantize_pixels(values, input_range)
    if encryption.redact_text and (input_range is not None or not provenance.is_unchanged):
        pixels = geometry.redact_text(pixels)  # a window or a resize can also reveal text
    slices = np.stack([geometry.orient_channel(channel) for channel in pixels], axis=1)
    if encryption.size:
        slices = np.stack([letterbox_image(np.ascontiguousarray(image), encryption.size) for image in slices])
    slices = reduce_slabs(slices, plan_slabs(len(slices), encryption.volume_settings.depth))
    differences += [f"input_range={tuple(input_range)}"] if input_range else []
    difference = ", ".join(differences) if FILENAME_KEY in provenance.meta else ""
    return Plaintext(np.moveaxis(slices, 0, -1), pixels, geometry.orientation_index, difference)


def _check_steps(provenance: Provenance, encryption: Encryption) -> None:
    if encryption.is_for_private_data:
        provenance.check_steps_are_allowed()
    if provenance.is_unchanged:
        return
    if encryption.redact_text and not provenance.is_redacted:
        raise PPEError(
            f"The image was changed before encryption by {provenance.describe_changes()}, which can hide burned-in "
            "text from the detector; put RedactText or RedactTextd straight after the loader."
        )
    if encryption.is_for_private_data:
        check_enlargement(provenance, encryption.size)


def _check_is_not_known_pair(provenance: Provenance, encryption: Encryption, pixels: np.ndarray) -> None:
    """`pixels` may already be redacted or resized, so the image's file is checked too."""
    encryption.check_is_not_known_pair(pixels)
    if encryption.public_hashes and FILENAME_KEY in provenance.meta:
        with contextlib.suppress(NotAnImageError, SliceRequiredError):
            (frame,) = read_displayed(get_source_path(provenance.image))
            encryption.check_is_not_known_pair(frame.pixels)


def _describe_difference(provenance: Provenance, is_as_displayed: bool, input_range: Range | None) -> str:
    """How an array without a file was produced is unknown, so only its geometry can be known to differ."""
    differences = []
    if not is_as_displayed:
        differences.append("MONAI's reader, which does not apply the file's window")
    elif FILENAME_KEY in provenance.meta and not _has_identity_tone_curve(provenance, input_range):
        differences += [step.name for step in provenance.list_steps(StepKind.INTENSITY)]
        differences += [f"input_range={tuple(input_range)}"] if input_range else []
    geometry_names = [step.name for step in provenance.list_steps(StepKind.GEOMETRY)]
    if geometry_names != ["Resize"] or not _has_source_aspect_ratio(provenance):
        differences += geometry_names
    return ", ".join(differences)


def _has_identity_tone_curve(provenance: Provenance, input_range: Range | None) -> bool:
    """`input_range` can undo a fixed scaling, such as from 0..255 to 0..1."""
    steps = provenance.list_steps(StepKind.INTENSITY)
    if any(step.name != "ScaleIntensityRange" for step in steps):
        return False
    levels = np.asarray(run_steps(steps, _GRAY_LEVELS, provenance.key))
    if input_range is not None:
        levels = 255 * input_range.compute_brightness(levels)
    return bool(np.allclose(levels, _GRAY_LEVELS, atol=0.5))


def _has_source_aspect_ratio(provenance: Provenance) -> bool:
    source_shapes = [record["orig_size"] for record in provenance.operations if record.get("class") == "Resize"]
    if not source_shapes:
        return False
    source_lengths = sorted(int(length) for length in source_shapes[0])
    lengths = sorted(provenance.values.shape[1:])
    return math.isclose(source_lengths[-1] / source_lengths[-2], lengths[-1] / lengths[-2], rel_tol=_ASPECT_TOLERANCE)
