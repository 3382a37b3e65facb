"""Images from MONAI's own readers decrypt upright, with their values."""

import importlib.util

import nibabel
import numpy as np
import pytest
import torch
from helpers import save_image, write_dicom
from hypothesis import given
from hypothesis import strategies as st
from monai import transforms as mt
from monai.data import ITKReader, NibabelReader, PILReader, PydicomReader
from monai.transforms import Compose
from PIL import Image
from transform_helpers import capture_error_message, decrypt, make_upright_image, to_stored_layout

import monai_ppe as ppe
from monai_ppe.core.blocks import apply_orientation
from monai_ppe.owner.images.readers import read_displayed

pytestmark = pytest.mark.filterwarnings("ignore:PydicomReader", "ignore:Send this", "ignore:.*spatial sr")

READERS = {
    "default": lambda suffix, flag: None,
    "native": lambda suffix, flag: {
        "png": lambda: PILReader(reverse_indexing=flag),
        "jpg": lambda: PILReader(reverse_indexing=flag),
        "dcm": lambda: PydicomReader(swap_ij=flag),
        "nii": lambda: NibabelReader(),
    }[suffix](),
    "itk": lambda suffix, flag: ITKReader(reverse_indexing=flag),
}
READER_CASES = [("default", True), ("native", True), ("native", False)]
if importlib.util.find_spec("itk"):
    READER_CASES += [("itk", True), ("itk", False)]


def write_image(path, image):
    stored = to_stored_layout(image)
    if path.suffix == ".dcm":
        return write_dicom(path, stored, "MONOCHROME2" if len(image) == 1 else "RGB")
    if path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(stored[::-1, ::-1].T.copy(), np.eye(4)), path)
        return path
    return save_image(path, stored)


def read_upright(path):
    return next(read_displayed(path)).pixels


@pytest.mark.parametrize(("reader_name", "flag"), READER_CASES)
@pytest.mark.parametrize(
    ("suffix", "channels"), [("png", 1), ("png", 3), ("jpg", 1), ("jpg", 3), ("dcm", 1), ("dcm", 3), ("nii", 1)]
)
def test_loaded_image_decrypts_upright(key, tmp_path, suffix, channels, reader_name, flag):
    load = mt.LoadImaged("image", READERS[reader_name](suffix, flag))
    channel_first = mt.EnsureChannelFirstd("image")
    scale = [ppe.RedactTextd("image"), mt.ScaleIntensityRanged("image", 0, 255, 0, 1), mt.Resized("image", (-1, -1))]
    encrypt = ppe.PerceptualEncryptd("image", key)
    pipelines = [
        Compose([load, encrypt]),
        Compose([load, channel_first, encrypt]),
        lambda item: encrypt(channel_first(load(item))),
        Compose([load, channel_first, *scale, ppe.PerceptualEncryptd("image", key, input_range=(0, 1))]),
    ]
    max_mean_error = 1 if (reader_name, suffix) == ("itk", "jpg") else 0  # ITK has its own JPEG decoder
    for width in (32, 40):
        path = write_image(tmp_path / f"{width}.{suffix}", make_upright_image(32, width, channels))
        for pipeline in pipelines:
            plaintext = decrypt(key, pipeline({"image": path})["image"])
            assert plaintext.shape == (channels, 32, width)
            assert np.abs(plaintext.astype(int) - read_upright(path)).mean() <= max_mean_error


def test_8_bit_file_gives_the_ciphertext_of_load_encrypted(key, tmp_path):
    path = write_image(tmp_path / "image.png", make_upright_image())
    ciphertext = Compose([mt.LoadImage(), mt.EnsureChannelFirst(), ppe.PerceptualEncrypt(key, size=32)])(path)
    assert ciphertext.meta["id"] == ppe.LoadEncrypted(key, size=32)(path).meta["id"]


@given(orientation=st.integers(0, 7), width=st.sampled_from([32, 40]), seed=st.integers(0, 99))
def test_exif_orientation_is_applied(key, tmp_path, orientation, width, seed):
    exif = Image.Exif()
    exif[0x0112] = orientation + 1
    path = save_image(tmp_path / "image.png", make_upright_image(32, width, seed=seed)[0], exif=exif)
    ciphertext = Compose([mt.LoadImage(), ppe.PerceptualEncrypt(key)])(path)
    assert np.array_equal(decrypt(key, ciphertext), read_upright(path))


@pytest.mark.parametrize("mode", ["P", "RGBA", "LA", "CMYK"])
def test_palette_and_alpha_images_decrypt_as_displayed(key, tmp_path, mode):
    path = tmp_path / ("image.jpg" if mode == "CMYK" else "image.png")
    Image.fromarray(to_stored_layout(make_upright_image(channels=3))).convert(mode).save(path)
    for steps in ([], [mt.EnsureChannelFirst()], [ppe.RedactText(), mt.EnsureChannelFirst(), mt.Resize((-1, -1))]):
        ciphertext = Compose([mt.LoadImage(), *steps, ppe.PerceptualEncrypt(key)])(path)
        assert np.array_equal(decrypt(key, ciphertext), read_upright(path))


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_16_bit_dicom_keeps_its_stored_values(key, tmp_path, photometric):
    ramp = np.arange(32 * 32, dtype=np.uint16).reshape(32, 32)  # its negative equals its rotation by 180 degrees
    for index, stored in enumerate((ramp, make_upright_image()[0].astype(np.uint16) * 16)):
        path = write_dicom(tmp_path / f"{index}.dcm", stored, photometric, WindowCenter=900, WindowWidth=2000)
        ciphertext = Compose([mt.LoadImage(PydicomReader()), ppe.PerceptualEncrypt(key)])(path)
        assert ciphertext.dtype == torch.uint16
        assert np.array_equal(decrypt(key, ciphertext), stored[None])


@pytest.mark.parametrize("scheme", ["tiles", "etc-gray"])
@pytest.mark.parametrize(
    ("steps", "expected_orientation"),
    [
        ([mt.Transpose((0, 2, 1))], 0),
        ([mt.Orientation("LP", labels=None)], 0),
        ([mt.Rotate90(3), mt.Flip(1)], 0),  # a manual transposition
        ([mt.Flip(0)], 4),
    ],
)
def test_axis_corrections_are_not_applied_twice_and_flips_are_kept(key, tmp_path, scheme, steps, expected_orientation):
    image = make_upright_image()
    redaction = [ppe.RedactText()] if scheme == "tiles" else []
    load = mt.LoadImage(ensure_channel_first=True)
    pipeline = Compose([load, *redaction, *steps, ppe.PerceptualEncrypt(key, scheme)])
    plaintext = decrypt(key, pipeline(write_image(tmp_path / "image.png", image)), scheme=scheme)
    assert np.array_equal(plaintext, apply_orientation(image, expected_orientation))


def test_invertd_returns_the_layout_of_the_loader(key, tmp_path):
    path = write_image(tmp_path / "image.png", make_upright_image())
    load = mt.LoadImaged("image", ensure_channel_first=True)
    steps = [ppe.RedactTextd("image"), mt.Spacingd("image", (0.5, 0.5), mode="nearest"), mt.SpatialPadd("image", 96)]
    pipeline = Compose([load, *steps, ppe.PerceptualEncryptd("image", key, keep_text=True)])
    inverted = mt.Invertd("image", pipeline, "image")(pipeline({"image": path}))["image"]
    assert np.array_equal(inverted, load({"image": path})["image"])


def test_cast_that_wraps_values_around_is_rejected(key, tmp_path):
    path = write_dicom(tmp_path / "a.dcm", make_upright_image()[0].astype(np.uint16) * 77)
    pipeline = Compose([mt.LoadImage(PydicomReader(), dtype=np.uint8), ppe.PerceptualEncrypt(key)])
    assert "orientation is unknown" in capture_error_message(pipeline, path)


def test_volume_or_image_without_its_file_is_rejected(key, tmp_path):
    load = mt.LoadImage(ensure_channel_first=True)
    encrypt = ppe.PerceptualEncrypt(key)
    nibabel.save(nibabel.Nifti1Image(to_stored_layout(make_upright_image(channels=3)), np.eye(4)), tmp_path / "3.nii")
    assert "has 3 slices" in capture_error_message(Compose([load, encrypt]), tmp_path / "3.nii")
    path = write_image(tmp_path / "image.png", make_upright_image())
    assert "remove ToNumpy" in capture_error_message(Compose([load, mt.ToNumpy(), encrypt]), path)
    image = load(path)
    path.unlink()
    assert "image.png, which is not a file" in capture_error_message(encrypt, image)
