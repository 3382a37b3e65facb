import torch
from helpers import (
    STORED,
)
from hypothesis import given
from hypothesis import strategies as st

from monai_ppe import Cipher, TileNet


@given(
    seed=st.integers(0, 99),
    channels=st.sampled_from([1, 3]),
    block_size=st.integers(2, 5),
    levels=st.sampled_from([2, 4, 256]),
)
def test_tilenet_is_invariant_to_tile_order_and_orientation(seed, channels, block_size, levels):
    """Few levels make many tiles whose gradients tie."""
    torch.manual_seed(seed)
    images = torch.randint(levels, (2, channels, 8 * block_size, 6 * block_size), dtype=torch.uint8)
    ciphertext = (
        Cipher(STORED / "v1/public-test-secret.json", block_size=block_size, visible_bits=8).encrypt(images).pixels
    )
    network = TileNet(3, channels, block_size).eval().double()
    plain = network(images.double() / 255)
    assert torch.allclose(network(ciphertext.double() / 255), plain, rtol=0, atol=1e-9)
    assert not torch.allclose(network(images.roll(1, -1).double() / 255), plain, rtol=0, atol=1e-7)


def test_default_tilenet_is_invariant_to_the_default_cipher():
    torch.manual_seed(0)
    images = torch.randint(256, (2, 1, 32, 32), dtype=torch.uint8)
    ciphertext = Cipher(STORED / "v1/public-test-secret.json", visible_bits=8).encrypt(images).pixels
    network = TileNet().eval().double()
    assert torch.allclose(network(ciphertext.double() / 255), network(images.double() / 255), rtol=0, atol=1e-9)
