import pytest
import torch
from helpers import STORED
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from monai_ppe import Cipher
from monai_ppe.server.data.tiles.layout import create_layout

KEY = STORED / "v1/public-test-secret.json"


@settings(max_examples=60)
@given(
    seed=st.integers(0, 99),
    channels=st.sampled_from([1, 3]),
    zones=st.sampled_from([1, 1, 2, 3, 7]),
    zone_size=st.sampled_from([2, 6, 20]),
    visible_bits=st.sampled_from([1, 3, 6, 8]),
    value_count=st.sampled_from([2, 3, 256]),
)
def test_layout_is_exactly_invariant_to_encryption(seed, channels, zones, zone_size, visible_bits, value_count):
    """With few values, many tiles tie in brightness and differ in their edges and color."""
    size = zones * zone_size
    values = torch.randint(value_count, (2, channels, size, size), generator=torch.Generator().manual_seed(seed))
    images = (values * (255 // (value_count - 1))).byte()
    ciphertext = Cipher(KEY, zones=zones, visible_bits=visible_bits).encrypt(images).pixels
    layout = create_layout(channels, size, zones, visible_bits)
    expected = layout(images / 255)
    assert expected.shape == (2, *layout.shape)
    assert 0 <= expected.min() < expected.max() <= 1
    assert torch.equal(layout(ciphertext / 255), expected)
    torch.testing.assert_close(layout(ciphertext[1:] / 255), expected[1:], rtol=0, atol=1e-6)


def test_histogram_layout_counts_tiles_by_brightness_and_edge():
    image = torch.zeros(1, 1, 4, 4)
    image[0, 0, :2, 0] = 1  # one tile of four has a vertical edge
    expected = torch.zeros(3, 32, 32)
    expected[:, 0, 0] = 0.75
    expected[0, 15, 31] = expected[1, 15, 0] = expected[2, 15, 0] = 0.25
    torch.testing.assert_close(create_layout(1, 4, 1, 8)(image)[0].square(), expected)


def test_histogram_layout_separates_colors_of_equal_brightness():
    images = torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 2, 2)
    layouts = create_layout(3, 2, 1, 4)(images)
    assert torch.equal(layouts[0, 0], layouts[1, 0])
    assert len(set(layouts[:, 3].flatten(1).argmax(1).tolist())) == 3


@pytest.mark.parametrize("color", [[1.0], [1.0, 0.5, 0.25]])
def test_mosaic_layout_approximates_a_gradient_better_than_zone_means(color):
    ramp = torch.arange(112.0)
    images = ((1.5 * ramp + 0.7 * ramp[:, None]) * torch.tensor(color).view(1, -1, 1, 1)).round() / 255
    mosaic = create_layout(len(color), 112, 4, 8)(images)[:, :3]
    expected = F.avg_pool2d(images, 2)
    zone_means = F.interpolate(F.avg_pool2d(images, 28), 56)
    assert (mosaic - expected).abs().mean() < (zone_means - expected).abs().mean() / 2
