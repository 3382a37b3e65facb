"""Which transforms may precede the encryption, how their output is quantized, and what caches and models make of it."""

import pickle

import numpy as np
import pytest
from conftest import create_seeded_key
from helpers import save_image, write_dicom
from monai import transforms as mt
from monai.data import CacheDataset, CacheNTransDataset, Dataset, GridPatchDataset, PatchIterd, PersistentDataset
from monai.transforms import Compose
from transform_helpers import capture_error_message, decrypt, make_upright_image

import monai_ppe as ppe
from monai_ppe.core.preprocessing_record import check_has_export_preprocessing
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.classifier import Classifier

pytestmark = pytest.mark.filterwarnings("ignore:PydicomReader", "ignore:Send this")

LOAD = mt.LoadImaged("image", ensure_channel_first=True)
REDACT = ppe.RedactTextd("image")
RESIZE = mt.Resized("image", (32, 32))


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return create_seeded_key(tmp_path_factory.mktemp("keys") / "owner.key")


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    return {"image": str(save_image(tmp_path_factory.mktemp("images") / "a.png", make_upright_image()[0])), "label": 1}


def make_encrypt(key, **settings):
    return ppe.PerceptualEncryptd("image", key, **{"input_range": (0, 255)} | settings)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "steps",
    [
        [RESIZE],
        [mt.Resized("image", (64, 64), mode="bilinear")],
        [mt.ScaleIntensityRanged("image", 60, 200, 0, 255, clip=True)],
        [mt.CenterSpatialCropd("image", (24, 28)), RESIZE, mt.ToTensord("image")],
        [mt.Spacingd("image", (1.5, 1.5)), mt.ResizeWithPadOrCropd("image", (24, 32))],
        [mt.Zoomd("image", 1.5), mt.Rotated("image", 0.2)],
        [Compose([mt.AdjustContrastd("image", 2), Compose([RESIZE])])],
        [mt.RandLambdad("label", abs), mt.OneOf([mt.Lambdad("label", abs)]), RESIZE],
    ],
)
def test_deterministic_steps_are_accepted_only_after_redaction(key, item, steps, is_lazy):
    expected = Compose([LOAD, *steps], lazy=is_lazy)(item)["image"].numpy().transpose(0, 2, 1)
    ciphertext = Compose([LOAD, REDACT, *steps, make_encrypt(key, keep_text=True)], lazy=is_lazy)(item)["image"]
    assert np.abs(decrypt(key, ciphertext) - expected).max() <= 0.501
    assert "put RedactText" in capture_error_message(Compose([LOAD, *steps, make_encrypt(key)], lazy=is_lazy), item)
    assert "before RedactText" in capture_error_message(Compose([LOAD, *steps, REDACT], lazy=is_lazy), item)
    without_redaction = Compose([LOAD, *steps, make_encrypt(key, keep_text=True)], lazy=is_lazy)(item)
    assert without_redaction["image_id"] == ciphertext.meta["id"]


@pytest.mark.parametrize(
    ("step", "expected_message"),
    [
        (mt.RandGaussianNoised("image", prob=0), "RandGaussianNoised, which is random"),
        (mt.RandAdjustContrastd("image", prob=1), "RandAdjustContrastd, which is random"),
        (mt.RandSpatialCropSamplesd("image", (16, 16), 2), "which is random"),
        (Compose([Compose([mt.RandFlipd("image", prob=1)])]), "RandFlipd, which is random"),
        (mt.OneOf([RESIZE, mt.Identityd("image")]), "OneOf, which is random"),
        (mt.GridSplitd("image", (2, 1)), "GridSplitd, which is not known"),
        (mt.GaussianSmoothd("image", 1), "GaussianSmoothd, which is not known"),
        (mt.Lambdad("image", lambda image: image.roll(1, 1)), "Lambdad, which is not known"),
    ],
)
def test_other_steps_are_rejected_under_tiles_and_accepted_under_shared_keys(key, item, step, expected_message):
    for keep_text in (False, True):
        pipeline = Compose([LOAD, REDACT, step, RESIZE, make_encrypt(key, keep_text=keep_text)])
        assert expected_message in capture_error_message(pipeline, item)
    output = Compose([LOAD, step, RESIZE, make_encrypt(key, scheme="etc-gray")])(item)
    assert (output[0] if isinstance(output, list) else output)["image"].shape == (1, 32, 32)


def test_steps_outside_the_compose_are_rejected(key, item):
    noisy = mt.RandGaussianNoised("image", prob=1, std=3)(REDACT(LOAD(item)))
    unredacted_noisy = mt.RandGaussianNoised("image", prob=1, std=0.01)(LOAD(item))
    for data in (noisy, unredacted_noisy):
        for pipeline in (make_encrypt(key), Compose([RESIZE, make_encrypt(key, keep_text=True)])):
            assert "cannot be verified" in capture_error_message(pipeline, data)
        assert "before RedactText" in capture_error_message(Compose([REDACT, RESIZE, make_encrypt(key)]), data)
    patches = GridPatchDataset(Dataset([item], [LOAD, REDACT]), PatchIterd("image", (16, 16)), make_encrypt(key))
    assert "cannot be verified" in capture_error_message(list, patches)


def test_second_crop_of_a_copied_entry_is_rejected(key, item):
    crop = mt.CenterSpatialCropd("copy", (24, 24))
    steps = [LOAD, REDACT, mt.CopyItemsd("image", names="copy"), crop, ppe.PerceptualEncryptd("copy", key)]
    assert "CopyItemsd" in capture_error_message(Compose(steps), item)


def test_random_step_is_rejected_after_the_metadata_is_dropped(key, item):
    steps = [mt.LoadImaged("image", ppe.ViewerReader(), dtype=None), mt.ToNumpyd("image"), make_encrypt(key)]
    assert np.array_equal(decrypt(key, Compose(steps)(item)["image"]), make_upright_image())
    steps.insert(1, mt.RandSpatialCropd("image", (16, 16)))
    assert "which is random" in capture_error_message(Compose(steps), item)


def test_bare_array_from_a_custom_loader_is_accepted(key):
    steps = [lambda seed: make_upright_image(seed=seed), ppe.RedactText(), mt.CenterSpatialCrop((24, 24))]
    for count, expected in ((1, make_upright_image()), (3, make_upright_image()[:, 4:28, 8:32])):
        assert np.array_equal(decrypt(key, Compose([*steps[:count], ppe.PerceptualEncrypt(key)])(0)), expected)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    ("steps", "size"),
    [
        ([mt.Resized("image", (128, 128))], None),
        ([mt.Resized("image", (8, 128))], None),
        ([mt.Resized("image", (8, 8)), RESIZE], None),
        ([mt.CenterSpatialCropd("image", (8, 8)), RESIZE, mt.ToTensord("image")], None),
        ([mt.CenterSpatialCropd("image", (8, 8))], 32),
        ([mt.Spacingd("image", (0.25, 0.25)), mt.CenterSpatialCropd("image", (32, 32))], None),
        ([mt.Zoomd("image", 4)], None),
    ],
)
def test_strong_enlargement_is_rejected(key, item, steps, size, is_lazy):
    pipeline = Compose([LOAD, REDACT, *steps, make_encrypt(key, size=size)], lazy=is_lazy)
    assert "is enlarged" in capture_error_message(pipeline, item)


def test_input_range_quantizes_floats_and_is_validated(key):
    pixels = make_upright_image()
    assert np.array_equal(decrypt(key, ppe.PerceptualEncrypt(key)(pixels.astype(np.float32))), pixels)
    ciphertext = ppe.PerceptualEncrypt(key, input_range=(-1, 1))(pixels / 127.5 - 1)
    assert np.array_equal(decrypt(key, ciphertext), pixels)
    window = ppe.PerceptualEncrypt(key, input_range=(100, 151))
    assert np.array_equal(decrypt(key, window(pixels)), (pixels.astype(int) - 100).clip(0, 51) * 5)
    for image in (pixels / 255, pixels - 1000.0, pixels * 1000.0):
        assert "Pass input_range=" in capture_error_message(ppe.PerceptualEncrypt(key), image)
    assert "at most 2 gray levels" in capture_error_message(ppe.PerceptualEncrypt(key, input_range=(0, 1)), pixels)
    assert "NaN" in capture_error_message(window, pixels * np.nan)
    for input_range in ((1, 0), (0, 0), (0, np.inf), (0,), 255, "01"):
        with pytest.raises(ppe.PPEError, match="input_range must be"):
            ppe.PerceptualEncrypt(key, input_range=input_range)


def test_disk_cache_follows_the_settings_of_every_cached_step(key, item, tmp_path, monkeypatch):
    def make_steps(maximum=200, size=32, mode="area", reverse_indexing=True, **settings):
        load = mt.LoadImaged("image", reverse_indexing=reverse_indexing, ensure_channel_first=True)
        window = mt.ScaleIntensityRanged("image", 0, maximum, 0, 255, clip=True)
        resize = mt.Resized("image", (size, 24), mode=mode)
        return [load, ppe.RedactTextd("image"), window, resize, make_encrypt(key, **settings)]

    def load_id(steps, **options):
        return pickle.loads(pickle.dumps(PersistentDataset([item], Compose(steps, **options), tmp_path)))[0]["image_id"]

    variants = [{}, {"maximum": 201}, {"size": 28}, {"mode": "bilinear"}, {"reverse_indexing": False}]
    variants.append({"input_range": (0, 250)})
    ids = [load_id(make_steps(**variant)) for variant in variants] + [load_id(make_steps(), lazy=True)]
    assert len(set(ids)) == len(ids)

    steps = make_steps()
    Compose(steps)(item)
    dataset = PersistentDataset([item], steps, tmp_path)
    monkeypatch.delattr(ppe.Cipher, "encrypt")  # so these must be hits
    assert dataset[0]["image_id"] == ids[0]
    steps[2].scaler.a_max = 201
    assert dataset[0]["image_id"] == ids[1]


def test_disk_cache_follows_the_code_and_closure_of_a_function(key, item, tmp_path):
    def make_divider(divisor):
        return lambda image: image / divisor

    functions = [make_divider(2), make_divider(3), lambda image: image / 4, lambda image: image / 5, make_divider(2)]
    pipelines = [[LOAD, mt.Lambdad("image", function), make_encrypt(key, scheme="etc-gray")] for function in functions]
    ids = [PersistentDataset([item], pipeline, tmp_path)[0]["image_id"] for pipeline in pipelines]
    assert len(set(ids)) == len(list(tmp_path.iterdir())) == 4


def test_disk_cache_never_stores_plaintext(key, item, tmp_path):
    encrypt = make_encrypt(key)
    datasets = [
        PersistentDataset([item], [LOAD, REDACT, Compose([RESIZE, encrypt])], tmp_path),
        CacheNTransDataset([item], [LOAD, REDACT, RESIZE, encrypt], 2, tmp_path),
        PersistentDataset([item], [LOAD, mt.CopyItemsd("image", names="original"), encrypt], tmp_path),
    ]
    for dataset in datasets:
        assert "would store" in capture_error_message(dataset.__getitem__, 0)
    assert not list(tmp_path.iterdir())


def test_steps_are_found_when_a_cache_splits_or_copies_the_compose(key, item, tmp_path):
    steps = [LOAD, REDACT, Compose([RESIZE, make_encrypt(key)])]
    expected_id = Compose(steps)(item)["image_id"]
    assert CacheDataset([item], steps, progress=False)[0]["image_id"] == expected_id
    assert CacheNTransDataset([item], steps, 3, tmp_path)[0]["image_id"] == expected_id


@pytest.mark.filterwarnings("error:Corrupt cache")
def test_array_pipeline_is_served_from_a_disk_cache(key, item, tmp_path):
    steps = [mt.LoadImage(ensure_channel_first=True), ppe.RedactText(), mt.Spacing((1.5, 1.5)), mt.Resize((32, 32))]
    dataset = PersistentDataset([item["image"]], [*steps, ppe.PerceptualEncrypt(key, input_range=(0, 255))], tmp_path)
    assert np.array_equal(decrypt(key, dataset[0]), decrypt(key, dataset[0]))


@pytest.mark.parametrize(
    ("steps", "input_range", "expected_difference"),
    [
        ([], None, None),
        ([REDACT, mt.Resized("image", (20, 16))], (0, 255), None),
        ([REDACT, mt.ScaleIntensityRanged("image", 0, 255, 0, 1)], (0, 1), None),
        ([], (50, 200), "input_range"),
        ([REDACT, mt.ScaleIntensityd("image")], (0, 1), "ScaleIntensity"),
        ([REDACT, RESIZE], (0, 255), "Resize"),
        ([REDACT, mt.CenterSpatialCropd("image", 24)], None, "CenterSpatialCrop"),
    ],
)
def test_preprocessing_that_differs_from_export_is_recorded(key, item, steps, input_range, expected_difference):
    ciphertext = Compose([LOAD, *steps, make_encrypt(key, input_range=input_range, size=32)])(item)["image"]
    if expected_difference:
        assert expected_difference in capture_error_message(check_has_export_preprocessing, ciphertext)
    check_has_export_preprocessing(ciphertext.as_tensor() if expected_difference else ciphertext)


def test_classify_rejects_only_the_differing_pipeline(key, item):
    spec = DataSpec(cipher=ppe.Cipher(key).describe(1, 32, PREPROCESSING_VERSION))
    model = Classifier("tilenet", spec)
    encrypt = make_encrypt(key, like=model, input_range=None)
    expected = model.classify(ppe.LoadEncrypted(key, like=model)(item["image"]))
    assert model.classify(Compose([LOAD, encrypt])(item)["image"]) == pytest.approx(expected)
    scaled = Compose([LOAD, REDACT, mt.ScaleIntensityd("image"), make_encrypt(key, like=model, input_range=(0, 1))])
    assert "ScaleIntensity" in capture_error_message(model.classify, scaled(item)["image"])


def test_ignored_dicom_window_is_recorded(key, tmp_path):
    path = write_dicom(tmp_path / "a.dcm", make_upright_image()[0], WindowCenter=128, WindowWidth=100)
    for steps in ([LOAD], [LOAD, REDACT]):
        ciphertext = Compose([*steps, ppe.PerceptualEncryptd("image", key)])({"image": path})["image"]
        assert "the file's window" in capture_error_message(check_has_export_preprocessing, ciphertext)
