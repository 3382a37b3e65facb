"""Burn a synthetic name into an image. This module shares no code and no font with the text detector's training."""

import io
import string
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont, ImageOps

STYLES = ("plain", "dim", "blurred", "two letters")
COLORS = ((255, 255, 0), (0, 255, 0), (255, 60, 60), (0, 255, 255))
MIN_CONTRAST = 50  # gray levels, at 90% of the name's pixels
MIN_DIM_CONTRAST = 25
MAX_ATTEMPTS = 30


class TextSpec(NamedTuple):
    style: str = "plain"
    angle: float = 0  # degrees, counterclockwise
    is_flipped: bool = False
    font_size: int | None = None  # pixels; by default random, from 10 up


class NamedImage(NamedTuple):
    image: np.ndarray
    text_mask: np.ndarray


def generate_name(rng: Generator) -> str:
    words = []
    for _ in range(2):
        length = rng.integers(3, 8)
        letters = [rng.choice(list("aeiou" if index % 2 else "bcdfghjklmnprstvwy")) for index in range(length)]
        words.append("".join(letters).capitalize())
    name = rng.choice([" ", "^", ", "]).join(words)
    return name.upper() if rng.random() < 0.6 else name


def burn_name(image: np.ndarray, spec: TextSpec, fonts: list[Path], rng: Generator) -> NamedImage | None:
    """Sample positions and colors until the name is legible, or return None. Half the results are JPEG-compressed."""
    pixels = image.transpose(1, 2, 0).astype(np.float32)
    min_contrast = MIN_DIM_CONTRAST if spec.style == "dim" else MIN_CONTRAST
    texture = np.abs(pixels - np.atleast_3d(cv2.blur(pixels, (7, 7))))
    for _ in range(MAX_ATTEMPTS):
        font_size = spec.font_size or int(np.exp(rng.uniform(np.log(10), np.log(max(20, image.shape[2] / 16)))))
        alpha = _render_alpha(spec, ImageFont.truetype(rng.choice(fonts), font_size), image.shape[1:], rng)
        if alpha is None:
            continue
        text_mask = alpha > 0.1
        background = pixels[text_mask]
        color = _choose_color(spec.style, background, rng)
        stroke_mask = alpha > alpha.max() / 2
        if spec.style == "blurred":
            alpha = cv2.GaussianBlur(alpha, (0, 0), font_size * rng.uniform(0.05, 0.09))
        contrast = np.abs(color - background).max(axis=1)
        has_contrast = np.mean(contrast >= min_contrast) >= 0.9
        is_legible = np.median(contrast) * alpha[stroke_mask].mean() >= max(12, 3 * texture[text_mask].mean())
        if has_contrast and is_legible:
            break
    else:
        return None
    burned = np.rint(pixels + (color - pixels) * alpha[..., None]).astype(np.uint8)
    if rng.random() < 0.5:
        buffer = io.BytesIO()
        Image.fromarray(burned.squeeze()).save(buffer, "JPEG", quality=int(rng.integers(70, 96)))
        burned = np.atleast_3d(Image.open(buffer))
    return NamedImage(np.ascontiguousarray(burned.transpose(2, 0, 1)), text_mask)


def _render_alpha(
    spec: TextSpec, font: ImageFont.FreeTypeFont, shape: tuple[int, int], rng: Generator
) -> np.ndarray | None:
    """Return the opacity of a name at a random position, or at the top or bottom edge. None if it does not fit."""
    name = "".join(rng.choice(list(string.ascii_uppercase), 2)) if spec.style == "two letters" else generate_name(rng)
    _, _, right, bottom = font.getbbox(name)
    label = Image.new("L", (right + 2, bottom + 2))
    ImageDraw.Draw(label).text((1, 0), name, 255, font)
    if spec.is_flipped:
        label = ImageOps.mirror(label)
    label = label.rotate(spec.angle, Image.Resampling.BICUBIC, expand=True)
    max_top = shape[0] - label.height
    max_left = shape[1] - label.width
    if min(max_top, max_left) <= 2:
        return None
    top = rng.integers(max_top) if rng.random() < 0.6 else rng.choice([1, max_top - 1])
    left = rng.integers(max_left)
    alpha = np.zeros(shape, np.float32)
    alpha[top : top + label.height, left : left + label.width] = np.asarray(label) / 255
    return alpha


def _choose_color(style: str, background: np.ndarray, rng: Generator) -> np.ndarray:
    if style == "dim":
        return (background.mean(axis=0) + rng.uniform(28, 45) * rng.choice([-1, 1])).clip(0, 255)
    if rng.random() < 0.15:
        return np.array(COLORS[rng.integers(len(COLORS))], np.float32)
    return np.array([rng.choice([255, 255, 230, 230, 0, 25])], np.float32)
