import io
import os
import pickle
import shutil
import warnings

import numpy as np
import pytest
import torch
from conftest import create_seeded_key
from helpers import SAMPLES, STORED, make_noise_image, read_json, run_export, write_dicom
from monai import transforms as monai_transforms
from monai.data import CacheDataset, CacheNTransDataset, DataLoader, LMDBDataset, MetaTensor, PersistentDataset
from monai.data.utils import json_hashing, pickle_hashing
from monai.transforms import Compose, LoadImage, LoadImaged
from PIL import Image
from transform_helpers import capture_error_message

import monai_ppe as ppe
from monai_ppe.core.blocks import apply_orientation, to_blocks
from monai_ppe.core.manifest import Export
from monai_ppe.owner.transforms.encryption import _warn_once

FILES = [SAMPLES / "pacs/0001/IM0001", SAMPLES / "pacs/0011/chest.nii.gz", SAMPLES / "colour/blobs/000.jpg"]
ITEMS = [{"image": str(path)} for path in FILES[:2]]


def make_pipeline(key, *intermediate, **settings):
    load = LoadImaged("image", ppe.ViewerReader(), dtype=None, image_only=False)
    return [load, *intermediate, ppe.PerceptualEncryptd("image", key_file=key, size=224, **settings)]


@pytest.mark.parametrize(("path", "zones"), list(zip(FILES, (1, 7, 4))))
def test_transform_output_equals_export(tmp_path, key, path, zones):
    run_export(path, tmp_path / "out", key, "--size", 224, "--zones", zones)
    make_export = Export(tmp_path / "out")
    for transform in (
        ppe.LoadEncryptedd("image", key, zones=zones),
        ppe.LoadEncryptedd("image", key, like=make_export.manifest.cipher),
        Compose(make_pipeline(key, zones=zones)),
    ):
        item = transform({"image": path})
        assert [item["image_id"]] == [item["image"].meta["id"]] == make_export.ids
        assert np.array_equal(item["image"], make_export.read(item["image_id"]))
        assert ppe.CipherSpec.from_json(item["image"].meta["ppe_cipher"]) == make_export.manifest.cipher


def test_like_copies_settings_from_checkpoint_with_4_px_tiles(key):
    model = ppe.load_model(STORED / "v2/model.pt")
    with pytest.warns(match="4 px"):
        _warn_once.cache_clear()
        load = ppe.LoadEncrypted(key, like=model, block_size=4, visible_bits=8)
        probabilities = model.classify(load(FILES[0]))
    assert list(probabilities) == list(model.spec.classes)
    assert sum(probabilities.values()) == pytest.approx(1)
    other_key = create_seeded_key(key.with_name("other.key"))
    load_with_other_key = ppe.LoadEncrypted(other_key, like=model, block_size=4, visible_bits=8)
    assert model.classify(load_with_other_key(FILES[0])) == pytest.approx(probabilities, abs=1e-5)
    assert model.classify(load(FILES[1])) != pytest.approx(probabilities, abs=1e-5)
    with pytest.raises(ppe.PPEError, match="block_size 2"):
        model.classify(ppe.LoadEncrypted(key, size=model.spec.size)(FILES[0]))
    with pytest.raises(ppe.PPEError, match="omit zones=2"):
        ppe.LoadEncrypted(key, like=model, zones=2)


def test_output_contains_no_secret_or_source_path(key):
    buffer = io.BytesIO()
    torch.save([Compose(make_pipeline(key))(ITEMS[0]), ppe.LoadEncryptedd("image", key)(ITEMS[0])], buffer)
    sensitive_strings = ("IM0001", key.name, read_json(key)["secret"], "digest")
    assert not [text for text in sensitive_strings if text.encode() in buffer.getvalue()]


@pytest.mark.parametrize("container", [np.asarray, torch.from_numpy, MetaTensor])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_decrypt_inverts_encrypt(key, container, dtype):
    pixels = make_noise_image(0, (3, 16, 24)).astype(dtype)
    ciphertext = ppe.PerceptualEncrypt(key, keep_text=True)(container(pixels.copy()))
    assert np.array_equal(ppe.PerceptualDecrypt(key)(ciphertext), pixels)
    item = {"x": ciphertext.as_tensor(), "x_id": ciphertext.meta["id"]}
    assert np.array_equal(ppe.PerceptualDecryptd("x", key)(item)["x"], pixels)
    assert ppe.RandBlockOrient(4)(container(pixels)).dtype == container(pixels).dtype


def test_text_is_redacted_unless_keep_text_is_set(key):
    image = LoadImage(ppe.ViewerReader(), dtype=None)(FILES[0])
    for keep_text, expected_maximum in ((False, 0), (True, image[:, :20, :90].max())):
        plaintext = ppe.PerceptualDecrypt(key)(ppe.PerceptualEncrypt(key, keep_text=keep_text)(image))
        assert plaintext[:, :20, :90].max() == expected_maximum


@pytest.mark.parametrize(
    "intermediate",
    [
        monai_transforms.SpatialCropd("image", roi_start=(1, 1), roi_end=(97, 97)),
        monai_transforms.RandFlipd("image", prob=1.0),
        monai_transforms.RandGaussianNoised("image", prob=1.0, std=9),
        monai_transforms.Rand2DElasticd("image", (20, 20), (1, 2), prob=1.0),
        Compose(
            [
                monai_transforms.RandGridPatchd("image", (64, 64)),
                monai_transforms.Lambdad("image", lambda patches: patches[0]),
            ]
        ),
        lambda item: {"image": item["image"].roll(1, 2)},
    ],
)
def test_image_modified_after_reading_is_rejected(key, intermediate):
    transform = Compose(make_pipeline(key, intermediate, monai_transforms.CastToTyped("image", torch.uint8)))
    assert "changed before encryption" in capture_error_message(lambda: transform(ITEMS[0]))


def test_transforms_reject_invalid_input(key, tmp_path):
    image = MetaTensor(make_noise_image(0, (1, 16, 16)))
    Image.new("L", (32, 32)).save(tmp_path / "black.png")
    (tmp_path / "cut.dcm").write_bytes(FILES[0].read_bytes()[:900])
    encrypt = ppe.PerceptualEncrypt(key)
    load = ppe.LoadEncrypted(key)
    assert "quantize" in capture_error_message(lambda: encrypt(image / 255))
    assert "SpatialCrop" in capture_error_message(
        lambda: encrypt(monai_transforms.SpatialCrop(roi_start=(1, 1), roi_end=(9, 9))(image))
    )
    assert "(1, 3, 16, 16) is a batch" in capture_error_message(lambda: encrypt(make_noise_image(0, (1, 3, 16, 16))))
    assert "lacks a channel axis" in capture_error_message(lambda: encrypt(make_noise_image(0, (16, 16, 9))))
    assert "channels first" in capture_error_message(lambda: encrypt(make_noise_image(0, (16, 16, 3))))
    assert "cut.dcm" in capture_error_message(lambda: LoadImage(ppe.ViewerReader())(tmp_path / "cut.dcm"))
    assert "cut.dcm" in capture_error_message(lambda: load(tmp_path / "cut.dcm"))
    assert "is constant" in capture_error_message(lambda: load(tmp_path / "black.png"))
    assert "path" in capture_error_message(lambda: load(image))


def test_multi_frame_error_names_slice_parameter(key, tmp_path):
    path = write_dicom(tmp_path / "cine.dcm", make_noise_image(0, (3, 32, 32)))
    for transform in (ppe.LoadEncrypted(key), LoadImage(ppe.ViewerReader())):
        message = capture_error_message(lambda transform=transform: transform(path))
        assert message == f"{path} has 3 slices or frames and slice is None; pass slice='middle' or slice=N."
    assert "no slice 5" in capture_error_message(lambda: ppe.LoadEncrypted(key, slice=5)(path))


def test_unapproved_settings_warn_once(key):
    _warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for scheme in ("tiles", "etc-gray", "etc-gray"):
            ppe.PerceptualEncrypt(key, scheme, keep_text=True)(make_noise_image(0)[None])
    assert len(caught) == 1 and "etc-gray" in str(caught[0].message)


def test_invertd_decrypts_ciphertext_and_rejects_floats(key):
    for transform in (ppe.LoadEncryptedd("image", key), Compose(make_pipeline(key))):
        pipeline = Compose([transform, monai_transforms.Flipd("image", 0)])
        item = pipeline(ITEMS[0])
        plaintext = ppe.PerceptualDecrypt(key)(transform(ITEMS[0])["image"])
        assert np.array_equal(monai_transforms.Invertd("image", pipeline, "image")(item)["image"], plaintext)
        item["heat"] = item["image"].float()
        assert "--explain" in capture_error_message(
            lambda item=item, pipeline=pipeline: monai_transforms.Invertd("heat", pipeline, "image")(item)
        )


def test_augmentation_varies_with_cache_and_worker_processes(key):
    dataset = CacheDataset(ITEMS, Compose([*make_pipeline(key), ppe.RandBlockOrientd("image", 4)]), progress=False)
    torch.manual_seed(0)
    loader = DataLoader(dataset, batch_size=2, num_workers=1, persistent_workers=True)  # a worker is slow to start
    batches = [batch for _ in range(5) for batch in loader]
    assert len({tuple(batch["image_id"]) for batch in batches}) == 1
    assert len({batch["image"].numpy().tobytes() for batch in batches}) > 2


CACHE_FACTORIES = {
    "plain": lambda items, transforms, cache_directory: PersistentDataset(items, transforms, cache_directory),
    "json": lambda items, transforms, cache_directory: PersistentDataset(
        items, transforms, cache_directory, hash_transform=json_hashing
    ),
    "pickle": lambda items, transforms, cache_directory: PersistentDataset(
        items, transforms, cache_directory, hash_transform=pickle_hashing
    ),
    "first n": lambda items, transforms, cache_directory: CacheNTransDataset(items, transforms, 2, cache_directory),
    "lmdb": lambda items, transforms, cache_directory: LMDBDataset(
        items, transforms, cache_directory, progress=False, lmdb_kwargs={"map_size": 2**24}
    ),
}


@pytest.mark.parametrize("cache_type", CACHE_FACTORIES)
@pytest.mark.parametrize("is_load_encrypted", [True, False])
def test_disk_cache_is_invalidated_by_key_settings_and_file(key, tmp_path, monkeypatch, cache_type, is_load_encrypted):
    source = shutil.copy(FILES[0], tmp_path / "image")

    def load_first_id(**settings):
        transforms = (
            [ppe.LoadEncryptedd("image", key, **settings), monai_transforms.Identityd("image")]
            if is_load_encrypted
            else make_pipeline(key, **settings)
        )
        dataset = pickle.loads(
            pickle.dumps(CACHE_FACTORIES[cache_type]([{"image": source}], transforms, tmp_path / "cache"))
        )
        image_id = dataset[0]["image_id"]
        getattr(dataset, "close", lambda: None)()
        return image_id

    ids = [load_first_id()]
    with monkeypatch.context() as patch:
        patch.delattr(ppe.Cipher, "encrypt")  # so this must be a hit
        assert load_first_id() == ids[0]
    ids.append(load_first_id(zones=2))
    create_seeded_key(key.with_name("other.key")).replace(key)
    ids.append(load_first_id())
    shutil.copy(SAMPLES / "pacs/0002/IM0001", source)
    os.utime(source, (0, 0))
    ids.append(load_first_id())
    assert len(set(ids)) == 4


@pytest.mark.parametrize("cache_type", CACHE_FACTORIES)
def test_plaintext_disk_cache_is_rejected_and_stays_empty(key, tmp_path, cache_type):
    transforms = make_pipeline(key, monai_transforms.RandGaussianNoised("image"))
    assert "before they" in capture_error_message(
        lambda: CACHE_FACTORIES[cache_type](ITEMS, transforms, tmp_path / "cache")[0]
    )
    assert sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) < 20_000


def test_array_transform_keeps_id_on_cache_hit(key, tmp_path):
    dataset = PersistentDataset([str(FILES[0])], ppe.LoadEncrypted(key), tmp_path / "cache")
    with warnings.catch_warnings(action="error"):  # MONAI warns if it cannot load what it stored
        assert dataset[0].meta["id"] == dataset[0].meta["id"]
    assert "drops an image's id" in capture_error_message(
        lambda: CACHE_FACTORIES["lmdb"](FILES, [ppe.LoadEncrypted(key)], tmp_path / "db")
    )


def test_block_orient_applies_same_orientation_to_all_blocks():
    image = make_noise_image(0, (3, 16, 24))
    copies = [to_blocks(item["image"], 8).tobytes() for item in ppe.BlockOrientDataset([{"image": image}])]
    assert copies == [apply_orientation(to_blocks(image, 8), orientation).tobytes() for orientation in range(8)]
    transform = ppe.RandBlockOrientd(["a", "b"]).set_random_state(0)
    samples = [transform({"a": image, "b": image}) for _ in range(60)]
    assert {to_blocks(item["a"], 8).tobytes() for item in samples} == set(copies)
    assert all(np.array_equal(item["a"], item["b"]) for item in samples)


def test_tiles_rejects_segmentation_mask_entries(key):
    image = make_noise_image(0)[None]
    mask = (image > 128).astype(np.uint8)
    with pytest.raises(ppe.PPEError, match="cannot stay aligned"):
        ppe.PerceptualEncryptd(["image", "label"], key)
    two_entries = ppe.PerceptualEncryptd(["first", "second"], key)
    with pytest.raises(ppe.PPEError, match="cannot stay aligned"):
        two_entries({"first": image, "second": mask})
    assert two_entries({"first": image, "second": make_noise_image(1)[None]}).keys() == {
        "first",
        "first_id",
        "second",
        "second_id",
    }
