import numpy as np
import pytest
import torch
from helpers import (
    STORED,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ppe import Cipher, ZoneNet
from monai_ppe.server.models.networks.weight_transfer import copy_weights

KEY = STORED / "v1/public-test-secret.json"


@settings(max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 99),
    channels=st.sampled_from([1, 3]),
    zones=st.integers(1, 4),
    zone_size=st.sampled_from([2, 6, 16]),
    visible_bits=st.sampled_from([1, 3, 6, 8]),
)
def test_features_are_invariant_to_encryption(seed, channels, zones, zone_size, visible_bits):
    """Few visible bits make many tiles that tie."""
    torch.manual_seed(seed)
    size = zones * zone_size
    images = torch.randint(256, (2, channels, size, size), dtype=torch.uint8)
    ciphertext = Cipher(KEY, zones=zones, visible_bits=visible_bits).encrypt(images).pixels
    network = ZoneNet(2, channels, size, zones, visible_bits)
    features = network.extract_features(images / 255)
    assert features.isfinite().all()
    assert torch.equal(network.extract_features(ciphertext / 255), features)
    assert torch.equal(network.summarise(images / 255), features)
    assert not torch.equal(network.extract_features((images ^ 128) / 255), features) or zone_size == 2


def test_coarse_reconstruction_recovers_a_gradient_within_zones():
    rows, columns = np.mgrid[0:56, 0:56]
    slope = torch.tensor(3 * columns + rows)[None, None] / 255
    network = ZoneNet(size=56, zones=2)
    reconstruction = network.feature_extractor.split_views(network.extract_features(slope))[1][0, 0]
    tiles = torch.nn.functional.avg_pool2d(slope, 2)
    zone_means = torch.nn.functional.avg_pool2d(slope, 28).repeat_interleave(14, 2).repeat_interleave(14, 3)
    assert (
        np.corrcoef(reconstruction.ravel(), tiles.ravel())[0, 1]
        > 0.97
        > np.corrcoef(zone_means.ravel(), tiles.ravel())[0, 1]
    )


@pytest.mark.parametrize("zones", [1, 4])
def test_logits_are_independent_of_the_batch(zones):
    torch.manual_seed(0)
    images = torch.rand(5, 1, 32, 32)
    network = ZoneNet(3, 1, 32, zones).eval()
    network.fit_feature_scaler(network.extract_features(images))
    assert torch.equal(network.decide(network.summarise(images)), network(images))
    assert torch.allclose(network(images)[2], network(images[2:3])[0], atol=1e-5)


def test_weights_transfer_to_another_class_count():
    parent = ZoneNet(2, size=32, zones=2, width=2)
    child = ZoneNet(5, size=32, zones=2, width=2)
    copy_weights(child, parent.state_dict(), keep_head=False)
    assert torch.equal(child.spot_members[0].embed.weight, parent.spot_members[0].embed.weight)
    assert child.eval()(torch.rand(3, 1, 32, 32)).shape == (3, 5)
