"""PNG, JPEG, TIFF, BMP and WebP, through Pillow."""

from collections.abc import Collection, Iterator
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.common import (
    MAX_PIXELS,
    Frame,
    FrameSelector,
    Header,
    Source,
    check_frame_count,
    check_pixel_count,
    open_source,
)
from monai_ppe.owner.images.readers.display import (
    Range,
    compute_color_range,
    compute_display_range,
    convert_for_display,
    to_8_bit,
)
from monai_ppe.owner.images.readers.plain_png import decode_plain_png

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
_PNG_BIT_DEPTH_OFFSET = 24
_WHITE_IS_ZERO = 0  # a TIFF's photometric interpretation
_SEPARATE_PLANES = 2  # its planar configuration
_REDUCED_OR_MASK = 0b101  # in its subfile type


class _Page(NamedTuple):
    page_index: int
    width: int
    height: int
    is_color: bool
    is_marked_as_extra: bool = False

    def is_preview_of(self, other: _Page) -> bool:
        """Half the size or less, and of the same shape to within a pixel."""
        height_at_same_shape = other.height * self.width / other.width
        return 2 * self.width <= other.width + 1 and abs(self.height - height_at_same_shape) <= 1.5


def read_header(source: Source, keywords: Collection[str]) -> Header:
    with open_source(source) as file:
        pages = _list_pages(_open_image(file))
    longest_edge = max(max(page.width, page.height) for page in pages)
    return Header(longest_edge, frame_count=len(pages), may_be_color=any(page.is_color for page in pages))


def read_frames(source: Source, select: FrameSelector) -> Iterator[Frame]:
    with open_source(source) as file:
        image = _open_image(file)
        pages = _list_pages(image)
        for index in select(range(len(pages))):
            image.seek(pages[index].page_index)
            yield Frame(index, convert_for_display(_decode_page(image, file)))


def _open_image(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise PPEError(f"The file is past the limit of {MAX_PIXELS:,} pixels; shrink it first.") from None


def _list_pages(image: Image.Image) -> list[_Page]:
    """The full images in a file, without previews."""
    if image.format == "TIFF":
        return _list_tiff_pages(image)
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a camera's extra frames are previews
    check_frame_count(count)
    first = _describe_page(image)
    check_pixel_count(first.height, first.width)
    return [first._replace(page_index=index) for index in range(count)]


def _list_tiff_pages(image: Any) -> list[_Page]:
    pages = []
    try:
        while True:
            subfile_type = image.tag_v2.get(Tag.NewSubfileType, 0)
            pages.append(_describe_page(image)._replace(is_marked_as_extra=bool(subfile_type & _REDUCED_OR_MASK)))
            check_frame_count(len(pages))
            image.seek(len(pages))
    except EOFError:
        pass
    unmarked = [page for page in pages if not page.is_marked_as_extra]
    if not unmarked and image.tag_v2.get(Tag.SubIFDs):
        raise PPEError(
            "The file is a camera's raw file, and only its preview can be read; save it as a plain TIFF or PNG."
        )
    largest = max(unmarked or pages, key=lambda page: page.width * page.height)
    check_pixel_count(largest.height, largest.width)
    return [page for page in unmarked or pages if not page.is_preview_of(largest)]


def _describe_page(image: Image.Image) -> _Page:
    return _Page(image.tell(), image.width, image.height, is_color=Image.getmodebase(image.mode) != "L")


def _decode_page(image: Image.Image, file: BinaryIO) -> np.ndarray:
    """The current page, upright, as uint8 HW or HWC."""
    if image.format == "PNG":
        plain = decode_plain_png(_read_content(file))
        if plain is not None:
            return plain
    tiff_tags = getattr(image, "tag_v2", {})
    is_white_zero = tiff_tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    deep_color = _decode_deep_color(image, file)
    upright = ImageOps.exif_transpose(image if deep_color is None else deep_color)
    if upright.mode[0] in "IF":
        gray = _stretch_contrast(np.asarray(upright))
        return ~gray if is_white_zero else gray  # Pillow inverts only at 8 bits
    if upright.has_transparency_data:
        black = Image.new("RGBA", upright.size, "black")
        upright = Image.alpha_composite(black, upright.convert("RGBA"))
    return np.array(upright if upright.mode in ("L", "RGB") else upright.convert("RGB"))


def _decode_deep_color(image: Image.Image, file: BinaryIO) -> Image.Image | None:
    """A page of several 16-bit channels, at full contrast. Pillow would keep their top 8 bits alone."""
    if image.mode not in ("RGB", "RGBA"):
        return None
    tiff_tags = getattr(image, "tag_v2", {})
    if image.format == "PNG" and _read_content(file)[_PNG_BIT_DEPTH_OFFSET] == 16 and image.tell() == 0:
        values = imagecodecs.spng_decode(_read_content(file))
    elif 16 in tiff_tags.get(Tag.BitsPerSample, ()):
        values = imagecodecs.tiff_decode(_read_content(file), index=image.tell())
        if tiff_tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES:
            values = np.moveaxis(values, 0, -1)
    else:
        return None
    colors = values[..., :3] if values.shape[2] >= 3 else values[..., [0, 0, 0]]
    is_gray = (colors == colors[..., :1]).all()
    displayed = (
        _stretch_contrast(colors) if is_gray else to_8_bit(colors, compute_color_range(colors, 16).compute_brightness)
    )
    if image.mode == "RGBA":
        displayed = np.dstack([displayed, (values[..., -1] >> 8).astype(np.uint8)])
    page = Image.fromarray(displayed)
    page.getexif()[Tag.Orientation] = image.getexif().get(Tag.Orientation, 1)
    return page


def _read_content(file: BinaryIO) -> bytes:
    """All of a file that Pillow is reading, and whose position in it must not change."""
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content


def _stretch_contrast(values: np.ndarray) -> np.ndarray:
    """Scale the display range to 0..255, unless the values are 8-bit ones that were widened."""
    was_widened = values.dtype.kind == "u" and not any((row % 257).any() for row in values)
    displayed = Range(0, 65535) if was_widened else compute_display_range(values)
    return to_8_bit(values, displayed.compute_brightness)
