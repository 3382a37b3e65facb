import pickle

import numpy as np
import pytest
import torch
from helpers import STORED, make_smooth_image
from monai.data import MetaTensor
from monai.transforms import Compose, LoadImaged

from monai_ppe import Cipher, Exports, PerceptualEncrypt, PPEError
from monai_ppe.server.data.tiles.canonicalize import CanonicalizeTiles, CanonicalizeTilesd
from monai_ppe.server.models.classifier import Classifier

KEY = STORED / "v1/public-test-secret.json"


def encrypt_with_metadata(scheme="tiles", **settings):
    cipher = Cipher(KEY, scheme, **settings)
    pixels = cipher.encrypt(make_smooth_image(0)[None]).pixels[0]
    return MetaTensor(
        pixels, meta={"ppe_cipher": cipher.describe(channels=1, size=64, preprocessing_version=3).to_json()}
    )


def test_layout_of_an_exported_file_equals_the_input_of_the_bundles():
    exports = Exports(STORED / "v3/export")
    load = LoadImaged("image", ensure_channel_first=True, reverse_indexing=False)
    transform = pickle.loads(pickle.dumps(CanonicalizeTilesd("image", zones=exports.spec.cipher.zones)))
    item = Compose([load, transform])(exports.get_datalist("training", exports.spec)[0])
    model = Classifier("convmixer", exports.spec, dim=2, depth=0, kernel_size=3)
    expected = model.extract_features(exports.dataset("training")[0]["image"][None])[0]
    assert isinstance(item["image"], MetaTensor)
    assert torch.equal(item["image"].as_tensor(), expected)


@pytest.mark.parametrize(
    ("channels", "zones", "shape"), [(1, 1, (3, 32, 32)), (3, 1, (4, 32, 32)), (1, 2, (7, 56, 56))]
)
def test_recorded_cipher_supplies_the_settings(key, channels, zones, shape):
    image = MetaTensor(make_smooth_image(0, channels=channels))
    ciphertext = PerceptualEncrypt(key, zones=zones, size=64)(image)
    layout = CanonicalizeTiles()(ciphertext)
    from_array = CanonicalizeTiles(zones)(ciphertext.numpy())
    assert layout.shape == shape and isinstance(from_array, np.ndarray)
    assert np.array_equal(layout.numpy(), from_array)


@pytest.mark.parametrize(
    ("settings", "create_image", "message"),
    [
        ({"zones": 0}, None, "zones must be a positive integer, not 0"),
        ({"visible_bits": 9}, None, "visible_bits must be .* not 9"),
        ({}, lambda: np.zeros((1, 8, 8)), "zones is None"),
        ({"zones": 3}, lambda: np.zeros((1, 8, 8)), "3 zones per axis do not divide"),
        ({"zones": 1}, lambda: np.zeros((8, 8, 3)), r"shape \(8, 8, 3\)"),
        ({"zones": 1}, lambda: np.full((1, 8, 8), 0.5), "before any scaling"),
        ({"zones": 1}, lambda: np.full((1, 8, 8), 300, np.uint16), "from 300 to 300"),
        ({"zones": 1}, lambda: np.full((1, 8, 8), np.nan), "from nan"),
        ({"zones": 1}, lambda: encrypt_with_metadata(zones=2), "encrypted with 2"),
        ({"visible_bits": 8}, lambda: encrypt_with_metadata(visible_bits=4), "the image has 4"),
        ({}, lambda: encrypt_with_metadata("etc-gray"), "etc-gray has no canonical layout"),
        ({}, lambda: encrypt_with_metadata(block_size=1), "cannot split tiles of 1 px"),
    ],
)
def test_invalid_input_is_rejected(settings, create_image, message):
    with pytest.raises(PPEError, match=message):
        CanonicalizeTiles(**settings)(create_image())
