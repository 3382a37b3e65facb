"""Select and draw the report's thumbnails: excluded images, those of highest review priority, and a sample."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import read_png
from monai_ppe.core.manifest import get_image_path
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.pixels import flatten_slices
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encryptor import Encryptor
from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.letterbox import convert_channels, letterbox_image
from monai_ppe.owner.index.candidates import Candidate
from monai_ppe.owner.index.frames import CiphertextRecord
from monai_ppe.owner.sources.base import ScannedFile

_MAX_EXCLUDED_COUNT = 16
_MAX_REVIEW_COUNT = 24
_MAX_EXPORTED_COUNT = 48
_THUMBNAIL_SIZE = 224  # px
_MIN_RED_VALUE = 200


class Thumbnail(NamedTuple):
    pixels: np.ndarray
    file: str
    caption: str
    is_excluded: bool


class _ExportedImage(NamedTuple):
    record: CiphertextRecord
    relative_path: str
    source: tuple[ScannedFile, int] | None  # its file and frame; None if the image is only carried over


def create_contact_sheet(context: ExportContext, encryptor: Encryptor) -> list[Thumbnail]:
    def find_source(candidate: Candidate | None) -> tuple[ScannedFile, int] | None:
        file = context.files.find_by_uri(candidate.source_uri) if candidate else None
        return (file, candidate.frame) if candidate and file else None

    excluded = [
        (candidate, source[0])
        for candidate in islice(context.candidates.list_unencrypted_images(), _MAX_EXCLUDED_COUNT)
        if (source := find_source(candidate))
    ]
    review_images = list(context.candidates.list_for_review(_MAX_REVIEW_COUNT))
    sample = islice(context.candidates.list_images(), _MAX_EXPORTED_COUNT)  # ids are pseudorandom
    selected = {image.id: image.relative_path for image in [*review_images, *sample]}
    exported = [
        _ExportedImage(
            context.frames.get_ciphertext(image_id),
            path,
            find_source(context.candidates.find_new_image_by_id(image_id)),
        )
        for image_id, path in islice(selected.items(), _MAX_EXPORTED_COUNT)
    ]

    thumbnails = [
        *context.pool.map(partial(_draw_excluded_image, encryptor), excluded, len(excluded), "contact sheet"),
        *context.pool.map(partial(_draw_exported_image, encryptor), exported, len(exported), "contact sheet"),
    ]
    return [thumbnail for _, thumbnail in thumbnails if not isinstance(thumbnail, PPEError)]


def _draw_excluded_image(encryptor: Encryptor, item: tuple[Candidate, ScannedFile]) -> Thumbnail:
    """Draw an image from its source, with the text that would have been redacted still visible."""
    image, file = item
    preview = encryptor.reader.read_preview(file, None if file.is_volume else image.frame)
    assert image.problem is not None
    pixels = _highlight_boxes(preview.pixels, preview.boxes)
    return Thumbnail(pixels, image.relative_path, f"held back: {image.problem.cause}", is_excluded=True)


def _draw_exported_image(encryptor: Encryptor, image: _ExportedImage) -> Thumbnail:
    """A volume is shown by its most redacted slice, or else by the middle one."""
    spec = encryptor.spec
    ciphertext = _read_ciphertext(encryptor, image.record.id)
    slice_count = ciphertext.shape[3] if spec.is_volume else 1
    boxes_by_slice = defaultdict(list)
    for edges in image.record.boxes:
        index = edges[0] // spec.size
        boxes_by_slice[index].append(Box(*edges).translate(-index * spec.size, 0))
    areas = {index: sum(box.height * box.width for box in boxes) for index, boxes in boxes_by_slice.items()}
    slice_index = max(areas, key=areas.__getitem__, default=slice_count // 2)
    boxes = boxes_by_slice[slice_index]

    if spec.is_features:  # features cannot be decrypted, so read the file again and apply the recorded redaction
        if image.source is None:
            raise PPEError(f"{image.relative_path} was not read by this run, so it has no thumbnail.")
        file, frame = image.source
        preview = encryptor.reader.read_preview(file, slice_index if spec.is_volume else frame, find_text=False)
        plaintext = convert_channels(preview.redact_boxes(boxes), spec.channels)
    else:
        batch = Cipher.from_spec(encryptor.secret, spec).decrypt(ciphertext[None], [image.record.id])
        plaintext = flatten_slices(batch)[slice_index]
    caption = f"{image.record.redacted_fraction:.1%} redacted"
    if spec.is_volume:
        caption += f"; slice {slice_index + 1} of {slice_count}"
    return Thumbnail(_highlight_boxes(plaintext, boxes), image.relative_path, caption, is_excluded=False)


def _read_ciphertext(encryptor: Encryptor, image_id: str) -> np.ndarray:
    _, _, side = encryptor.spec.ciphertext_shape
    return read_png(get_image_path(encryptor.directory.path, image_id), side, encryptor.spec.depth)


def _highlight_boxes(image: np.ndarray, boxes: Iterable[Box]) -> np.ndarray:
    mask = create_box_mask(boxes, image.shape[1:])
    if mask.any():
        image = convert_channels(image, 3).copy()
        image[0, mask] = np.maximum(image[0, mask], _MIN_RED_VALUE)
        image[1:, mask] //= 2
    return letterbox_image(image, min(_THUMBNAIL_SIZE, image.shape[-1]))
