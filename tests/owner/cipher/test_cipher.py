import hashlib
from itertools import product

import numpy as np
import pytest
import torch
from blake3 import blake3
from helpers import STORED, make_noise_image, read_json
from hypothesis import assume, given
from hypothesis import strategies as st

from monai_ppe import Cipher, Plan, PPEError, Scheme, register_scheme
from monai_ppe.core.blocks import apply_orientation, from_blocks, to_blocks
from monai_ppe.owner.cipher.engine import Engine
from monai_ppe.owner.cipher.schemes import SCHEMES

PUBLIC_KEY = STORED / "v1/public-test-secret.json"
SCHEME_NAMES = list(SCHEMES)
parametrize_schemes = pytest.mark.parametrize("scheme", SCHEME_NAMES)


def make_test_pattern(channels, dtype):
    values = np.arange(channels * 32 * 48, dtype=np.uint64) ** 2 * 2654435761 // 1024
    return values.astype(dtype).reshape(1, channels, 32, 48)


def compute_test_vector(channels, dtype, **settings):
    pixels, (image_id,) = Cipher(PUBLIC_KEY, **settings).encrypt(make_test_pattern(channels, dtype))
    little_endian = pixels.astype(pixels.dtype.newbyteorder("<"))
    return {"id": image_id, "sha256": hashlib.sha256(little_endian.tobytes()).hexdigest()}


@parametrize_schemes
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_ciphertext_matches_stored_vectors(scheme, channels, dtype):
    unmasked_settings = {"block_size": 4 if channels == 1 else 2, "visible_bits": 16}
    settings = unmasked_settings if scheme == "tiles" else {}
    stored = read_json(STORED / "vectors.json")[f"{scheme} {channels} {dtype}"]
    assert compute_test_vector(channels, dtype, scheme=scheme, **settings) == stored


@pytest.mark.parametrize("zones", [1, 2])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_masked_tiles_match_stored_vectors(zones, channels, dtype):
    stored = read_json(STORED / "vectors.json")[f"veiled tiles, {zones} zones, {channels} {dtype}"]
    assert compute_test_vector(channels, dtype, zones=zones) == stored


def test_default_visible_bits_match_stored_values():
    for setting, stored in read_json(STORED / "vectors.json")["visible bits by channels, size and zones"].items():
        channels, size, zones = map(int, setting.split())
        assert Cipher(PUBLIC_KEY, zones=zones).describe(channels, size, 1).visible_bits == stored


def test_tiles_matches_reference_implementation():
    secret = bytes.fromhex(read_json(PUBLIC_KEY)["secret"])
    image = make_test_pattern(1, "uint8")
    settings = b" v1 tiles 2 1x32x48 zones 2 veiled 3"
    image_id = blake3(b"id" + settings + b" 8\0" + image.tobytes(), key=secret).hexdigest(16)
    plan = blake3(b"plan" + settings + b"\0" + image_id.encode(), key=secret).digest(384 * 12)
    keystream = blake3(b"veil" + settings + b"\0" + image_id.encode(), key=secret).digest(image.size)

    tiles = to_blocks(image[0], 2)
    draws = iter(np.frombuffer(plan[: 384 * 8], "<u8").tolist())
    orientations = np.frombuffer(plan[384 * 8 :], "<u4").reshape(16, 24) % 8
    permuted = np.empty_like(tiles)
    for top, left in product((0, 8), (0, 12)):
        positions = list(product(range(top, top + 8), range(left, left + 12)))
        order = list(positions)
        for i in range(len(order)):
            swap_index = next(draws) % (i + 1)
            order[i], order[swap_index] = order[swap_index], order[i]
        for position, source in zip(positions, order):
            permuted[position] = apply_orientation(tiles[source], orientations[position])
    expected = from_blocks(permuted) ^ (np.frombuffer(keystream, np.uint8).reshape(1, 32, 48) & 0b111)

    pixels, ids = Cipher(PUBLIC_KEY, zones=2, visible_bits=5).encrypt(image)
    assert ids == [image_id]
    assert np.array_equal(pixels[0], expected)


def get_zone_multisets(image, zones):
    """Each zone's tiles, in a canonical order and orientation."""
    multisets = []
    for band in np.split(image, zones, axis=1):
        for zone in np.split(band, zones, axis=2):
            tiles = to_blocks(zone, 2).reshape(-1, len(image), 2, 2)
            multisets.append(
                sorted(
                    min(apply_orientation(tile, orientation).tobytes() for orientation in range(8)) for tile in tiles
                )
            )
    return multisets


@given(
    seed=st.integers(0, 99),
    channels=st.sampled_from([1, 3]),
    depth=st.sampled_from([8, 16]),
    zones=st.integers(1, 4),
    visible_bits=st.integers(1, 8),
    zone_tiles=st.tuples(st.integers(1, 4), st.integers(1, 4)),
)
def test_zone_multisets_are_preserved_in_visible_bits(seed, channels, depth, zones, visible_bits, zone_tiles):
    shape = (2, channels, *(2 * zones * count for count in zone_tiles))
    images = np.random.default_rng(seed).integers(0, 2**depth, shape, f"uint{depth}")
    cipher = Cipher(PUBLIC_KEY, zones=zones, visible_bits=visible_bits)
    pixels, ids = cipher.encrypt(images)
    masked_bits = depth - visible_bits
    assert get_zone_multisets(pixels[0] >> masked_bits, zones) == get_zone_multisets(images[0] >> masked_bits, zones)
    assert np.array_equal(cipher.decrypt(pixels, ids), images)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_masked_bits_are_independent_across_images_and_settings(dtype):
    images = np.zeros((2, 3, 64, 64), dtype)
    images[1, 0, 0, 0] = 1
    first, second = Cipher(PUBLIC_KEY, visible_bits=4).encrypt(images).pixels
    zoned = Cipher(PUBLIC_KEY, zones=2, visible_bits=4).encrypt(images).pixels[0]
    for bit in range(images.itemsize * 8 - 4):
        for values in (first, first ^ second, first ^ zoned):
            assert 0.47 < (values >> bit & 1).mean() < 0.53


def test_scramble_returns_same_pixels_as_encrypt():
    images = torch.from_numpy(make_test_pattern(3, "uint8"))
    for scheme in SCHEME_NAMES:
        cipher = Cipher(PUBLIC_KEY, scheme)
        assert torch.equal(cipher.scramble(images), cipher.encrypt(images).pixels)
        if scheme != "tiles":
            assert torch.equal(cipher.unscramble(cipher.scramble(images)), images)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"zones": 0}, "zones must be"),
        ({"zones": 5}, "use 1, 2, 4, 8 zones"),
        ({"visible_bits": 0}, "visible_bits must be"),
        ({"scheme": "etc", "zones": 2}, "Only tiles"),
    ],
)
def test_cipher_rejects_invalid_settings(settings, message):
    with pytest.raises(PPEError, match=message):
        Cipher(PUBLIC_KEY, **settings).encrypt(make_test_pattern(1, "uint8"))


@parametrize_schemes
@given(
    seed=st.integers(0, 99),
    channels=st.sampled_from([1, 3]),
    dtype=st.sampled_from(["uint8", "uint16"]),
    count=st.integers(2, 13),
    block_size=st.sampled_from([1, 2, 3, 4, 6, 8, 16]),
    grid=st.tuples(st.integers(1, 9), st.integers(1, 9)),
)
def test_scheme_round_trips_and_agrees_across_batch_sizes_and_backends(
    scheme, seed, channels, dtype, count, block_size, grid
):
    assume(scheme != "vit-enc" or block_size % 2 == 0)
    images = np.random.default_rng(seed).integers(
        0, np.iinfo(dtype).max, (count, channels, *(block_size * n for n in grid)), dtype
    )
    cipher, original = Cipher(PUBLIC_KEY, scheme, block_size), images.copy()
    pixels, ids = cipher.encrypt(images)
    assert pixels.dtype == images.dtype and np.array_equal(images, original)
    assert np.array_equal(cipher.decrypt(pixels, ids), images)
    assert np.array_equal([cipher.encrypt(image[None]).pixels[0] for image in images], pixels)
    assert np.array_equal(cipher.encrypt(torch.from_numpy(images)).pixels.numpy(), pixels)
    if scheme != "tiles":
        engine = Engine(cipher.plan(images.shape[1:], ""), images.shape[1:], block_size, cipher.scheme.halves)
        assert np.array_equal(engine.apply_on_device(torch.from_numpy(images)), pixels)


@parametrize_schemes
def test_wrong_key_and_altered_image_are_detected(scheme, key):
    pixels, ids = Cipher(PUBLIC_KEY, scheme).encrypt(make_test_pattern(3, "uint8"))
    with pytest.raises(PPEError, match="key"):
        Cipher(key, scheme).decrypt(pixels, ids)
    pixels[0, 0, 0, 0] ^= 1
    with pytest.raises(PPEError, match="altered"):
        Cipher(PUBLIC_KEY, scheme).decrypt(pixels, ids)


@parametrize_schemes
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_output_equals_cpu_output(scheme):
    cipher, images = Cipher(PUBLIC_KEY, scheme), torch.from_numpy(make_test_pattern(3, "uint8"))
    pixels, ids = cipher.encrypt(images.cuda())
    assert pixels.is_cuda and torch.equal(pixels.cpu(), cipher.encrypt(images).pixels)
    assert torch.equal(cipher.decrypt(pixels, ids).cpu(), images)


def test_only_tiles_uses_per_image_permutation(key):
    image = make_noise_image(0)[None, None]
    changed = image.copy()
    changed[..., 0, 0] ^= 1
    changed_fractions = {
        scheme: (Cipher(key, scheme).encrypt(image).pixels != Cipher(key, scheme).encrypt(changed).pixels).mean()
        for scheme in SCHEME_NAMES
    }
    assert changed_fractions.pop("tiles") > 0.9 and max(changed_fractions.values()) < 0.003


def test_etc_gray_permutes_orients_and_negates_blocks(key):
    image = make_noise_image(0, (1, 1, 256, 256))
    origin_by_block = {
        (apply_orientation(block, orientation) ^ mask).tobytes(): (block_index, orientation, mask)
        for block_index, block in enumerate(to_blocks(image, 8).reshape(-1, 8, 8))
        for orientation in range(8)
        for mask in (0, 255)
    }
    origins = [
        origin_by_block[block.tobytes()]
        for block in to_blocks(Cipher(key, "etc-gray").encrypt(image).pixels, 8).reshape(-1, 8, 8)
    ]
    sources = [block_index for block_index, _, _ in origins]
    assert sorted(sources) == list(range(1024)) != sources and len({origin[1:] for origin in origins}) == 16


def test_block_scramble_shares_permutation_and_mask_across_blocks(key):
    block = make_noise_image(0, (1, 3, 16, 16))
    blocks = to_blocks(Cipher(key, "block-scramble").encrypt(np.tile(block, (1, 1, 3, 4))).pixels, 16).reshape(12, -1)
    assert (blocks == blocks[0]).all() and (blocks[0] != block.ravel()).mean() > 0.9
    assert sorted(np.minimum(blocks[0], ~blocks[0])) == sorted(np.minimum(block, ~block).ravel())
    assert 0.4 < (Cipher(key, "block-scramble").encrypt(0 * block).pixels == 255).mean() < 0.6


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((1, 1, 8, 8), np.float32), "quantize"),
        (np.zeros((1, 1, 225, 8), np.uint8), "Height 225 is not a multiple of block size 2; use a size of 224"),
        (np.zeros((1, 8, 8, 3), np.uint8), "channels first"),
    ],
)
def test_encrypt_rejects_invalid_dtype_and_shape(key, images, message):
    with pytest.raises(PPEError, match=message):
        Cipher(key).encrypt(images)


def test_registered_scheme_rejects_non_invertible_plan(key, monkeypatch):
    monkeypatch.setattr("monai_ppe.owner.cipher.schemes.SCHEMES", dict(SCHEMES))
    zeros = np.zeros(64, int)
    register_scheme(Scheme("lossy", 4, lambda stream, shape: Plan(zeros, zeros, np.arange(shape.values)[None])))
    with pytest.raises(PPEError, match="cannot be inverted"):
        Cipher(key, "lossy").encrypt(make_noise_image(0)[None, None])
