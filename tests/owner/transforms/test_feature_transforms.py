"""The transforms under the scheme `features`."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import create_seeded_key
from encoder_helpers import write_tiny_encoder
from feature_export_helpers import export_features, write_feature_export, write_feature_source
from monai import transforms as mt
from monai.data import PersistentDataset
from monai.transforms import Compose
from transform_helpers import capture_error_message

import monai_ppe as ppe
from monai_ppe.core.manifest import Export
from monai_ppe.server.data.spec import DataSpec

pytestmark = pytest.mark.filterwarnings("ignore:An image is unlike")

LOAD = mt.LoadImaged("image", ensure_channel_first=True)


@pytest.fixture(scope="module")
def exports(tmp_path_factory, inline_workers):
    """A private export in `out`, and one of other, public images in `public`, under one key."""
    directory = tmp_path_factory.mktemp("features")
    key = create_seeded_key(directory / "keys/owner.key")
    write_feature_export(directory, key)
    public_source = write_feature_source(directory / "public-source", seed=1)
    export_features(
        public_source, directory / "public", key, "--public-data", "--encoder", write_tiny_encoder(directory)
    )
    return SimpleNamespace(
        key=key,
        private=directory / "out",
        public=directory / "public",
        items=[{"image": str(path)} for path in sorted(directory.glob("source/val/*/*.png"))],
        public_item={"image": str(min(public_source.glob("val/*/*.png")))},
    )


def test_transforms_give_the_id_and_ciphertext_of_the_export(exports):
    export = Export(exports.private)
    model = SimpleNamespace(spec=DataSpec.from_manifest(export.manifest))
    for like in (exports.private, str(exports.private), model, export.manifest.cipher):
        load_encrypted = pickle.loads(pickle.dumps(ppe.LoadEncryptedd("image", exports.key, like=like)))
        for transform in (load_encrypted, Compose([LOAD, ppe.PerceptualEncryptd("image", exports.key, like=like)])):
            for item in map(transform, exports.items[:3]):
                assert np.array_equal(item["image"], export.read(item["image_id"]))
                assert ppe.CipherSpec.from_json(item["image"].meta["ppe_cipher"]) == export.manifest.cipher


def test_features_cannot_be_decrypted_or_inverted(exports):
    key, like = exports.key, exports.private
    in_memory = Compose([LOAD, ppe.PerceptualEncryptd("image", key, like=like)])
    for transform in (Compose(ppe.LoadEncryptedd("image", key, like=like)), in_memory):
        item = transform(exports.items[0])
        for decrypt in (mt.Invertd("image", transform, "image"), ppe.PerceptualDecryptd("image", key)):
            assert "cannot be decrypted" in capture_error_message(decrypt, item)
    for settings in ({"like": like}, {"scheme": "features"}):
        with pytest.raises(ppe.PPEError, match="cannot be decrypted"):
            ppe.PerceptualDecrypt(key, **settings)


def test_public_and_private_images_never_share_a_projection(exports):
    with pytest.raises(ppe.PPEError, match="protects private images"):
        ppe.LoadEncrypted(exports.key, like=exports.private, public_data=True)
    with pytest.raises(ppe.PPEError, match="was fitted on public images"):
        ppe.PerceptualEncrypt(exports.key, like=exports.public, scheme="features")
    load_public = ppe.LoadEncryptedd("image", exports.key, like=exports.public, public_data=True)
    assert load_public(exports.public_item)["image_id"] in Export(exports.public).ids


def test_image_exported_as_public_is_rejected_under_a_private_projection(exports):
    encrypt = ppe.PerceptualEncryptd("image", exports.key, like=exports.private, input_range=(0, 1))
    pipeline = Compose([LOAD, ppe.RedactTextd("image"), mt.ScaleIntensityd("image"), encrypt])
    for transform in (ppe.LoadEncryptedd("image", exports.key, like=exports.private), pipeline):
        assert "exported with --public-data" in capture_error_message(transform, exports.public_item)


def test_missing_projection_or_reference_is_rejected(exports, tmp_path):
    with pytest.raises(ppe.PPEError, match="like is None"):
        ppe.LoadEncrypted(exports.key, scheme="features")
    with pytest.raises(ppe.PPEError, match="like=load_model"):
        ppe.LoadEncrypted(exports.key, like=tmp_path / "model.pt")
    with pytest.raises(ppe.PPEError, match="omit encoder="):
        ppe.LoadEncrypted(exports.key, encoder="resnet18")
    with pytest.raises(ppe.PPEError, match="is another"):
        ppe.LoadEncrypted(create_seeded_key(tmp_path / "other.key"), like=exports.private)
    with pytest.raises(ppe.PPEError, match=Export(exports.private).manifest.cipher.projection):
        ppe.LoadEncrypted(shutil.copy(exports.key, tmp_path), like=exports.private)


def test_preceding_steps_follow_the_rules_of_tiles(exports):
    encrypt = ppe.PerceptualEncryptd("image", exports.key, like=exports.private, input_range=(0, 1))
    redact = ppe.RedactTextd("image")
    scale = mt.ScaleIntensityd("image")
    item = exports.items[0]
    expected_shape = Export(exports.private).manifest.cipher.ciphertext_shape
    assert Compose([LOAD, redact, scale, encrypt])(item)["image"].shape == expected_shape
    assert "put RedactText" in capture_error_message(Compose([LOAD, scale, encrypt]), item)
    random_crop = mt.RandSpatialCropd("image", (12, 12))
    assert "which is random" in capture_error_message(Compose([LOAD, redact, scale, random_crop, encrypt]), item)
    deep_image = np.arange(256, dtype=np.uint16).reshape(1, 16, 16) * 9
    assert "input_range" in capture_error_message(ppe.PerceptualEncrypt(exports.key, like=exports.private), deep_image)


def test_disk_cache_follows_the_projection(exports, tmp_path):
    refitted = tmp_path / "refitted"
    export_features(
        exports.private.with_name("source"), refitted, exports.key, "--encoder", write_tiny_encoder(tmp_path)
    )
    for directory in (exports.private, refitted):
        transform = ppe.LoadEncryptedd("image", exports.key, like=directory)
        assert PersistentDataset(exports.items, transform, tmp_path / "cache")[0]["image_id"] in Export(directory).ids
