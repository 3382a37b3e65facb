"""The FR attack of Chang and Case (2020), against negation and channel order."""

from itertools import permutations, product

import numpy as np
from numba import njit


def normalize_top_bit(images: np.ndarray) -> np.ndarray:
    """Negate each value whose top bit is set, which cancels any negation."""
    return np.where(images >= 128, ~images, images) * 2


def decode_from_neighbors(images: np.ndarray) -> np.ndarray:
    """Select each pixel's channel order and negation to best match its decoded neighbors, jointly in all images."""
    channels = range(images.shape[1])
    orders, masks = zip(*product(permutations(channels), product((0, 255), repeat=len(channels))))
    pixels = np.ascontiguousarray(images.transpose(2, 3, 1, 0), np.int32)
    _decode_pixels(pixels, np.array(orders), np.array(masks, np.int32))
    return pixels.transpose(3, 2, 0, 1).astype(np.uint8)


@njit(cache=True, nogil=True)
def _decode_pixels(pixels: np.ndarray, orders: np.ndarray, masks: np.ndarray) -> None:
    height, width, channel_count, image_count = pixels.shape
    for y in range(height):
        for x in range(y == 0, width):
            left = pixels[y, x - 1] if x else pixels[y - 1, x]
            above = pixels[y - 1, x] if y else left
            encrypted = pixels[y, x].copy()
            best_option = 0
            best_cost = np.inf
            for option in range(len(orders)):
                cost = 0
                for channel in range(channel_count):
                    for image_index in range(image_count):
                        value = encrypted[orders[option, channel], image_index] ^ masks[option, channel]
                        cost += abs(value - left[channel, image_index]) + abs(value - above[channel, image_index])
                if cost < best_cost:
                    best_option = option
                    best_cost = cost
            for channel in range(channel_count):
                for image_index in range(image_count):
                    pixels[y, x, channel, image_index] = (
                        encrypted[orders[best_option, channel], image_index] ^ masks[best_option, channel]
                    )
