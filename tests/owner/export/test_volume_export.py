"""`export`, `decrypt` and `link` with one volume as one sample."""

import json
import shutil

import numpy as np
import pydicom
import pytest
from helpers import make_noise_image, read_file_report, run_cli, run_export, write_dicom
from mock_pacs import MockPacs
from volume_helpers import (
    draw_phantom,
    draw_text_mask,
    prepare_files,
    read_real_values,
    update_tags,
    write_enhanced_file,
    write_nifti,
    write_series,
)

from monai_ppe import Cipher
from monai_ppe.core.manifest import Export, get_image_path
from monai_ppe.owner.export.decrypt import Decryptor

pytestmark = pytest.mark.usefixtures("inline_workers")

OWN_WINDOW = {"WindowCenter": 40, "WindowWidth": 400}


def draw_small_phantom(seed=0, slice_count=5):
    return draw_phantom(seed, shape=(slice_count, 32, 32))


def write_small_series(directory, seed=0, **tags):
    return write_series(directory, draw_small_phantom(seed), **OWN_WINDOW | tags)


@pytest.fixture
def export(tmp_path, key):
    """Export `tmp_path/source`, without the text search unless `redact` is set."""

    def run(*options, name="out", source="source", redact=False, status=0):
        text_options = () if redact else ("--keep-text",)
        return run_export(tmp_path / source, tmp_path / name, key, *text_options, *options, status=status)

    return run


def decrypt_volumes(directory, key):
    export = Export(directory)
    return list(map(Decryptor(export, key), export.ids))


def read_labels_by_directory(key, directory):
    return {name.split("/")[0]: row["label"] for name, row in read_file_report(key, directory).items()}


@pytest.mark.parametrize("scheme", ["tiles", "etc-gray"])
def test_cipher_round_trips_volumes_under_one_id_each(key, scheme):
    volumes = make_noise_image(0, (2, 1, 32, 32, 1)).repeat(3, axis=4)
    cipher = Cipher(key, scheme)
    pixels, ids = cipher.encrypt(volumes)

    assert pixels.shape == volumes.shape and len(set(ids)) == 2
    assert np.array_equal(cipher.decrypt(pixels, ids), volumes)
    assert np.array_equal(pixels[..., 0], pixels[..., 1]) == (scheme != "tiles")
    assert cipher.encrypt(volumes[..., :1]).ids != cipher.encrypt(volumes[..., 0]).ids


def test_every_format_gives_the_same_sample_and_decrypts_to_nifti(tmp_path, key, export):
    phantom = draw_small_phantom()
    paths = write_series(tmp_path / "source/series", phantom)
    write_enhanced_file(tmp_path / "source/enhanced", phantom, frame_order=[3, 1, 0, 4, 2])
    write_nifti(tmp_path / "source/volume.nii.gz", phantom.reorder_axes((0, 2, 1), (-1, 1, -1)))

    output = export("--window", "soft-tissue", "--folders", "none")
    assert "holds 1 volumes" in output and "Files: 7 exported" in output
    (image_id,) = Export(tmp_path / "out").ids
    assert {row["id"] for row in read_file_report(key, tmp_path / "out").values()} == {image_id}
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert (manifest["depth"], manifest["windows"]) == ("all", "40,400")
    for _ in range(2):
        run_cli("decrypt", tmp_path / "out", tmp_path / "plain", "--key-file", key)
    expected = prepare_files(paths, "soft-tissue").pixels[:, 0]
    assert np.array_equal(read_real_values([tmp_path / f"plain/{image_id}.nii.gz"]), expected)


def test_windows_become_channels_and_like_reuses_them(tmp_path, key, export):
    paths = write_small_series(tmp_path / "source/a")
    export("--window", "-600,1500", "--window", "bone", "--depth", 8)
    export("--like", tmp_path / "out", name="second")

    (volume,) = decrypt_volumes(tmp_path / "second", key)
    assert np.array_equal(volume, prepare_files(paths, "lung", "bone", depth=8).get_plaintext(3))
    assert "was made with depth 8, not all" in export("--window", "lung", "--window", "bone", status=1)
    assert "was made with volumes, not 2-D images" in export("--slice", "all", status=1)
    run_cli("ledger", "--key-file", key, "--out", tmp_path / "ledger.html")
    assert "-600,1500 400,1800" in (tmp_path / "ledger.html").read_text()

    manifest_path = tmp_path / "out/manifest.json"
    manifest_path.write_text(manifest_path.read_text().replace("400,1800", "40,2"))
    assert "asks for --window -600,1500 --window 40,2" in export("--like", tmp_path / "out", name="third", status=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "add --window CENTER,WIDTH"),
        (["--depth", 0], "--depth is 0"),
        (["--depth", 4, "--slice", "all"], "omit --slice"),
        (["--window", "lung", "--window", "bone", "--channels", 1], "2 windows need 3"),
    ],
)
def test_invalid_volume_options_write_nothing(tmp_path, export, options, message):
    write_nifti(tmp_path / "source/ct.nii", draw_small_phantom())
    assert message in export(*options, status=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("column", ["file", "directory", "SeriesInstanceUID", "StudyInstanceUID", "PatientID"])
def test_table_labels_a_series_by_any_key(tmp_path, key, export, column):
    lines = [f"{'file' if column == 'directory' else column},label"]
    for seed, name in enumerate(["ill", "well"]):
        paths = write_small_series(tmp_path / f"source/{name}-case/ct", seed, PatientID=f"P{seed}")
        cells = {"file": [f"{name}-case/ct/{path.name}" for path in paths[1:]], "directory": [f"{name}-case"]}
        lines += [f"{cell},{name}" for cell in cells.get(column) or [pydicom.dcmread(paths[0]).get(column)]]
    (tmp_path / "labels.csv").write_text("\n".join(lines))

    assert "would hold 2 volumes" in export("--labels", tmp_path / "labels.csv", "--dry-run")
    export("--labels", tmp_path / "labels.csv")
    assert read_labels_by_directory(key, tmp_path / "out") == {"ill-case": "ill", "well-case": "well"}
    if column == "directory":
        assert "would hold 10 images" in export(
            "--labels", tmp_path / "labels.csv", "--slice", "all", "--dry-run", name="2d"
        )


def test_series_with_conflicting_labels_is_excluded_whole(tmp_path, key, export):
    write_small_series(tmp_path / "source/ill/a", 0)
    write_small_series(tmp_path / "source/well/b", 1)
    write_small_series(tmp_path / "source/well/c", 2)[2].rename(tmp_path / "source/ill/moved")

    output = export("--classes", "ill,well")
    assert "holds 2 volumes" in output and "held back: 5 files" in output and "labels disagree" in output


def test_localizers_dose_reports_and_screenshots_are_counted(tmp_path, export):
    study_uid = pydicom.dcmread(write_small_series(tmp_path / "source/a")[0]).StudyInstanceUID
    write_series(tmp_path / "source/scout", draw_small_phantom(1, 2), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path / "source/dose", make_noise_image(0), Modality="CT", SeriesDescription="Dose Report")
    write_dicom(tmp_path / "source/screenshot", make_noise_image(1), Modality="CT", StudyInstanceUID=study_uid)

    output = export("--folders", "none")
    assert "Files: 5 exported, 4 skipped" in output
    assert all(cause in output for cause in ("a localizer", "a dose report", "each sample is a volume"))
    assert "holds 2 images" in export("--where", "ImageType=LOCALIZER", name="scouts")


def test_source_of_volumes_and_images_needs_a_choice(tmp_path, export):
    write_small_series(tmp_path / "source/a")
    write_dicom(tmp_path / "source/xray", make_noise_image(0), Modality="DX")

    assert "an export holds one kind" in export("--folders", "none", status=1)
    assert "holds 1 volumes" in export("--depth", "all", "--folders", "none")
    assert "holds 2 images" in export("--slice", "middle", "--folders", "none", name="middle")


def test_export_of_images_rejects_a_series_unless_it_holds_slices(tmp_path, export):
    write_series(tmp_path / "source/single", draw_small_phantom(0, 1), **OWN_WINDOW)
    assert "holds 1 images" in export("--folders", "none")
    write_small_series(tmp_path / "source/a", 1)
    assert "failed: 5 files" in export(status=3)
    assert "holds 6 images" in export("--slice", "all")
    write_small_series(tmp_path / "source/b", 2)
    assert "holds 11 images" in export()


def test_series_that_gains_slices_replaces_its_sample(tmp_path, key, export):
    paths = write_series(tmp_path / "archive/a", draw_small_phantom(slice_count=6), **OWN_WINDOW)

    def export_with(*indices, status=0):
        (tmp_path / "source").mkdir(exist_ok=True)
        for index in indices:
            shutil.copy(paths[index], tmp_path / "source")
        output = export(status=status)
        return output, [volume.shape[3] for volume in decrypt_volumes(tmp_path / "out", key)]

    assert export_with(2, 3, 4)[1] == [3]
    output, depths = export_with(0, status=3)
    assert "missing slices" in output and depths == [3]
    assert export_with(1, 5)[1] == [6]


def test_rerun_repairs_and_prunes_volumes_and_reads_no_intact_one(tmp_path, key, export, monkeypatch):
    for seed in range(2):
        write_small_series(tmp_path / f"source/{seed}", seed)
    export("--folders", "none")
    path = get_image_path(tmp_path / "out", Export(tmp_path / "out").ids[0])
    content = path.read_bytes()
    path.write_bytes(content[:100])
    assert "encrypted again: 1" in export() and path.read_bytes() == content

    monkeypatch.setattr("monai_ppe.owner.export.volume_reader.read_volume", None)
    shutil.rmtree(tmp_path / "source/0")
    assert "holds 2 volumes" in export()
    assert "holds 1 volumes" in export("--prune")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["--window", "lung"], ["--window", "brain", "--depth", 2]),
        (["--window", "lung"], ["--slice", "middle"]),
        (["--slice", "middle"], ["--window", "lung"]),
    ],
)
def test_copy_in_another_form_keeps_its_split(tmp_path, key, export, first, second):
    """The copies share no path, UID or patient id with the originals."""
    for seed in range(2):
        phantom = draw_phantom(seed, shape=(3, 48, 48))
        write_series(tmp_path / f"source/test/class{seed}/original{seed}", phantom, **OWN_WINDOW)
        write_series(tmp_path / f"copy/class{seed}/copy{seed}", phantom, **OWN_WINDOW)
    options = ("--size", 48, "--folders", "classes")
    export(*options, *first)
    assert "0 training, 0 validation, 2 test" in export(*options, *second, source="copy", name="c")


@pytest.mark.parametrize("options", [[], ["--window", "lung"]], ids=str)
def test_private_volume_with_zones_is_rejected(tmp_path, export, options):
    write_series(tmp_path / "source", draw_phantom(shape=(3, 48, 48)), **OWN_WINDOW)
    assert "may outline a face" in export("--size", 48, "--zones", 2, *options, status=1)


def test_shifted_copy_of_a_volume_is_excluded(tmp_path, export):
    phantom = draw_small_phantom()
    write_nifti(tmp_path / "source/a.nii", phantom)
    write_nifti(tmp_path / "source/b.nii", phantom._replace(values=np.roll(phantom.values[1:], 1, axis=2)))
    assert "b.nii: the image is a shifted or cropped copy of a.nii" in export("--window", "soft-tissue")


@pytest.mark.parametrize("options", [["--depth", "all"], ["--slice", "middle"]], ids=str)
def test_enlarged_masks_are_not_shifted_copies(tmp_path, export, monkeypatch, options):
    monkeypatch.setattr("monai_ppe.owner.export.scheme_steps.run_self_check", lambda *_: None)
    for radius in (14, 17, 20):
        mask = np.hypot(*np.mgrid[-30:34, -27:37]) < np.array([radius, radius + 1])[:, None, None]
        write_nifti(tmp_path / f"source/{radius}.nii", draw_small_phantom()._replace(values=np.uint8(255) * mask))
    assert "Files: 3 exported" in export("--size", 224, *options)


def write_series_with_text(directory, text_slices):
    phantom = draw_phantom(shape=(5, 160, 160))
    for index in text_slices:
        phantom.values[index][draw_text_mask((160, 160), (8, 16))] = 2000
    return write_series(directory, phantom, **OWN_WINDOW)


def test_slice_that_was_sent_with_text_is_withheld_in_another_window(tmp_path, key, export):
    write_series_with_text(tmp_path / "source/a", [1])
    export("--window", "lung")
    assert "Those slices are black" in export("--window", "bone", name="second", redact=True)

    (volume,) = decrypt_volumes(tmp_path / "second", key)
    assert volume.any(axis=(0, 1, 2)).tolist() == [True, False, True, True, True]
    assert "already sent with text" in export("--slice", 1, name="third", redact=True, status=1)


@pytest.mark.parametrize("first", [["--window", "lung"], ["--slice", "all"]])
def test_earlier_redaction_is_never_undone(tmp_path, key, export, first):
    write_series_with_text(tmp_path / "source/a", range(5))
    export(*first, redact=True)
    assert "already sent with its text redacted" in export("--window", "bone", name="second", status=1)

    export("--window", "-1000,100", name="third", redact=True)  # in which only the redaction is black
    (volume,) = decrypt_volumes(tmp_path / "third", key)
    is_redacted = volume[..., 0] == 0
    assert 0 < is_redacted.mean() < 0.2
    assert not decrypt_volumes(tmp_path / "out", key)[0][is_redacted].any()


@pytest.mark.parametrize("directory_name", ["a", "renamed"])
def test_locally_edited_volume_leaves_the_export(tmp_path, key, export, directory_name):
    paths = write_small_series(tmp_path / "source/a")
    write_small_series(tmp_path / "source/b", 1)
    export("--folders", "none")
    pixels = pydicom.dcmread(paths[3]).pixel_array
    pixels[8:10, 12:16] = 0
    update_tags(paths[3], PixelData=pixels.tobytes())
    (tmp_path / "source/a").rename(tmp_path / "source" / directory_name)

    output = export()
    assert "edited after it was exported" in output and "holds 1 volumes" in output


def test_link_report_references_every_slice(tmp_path, key, export):
    uids_by_class = {}
    for seed, name in enumerate(["lesion", "normal"]):
        paths = write_small_series(tmp_path / f"source/{name}/case{seed}", seed)
        uids_by_class[name] = {pydicom.dcmread(path).SOPInstanceUID for path in paths}
    export("--classes", "normal,lesion")
    image_id = read_file_report(key, tmp_path / "out")["lesion/case0/IM0003"]["id"]
    (tmp_path / "p.csv").write_text(f"id,probability_normal,probability_lesion\n{image_id},0.1,0.9\n")
    run_cli("link", tmp_path / "p.csv", "--key-file", key, "--out", tmp_path / "r.csv", "--dicom", tmp_path / "reports")

    (report,) = map(pydicom.dcmread, (tmp_path / "reports").rglob("*.dcm"))
    references = {element.value for element in report.iterall() if element.keyword == "ReferencedSOPInstanceUID"}
    assert references == uids_by_class["lesion"]


def test_pacs_gives_the_sample_of_the_directory(tmp_path, key, export):
    paths = write_small_series(tmp_path / "source")
    export()
    with MockPacs() as pacs:
        for path in paths:
            pacs.add(path.read_bytes())
        assert "Files: 5 exported" in run_export(pacs.url, tmp_path / "from-pacs", key, "--keep-text")
    assert Export(tmp_path / "from-pacs").ids == Export(tmp_path / "out").ids
