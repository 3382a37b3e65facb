"""Positive controls for the tile localization attacks."""

import numpy as np
import pytest
from helpers import STORED, make_noise_image

from benchmarks.security.tile_localization import View, compute_known_zone_fraction, localize_tiles
from monai_ppe import Cipher

PUBLIC_KEY = STORED / "v1/public-test-secret.json"
IMAGE = make_noise_image(0, (64, 64))[None]


def make_view(zones, shift=(0, 0)):
    shifted = np.roll(IMAGE, (-2 * shift[0], -2 * shift[1]), (1, 2))
    return View(Cipher(PUBLIC_KEY, zones=zones, visible_bits=8).scramble(shifted[None])[0], zones, shift)


def test_copy_shifted_by_one_tile_localizes_zone_edge_column():
    localization = localize_tiles([make_view(4), make_view(4, (0, 1))], 2)
    assert localization.certain_fraction[:, 8].mean() > 0.95
    assert localization.brightness[0, 8] == pytest.approx(IMAGE[0, :16, 16:18].mean(), abs=0.5)


def test_single_view_gives_only_zone_means():
    assert localize_tiles([make_view(4)], 2).brightness[0, 8] == pytest.approx(IMAGE[0, :16, 16:32].mean())


def test_zoned_view_identifies_zones_of_larger_tiles():
    large_tiles = Cipher(PUBLIC_KEY, block_size=4).scramble(IMAGE[None])[0]
    assert compute_known_zone_fraction(large_tiles, make_view(4), 2) > 0.95
