"""The audit of an export of volumes."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import create_seeded_key
from encoder_helpers import write_tiny_encoder
from feature_export_helpers import export_features
from helpers import make_smooth_image, run_export
from volume_helpers import draw_phantom, draw_text_mask, write_nifti, write_series

from monai_ppe import Cipher, PPEError
from monai_ppe.audit import image_store
from monai_ppe.audit.attack_registry import ATTACKS
from monai_ppe.audit.attack_result import run_attack
from monai_ppe.audit.attacks.outline import draw_outline, measure_areas
from monai_ppe.audit.features import audit_result
from monai_ppe.audit.features.originals import OriginalReader
from monai_ppe.audit.features.sample import load_feature_sample
from monai_ppe.audit.image_store import get_sample_id
from monai_ppe.audit.run import run_audit
from monai_ppe.audit.sample import AuditSample
from monai_ppe.audit.volume_outline import compute_dice
from monai_ppe.core.manifest import Export
from monai_ppe.owner.index import open_index

ATTACKS_BY_NAME = {attack.name: attack for attack in ATTACKS}


@pytest.fixture(scope="module")
def exported(tmp_path_factory, inline_workers):
    """Four low-contrast volumes of 6 slices, each padded to 8."""
    directory = tmp_path_factory.mktemp("volumes")
    create_seeded_key(directory / "keys/owner.key")
    (directory / "source").mkdir()
    for seed in range(4):
        write_nifti(directory / f"source/{seed}.nii", draw_phantom(seed, shape=(6, 64, 64), noise=4))
    options = "--size", 64, "--window", "0,2000", "--depth", 8, "--keep-text", "--public-data"
    run_export(directory / "source", directory / "out", directory / "keys/owner.key", *options)
    return directory


def load_sample(directory, **options):
    return AuditSample(directory / "out", directory / "keys/owner.key", **options)


def test_audit_of_low_contrast_volumes_recovers_nothing_and_prints_nothing(exported, tmp_path, capfd):
    report = run_audit(exported / "out", exported / "keys/owner.key", tmp_path)
    assert capfd.readouterr() == ("", "")
    assert not report.is_recovered
    assert max(attack["nc"] or 0 for attack in report.details["attacks"]) > report.details["limits"]["mean_nc"]
    assert report.details["sampled_volumes"] == 4
    assert report.details["outline"]["dice"] > report.details["outline"]["prior_dice"]
    assert "4 volumes with slices of 64 px" in report.html_path.read_text()


def test_sample_has_true_neighbors_and_trains_on_other_volumes(exported):
    sample = load_sample(exported)
    for target_id, neighbor_ids in sample.store.neighbor_ids.items():
        volume_id, index = target_id.split()
        assert neighbor_ids[0] in (f"{volume_id} {int(index) - 1}", f"{volume_id} {int(index) + 1}")
    assert {int(slice_id.split()[1]) for slice_id in sample.ids} == set(range(1, 7))  # no padding
    assert set(map(get_sample_id, sample.unrelated_ids)).isdisjoint(map(get_sample_id, sample.target_ids))
    assert len(sample.public_images) == 12


def test_sample_reads_a_bounded_number_of_volumes_and_slices(exported, monkeypatch):
    monkeypatch.setattr(image_store, "_MAX_READ_BYTES", 1)
    monkeypatch.setattr(image_store, "_MAX_SLICES_PER_VOLUME", 2)
    sample = load_sample(exported)
    assert (len(sample.store.volume_ids), len(sample.unrelated_ids)) == (2, 2)


def test_public_directory_takes_series_and_files_in_the_export_window(exported, tmp_path):
    phantom = draw_phantom(9, shape=(3, 64, 64))
    with pytest.raises(PPEError, match="no readable volumes"):
        _ = load_sample(exported, public_directory=tmp_path).public_images
    write_series(tmp_path / "series", phantom)
    for name in ("a.nii", "b.nii"):
        write_nifti(tmp_path / name, phantom)
    public_images = load_sample(exported, public_directory=tmp_path).public_images
    assert len(public_images) == 9
    assert public_images.max() < 230  # bone at 700 HU


def test_adjacent_slices_break_a_positive_control_that_one_slice_does_not(tmp_path, key, inline_workers):
    """The slices are one image with independent noise, which averaging removes."""
    values = make_smooth_image(0).astype(float) + np.random.default_rng(0).normal(0, 2, (5, 64, 64))
    (tmp_path / "source").mkdir()
    write_nifti(tmp_path / "source/a.nii", draw_phantom()._replace(values=values.astype(np.int16)))
    options = "--size", 64, "--window", "128,256", "--block-size", 8, "--keep-text", "--public-data"
    run_export(tmp_path / "source", tmp_path / "out", key, *options)
    sample = AuditSample(tmp_path / "out", key)
    single, adjacent = (run_attack(ATTACKS_BY_NAME[name], sample) for name in ("Jigsaw, one image", "Adjacent slices"))
    assert adjacent.is_recovered
    assert adjacent.to_dict()["corrected_nc"] > single.to_dict()["corrected_nc"] + 0.2


def test_zones_locate_a_protrusion_that_slice_areas_do_not():
    rows, columns = np.indices((64, 64))
    nose = (abs(columns - 32) < 5) & (rows > 2) & (rows < 16)
    masks = (nose | (np.hypot(rows - 36, columns - 32) < 22))[None]
    unzoned, zoned = (draw_outline(measure_areas(masks, zones), 64) for zones in (1, 8))
    assert unzoned.sum() == pytest.approx(masks.sum(), rel=0.01)
    assert compute_dice(masks, zoned) > 0.97
    assert zoned[0][nose].mean() > 0.7 > unzoned[0][nose].mean()


def test_features_audit_reads_series_and_files_and_holds_out_whole_volumes(tmp_path, key, inline_workers, monkeypatch):
    monkeypatch.setattr(audit_result, "TRAINING_STEPS", 0)
    monkeypatch.setattr(audit_result, "INVERSION_STEPS", 1)
    for seed in range(10):
        directory = tmp_path / "source/train" / "ab"[seed % 2]
        directory.mkdir(parents=True, exist_ok=True)
        phantom = draw_phantom(seed, shape=(14, 16, 16), noise=30)
        if seed:
            write_nifti(directory / f"{seed}.nii", phantom)
        else:
            write_series(directory / "series", phantom)
    options = "--window", "soft-tissue", "--encoder", write_tiny_encoder(tmp_path), "--public-data"
    export_features(tmp_path / "source", tmp_path / "out", key, *options)
    (tmp_path / "source/train/b/1.nii").unlink()

    sample = load_feature_sample(Export(tmp_path / "out"), key, None, None)
    assert (len(sample.originals), sample.unavailable_count, len(sample.ciphertext)) == (126, 1, 140)
    assert abs(sample.cipher.scramble(sample.originals).astype(int) - sample.ciphertext[:126]).max() <= 1
    assert set(sample.sample_ids[sample.target_rows]).isdisjoint(sample.sample_ids[sample.training_rows])
    report = run_audit(tmp_path / "out", key, tmp_path / "audit")
    baseline_size = report.details["without_ciphertext"]["thumbnail_size"]
    assert report.details["limits"]["thumbnail_size"] == 2 * baseline_size > 8  # the phantoms are all alike
    assert "126 original slices of 9 volumes" in report.html_path.read_text()


def test_features_audit_applies_recorded_redaction_to_a_volume(tmp_path, key, inline_workers):
    phantom = draw_phantom(shape=(3, 160, 160))
    phantom.values[1][draw_text_mask((160, 160), origin=(8, 16))] = 2000
    (tmp_path / "source").mkdir()
    write_nifti(tmp_path / "source/a.nii", phantom)
    run_export(tmp_path / "source", tmp_path / "out", key, "--window", "soft-tissue", "--depth", 2)
    export = Export(tmp_path / "out")
    cipher = Cipher.from_spec(key, export.manifest.cipher)
    id_source = SimpleNamespace(compute_ids=lambda batch: cipher.encrypt(batch).ids)
    with open_index(cipher.secret, write=False) as index:
        (record,) = index.sent.list_by_export(1)
        list_slices = partial(index.slices.list_slices, 1)
        assert any(slice_record.boxes for slice_record in list_slices(record.id, record.source_uri))
        originals, failures = OriginalReader(export.manifest, id_source, list_slices).read_originals([(record, [0])], 1)
    assert (list(originals), failures) == (export.ids, [])
