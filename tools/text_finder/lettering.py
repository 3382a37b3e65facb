"""Render synthetic names, dates and numbers on a background, as scanners and viewers do, and label their pixels."""

import string
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont
from scenes import blur_image, sample_log_uniform

# Pixel labels. The loss excludes pixels that are labeled IGNORE.
# A text pixel's label is TEXT plus the clockwise angle of its line, from 0 to 179 degrees.
BACKGROUND, IGNORE, TEXT = 0, 1, 2

MAX_HORIZONTAL_ANGLE = 18  # degrees
MIN_FONT_SIZE = 7
MAX_FONT_SIZE = 30
_MIN_CONTRAST = 13  # gray levels, after blurring
_LETTERS = "eeeaaaiiooouunnrrssttllhhddccmmgpbkwyfvjzxq"
_OTHER_ALPHABETS = ("абвгдежзиклмнопрстуфхчшя", "αβγδεζηθικλμνξπρστφχω", "aeiounrstléüñøåçł")
_COLORS = ((255, 255, 0), (0, 255, 0), (255, 0, 0), (0, 255, 255), (255, 160, 0), (60, 100, 255), (255, 0, 255))


def draw_text(rng: Generator, image: np.ndarray, labels: np.ndarray, fonts: list[Path], any_angle: bool) -> None:
    """Draw a text block on a float32 RGB image in [0, 255] and update `labels`, unless no color has enough contrast."""
    font_size = sample_log_uniform(rng, MIN_FONT_SIZE, MAX_FONT_SIZE if rng.random() < 0.6 else 20)
    block = _render_block(rng, fonts[rng.integers(len(fonts))], font_size)
    angle = _sample_angle(rng, any_angle)
    alpha, block_labels = _transform_block(rng, block, angle, len(image))
    stroke_mask = alpha > 0.4 * alpha.max()
    if stroke_mask.sum() < 8 or labels[block_labels > 0].any():
        return
    blur_sigma = rng.uniform(0.3, 0.1 * font_size) if rng.random() < 0.3 else 0
    alpha = blur_image(alpha, blur_sigma)
    if rng.random() < 0.1:  # a filled background rectangle
        image[cv2.dilate(block_labels, np.ones((5, 5))) > 0] = rng.choice([0, 255, rng.uniform(0, 255)])
        if rng.random() < 0.5:  # a negative example, so that a rectangle alone does not predict text
            return
    color, opacity = _choose_color(rng, image, stroke_mask, float(alpha[stroke_mask].mean()))
    if color is None:
        return
    if rng.random() < 0.12:
        outline = cv2.dilate(alpha, np.ones((3, 3))) if rng.random() < 0.5 else np.roll(alpha, (1, 1), (0, 1))
        image += outline[..., None] * opacity * (255 * float(color.mean() < 128) - image)
    image += alpha[..., None] * opacity * (color - image)
    labels[(cv2.dilate(block_labels, np.ones((5, 5))) > 0) & (labels == BACKGROUND)] = IGNORE
    if _is_large_enough(block_labels == TEXT, font_size):
        labels[block_labels == TEXT] = TEXT + round(-angle) % 180


def _is_large_enough(text_mask: np.ndarray, font_size: float) -> bool:
    """Return False if the image edge crops most of the text."""
    if not text_mask.any():
        return False
    _, extents, _ = cv2.minAreaRect(np.argwhere(text_mask).astype(np.int32))
    return min(extents) + 1 >= 0.5 * font_size and max(extents) + 1 >= 0.75 * font_size


def _render_block(rng: Generator, font_file: Path, font_size: float) -> np.ndarray:
    """Return two channels: the text's alpha in [0, 255], and the label of each line's bounding box."""
    is_bitmap = font_size >= 9 and rng.random() < 0.2
    oversampling = 1 if is_bitmap or rng.random() < 0.5 else 2
    font = _load_font(font_file, round(font_size * oversampling))
    count = 1 if rng.random() < 0.75 else int(rng.integers(2, 5))
    lines = [_generate_line(rng, font_file.name) for _ in range(count)]
    line_pitch = round(font.size * rng.uniform(1.05, 1.6))
    block = np.zeros((count * line_pitch + font.size, font.size * (max(map(len, lines)) + 2), 2), np.uint8)
    for index, line in enumerate(lines):
        layer = Image.new("L", (block.shape[1], 2 * font.size))
        draw = ImageDraw.Draw(layer)
        draw.fontmode = "1" if is_bitmap else "L"
        draw.text((2, 2), line, 255, font)
        glyphs = np.asarray(layer)
        left, top, width, height = cv2.boundingRect(glyphs)
        target = block[index * line_pitch + top :, left:][:height, :width]
        target[..., 0] |= glyphs[top:, left:][: len(target), :width]
        target[..., 1] = TEXT if len(line) > 1 else IGNORE  # a single letter is a laterality marker, not a name
    left, top, width, height = cv2.boundingRect(block[..., 1])
    block = np.pad(block[top : top + height, left : left + width], ((2, 2), (2, 2), (0, 0)))
    stretch = sample_log_uniform(rng, 0.75, 1.3) if rng.random() < 0.25 else 1
    shape = (max(1, round(block.shape[1] * stretch / oversampling)), max(1, block.shape[0] // oversampling))
    alpha = cv2.resize(block[..., 0], shape, interpolation=cv2.INTER_AREA)
    return cv2.merge([alpha, cv2.resize(block[..., 1], shape, interpolation=cv2.INTER_NEAREST_EXACT)])


def _generate_line(rng: Generator, font_name: str) -> str:
    kind = rng.random()
    if font_name.startswith("wqy") and kind < 0.8:
        first, last = (0x4E00, 0x9FA0) if kind < 0.6 else (0xAC00, 0xD7A0)
        return "".join(map(chr, rng.integers(first, last, rng.integers(2, 6))))
    if kind < 0.04:
        return _sample_characters(rng, "LRLRAP", 1)
    if kind < 0.36:
        initials = _sample_characters(rng, string.ascii_uppercase, 2)
        return initials if rng.random() < 0.8 else f"{initials[0]}.{initials[1]}."
    if kind < 0.48:
        template = rng.choice(["##/##/####", "####-##-##", "##:##:##", "ID #######", "########", "##.#cm", "### kV"])
        return "".join(
            _sample_characters(rng, string.digits, 1) if character == "#" else character for character in template
        )
    alphabet = _LETTERS
    if font_name.startswith(("DejaVuSans.", "Liberation", "Roboto")) and rng.random() < 0.15:
        alphabet = _OTHER_ALPHABETS[rng.integers(len(_OTHER_ALPHABETS))]
    words = [_sample_characters(rng, alphabet, int(rng.integers(2, 9))).capitalize() for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.15:
        words.insert(rng.choice([0, len(words)]), _sample_characters(rng, string.ascii_uppercase, 1))
    line = rng.choice([" ", " ", "^", ", ", "_"]).join(words)
    return line.upper() if rng.random() < 0.55 else line


def _sample_angle(rng: Generator, any_angle: bool) -> float:
    """Return counterclockwise degrees. Without `any_angle`, text is near an axis, and mostly upright."""
    if any_angle and rng.random() < 0.55:
        return rng.uniform(0, 360)
    quarter_turns = rng.choice([1, 1, 2, 3, 3]) if rng.random() < 0.1 else 0
    tilt = rng.uniform(-MAX_HORIZONTAL_ANGLE, MAX_HORIZONTAL_ANGLE) if rng.random() < 0.3 else 0
    return float(90 * quarter_turns + tilt)


def _transform_block(rng: Generator, block: np.ndarray, angle: float, image_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the block's alpha in [0, 1] and its labels, rotated by `angle` and moved to a random position."""
    if rng.random() < 0.03:
        block = block[:, ::-1]
    height, width = block.shape[:2]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    extent = np.abs(transform[:, :2]) @ (width, height)
    max_offset = image_size - extent
    offset = rng.uniform(np.minimum(max_offset, 0) - 4, np.maximum(max_offset, 0) + 4) + (extent - (width, height)) / 2
    transform[:, 2] += offset.round() if rng.random() < 0.6 else offset
    interpolation = rng.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC], p=[0.15, 0.55, 0.3])
    alpha = cv2.warpAffine(
        block[..., 0].copy(), transform, (image_size, image_size), flags=int(interpolation)
    ) / np.float32(255)
    return alpha, cv2.warpAffine(block[..., 1].copy(), transform, (image_size, image_size), flags=cv2.INTER_NEAREST)


def _choose_color(
    rng: Generator, image: np.ndarray, stroke_mask: np.ndarray, mean_alpha: float
) -> tuple[np.ndarray | None, float]:
    """Return a color and an opacity that give most of the text more contrast than the background's texture has."""
    background = image[stroke_mask]
    texture = float(np.abs(background - cv2.blur(image, (7, 7))[stroke_mask]).mean())
    min_contrast = max(_MIN_CONTRAST, 2.5 * texture)
    for _ in range(6):
        kind = rng.random()
        opacity = 1.0
        if kind < 0.35:
            color = np.full(3, rng.choice([255, 255, 0, rng.uniform(180, 255)]))
        elif kind < 0.6:
            color = background.mean(axis=0) + rng.choice([-1, 1]) * sample_log_uniform(rng, 22, 120)
        elif kind < 0.88:
            color = np.full(3, rng.choice([255, 255, 0]))
            opacity = sample_log_uniform(rng, 0.12, 0.9)
        else:
            color = np.array(_COLORS[rng.integers(len(_COLORS))]) * rng.uniform(0.7, 1)
        color = color.clip(0, 255).astype(np.float32)
        contrast = np.maximum(
            np.abs(color.max() - background.max(axis=1)), np.abs(color.min() - background.min(axis=1))
        )
        if np.mean(contrast * opacity * mean_alpha >= min_contrast) >= 0.8:
            return color, opacity
    return None, 0


def _sample_characters(rng: Generator, alphabet: str, count: int) -> str:
    return "".join(alphabet[index] for index in rng.integers(len(alphabet), size=count))


@cache
def _load_font(path: Path, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, font_size, layout_engine=ImageFont.Layout.BASIC)
