"""The transforms on volumes."""

import numpy as np
import pytest
from helpers import make_noise_image, run_export
from monai import transforms as mt
from monai.data import PersistentDataset
from volume_helpers import draw_phantom, draw_text_mask, write_nifti, write_series

import monai_ppe as ppe
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export

PHANTOM = draw_phantom(shape=(6, 32, 32))


def test_every_route_gives_the_ciphertext_of_export(tmp_path, key, inline_workers):
    write_series(tmp_path / "series", PHANTOM)
    path = write_nifti(tmp_path / "ct.nii.gz", PHANTOM.reorder_axes((2, 0, 1), (1, -1, -1)))
    run_export(tmp_path / "series", tmp_path / "out", key, "--window", "lung", "--window", "bone", "--depth", 4)
    export = Export(tmp_path / "out")

    from_memory = mt.Compose(
        [mt.LoadImage(ensure_channel_first=True), ppe.PerceptualEncrypt(key, like=export.directory)]
    )
    for ciphertext in (
        ppe.LoadEncrypted(key, size=32, window=["lung", "bone"], depth=4)(tmp_path / "series"),
        ppe.LoadEncrypted(key, like=export.directory)(path),
        from_memory(path),
    ):
        assert [ciphertext.meta["id"]] == export.ids
        assert np.array_equal(ciphertext, export.read(export.ids[0]))


def test_load_errors_name_the_parameter(tmp_path, key):
    paths = write_series(tmp_path / "study/a", PHANTOM)
    with pytest.raises(PPEError, match="pass window="):
        ppe.LoadEncrypted(key)(tmp_path / "study/a")
    with pytest.raises(PPEError, match="is for volumes, and the input is a 2-D image"):
        ppe.LoadEncrypted(key, window="lung", keep_text=True)(paths[0])
    load_slice = ppe.LoadEncrypted(key, slice="middle", window="lung", size=32, keep_text=True)
    assert load_slice(tmp_path / "study/a").meta["id"] == load_slice(paths[3]).meta["id"]
    write_series(tmp_path / "study/b", PHANTOM)
    with pytest.raises(PPEError, match="holds 2 series"):
        ppe.LoadEncrypted(key, window="lung")(tmp_path / "study")


@pytest.mark.parametrize("channels", [1, 3])
def test_array_round_trips_as_a_volume(key, channels):
    volume = make_noise_image(0, (channels, 16, 24, 5))
    encrypt = ppe.PerceptualEncrypt(key, keep_text=True)
    ciphertext = encrypt(volume)
    assert ciphertext.shape == volume.shape and not np.array_equal(ciphertext, volume)
    assert np.array_equal(ppe.PerceptualDecrypt(key)(ciphertext), volume)
    assert np.array_equal(encrypt.inverse(ciphertext), volume)


def test_pipeline_redacts_a_flipped_volume_before_its_window(tmp_path, key):
    phantom = draw_phantom(shape=(5, 160, 160))
    is_text = draw_text_mask((160, 160), (8, 16))
    phantom.values[2][is_text] = 2000
    path = write_nifti(tmp_path / "ct.nii", phantom.reorder_axes((0, 2, 1), (1, -1, 1)))
    load = mt.LoadImage(ensure_channel_first=True)
    steps = [mt.ScaleIntensityRange(-160, 240, 0, 1, clip=True), ppe.PerceptualEncrypt(key, input_range=(0, 1))]

    plaintext = np.asarray(ppe.PerceptualDecrypt(key)(mt.Compose([load, ppe.RedactText(), *steps])(path)))
    expected = np.rint((phantom.values.clip(-160, 240) + 160) / 400 * 255)
    expected[2][is_text] = 0
    assert np.abs(np.moveaxis(plaintext[0], -1, 0) - expected).mean() < 0.1
    assert not plaintext[0, ..., 2][is_text].any()
    with pytest.raises(RuntimeError) as error:
        mt.Compose([load, *steps])(path)
    assert "put RedactText" in str(error.value.__cause__)


def test_disk_cache_notices_a_series_that_gains_a_slice(tmp_path, key):
    paths = write_series(tmp_path / "series", PHANTOM)
    paths[-1].rename(tmp_path / "last")
    load = ppe.LoadEncryptedd("image", key, size=32, window="lung", keep_text=True)
    dataset = PersistentDataset([{"image": tmp_path / "series"}], load, cache_dir=tmp_path / "cache")
    assert dataset[0]["image"].shape[3] == 5
    (tmp_path / "last").rename(paths[-1])
    assert dataset[0]["image"].shape[3] == 6
