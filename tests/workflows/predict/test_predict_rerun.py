"""A rerun of `predict` reuses what is still valid, and gives the rows of a fresh run."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from conftest import create_seeded_key
from helpers import make_noise_image, read_csv, read_directory, run_cli, save_image, write_dicom
from hypothesis import given
from hypothesis import strategies as st
from mock_pacs import MockPacs, Response
from volume_helpers import draw_phantom, write_series

from monai_ppe import Cipher, PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.sources.dicomweb_errors import PacsError
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.checkpoint import save_model
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.workflows.predict import cache, explain
from monai_ppe.workflows.predict.inference import InferenceEngine
from monai_ppe.workflows.predict.pipeline import PredictOptions, predict_images
from monai_ppe.workflows.predict.worker import FileReader

pytestmark = pytest.mark.usefixtures("inline_workers")

_fresh_numbers = count()


def save_random_model(path, key, seed=0, width=2, **cipher_fields):
    cipher = replace(Cipher(key).describe(1, 32, PREPROCESSING_VERSION), **cipher_fields)
    spec = DataSpec(cipher, ["normal", "lesion"], ["a", "b"], named_classes=True, text_blanked=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        save_model(path, Classifier("zonenet2", spec, width=width).eval())
    return path


def write_image(source, index, seed=None, **tags):
    uids = {"StudyInstanceUID": f"1.2.{index}", "SeriesInstanceUID": f"1.3.{index}", "SOPInstanceUID": f"1.4.{index}"}
    tags = {"PatientID": f"P{index}", "KVP": 60 + index % 2, **uids, **tags}
    return write_dicom(source / str(index), make_noise_image(index if seed is None else seed), **tags)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    save_random_model(directory / "model.pt", create_seeded_key(directory / "k"))
    return directory


@pytest.fixture
def options(model_directory, tmp_path):
    """The options for a source of three studies."""
    for index in range(3):
        write_image(tmp_path / "source", index)
    return PredictOptions(
        source=tmp_path / "source",
        model=model_directory / "model.pt",
        key_file=model_directory / "k",
        output_path=tmp_path / "out/a.csv",
    )


def check_rerun(options, classified_count, reused_count):
    result = predict_images(options)
    assert (result.classified_count, result.reused_count) == (classified_count, reused_count)
    fresh_path = options.output_path.parent.with_name(f"fresh{next(_fresh_numbers)}.csv")
    predict_images(replace(options, output_path=fresh_path, dicom=None, explain=None))
    assert options.output_path.read_bytes() == fresh_path.read_bytes()
    return result


def test_rerun_classifies_only_new_and_changed_files(options):
    predict_images(options)
    write_image(options.source, 3)
    status = (options.source / "0").stat()
    write_image(options.source, 0, seed=9)
    os.utime(options.source / "0", ns=(status.st_atime_ns, status.st_mtime_ns))
    check_rerun(options, 2, 2)

    (options.source / "1").rename(options.source / "renamed")
    (options.source / "2").unlink()
    assert check_rerun(options, 1, 2).row_count == 3
    assert (options.output_path.parent / ".a.csv.cache").read_bytes().count(b"\n") == 1 + 2 * 3


def test_partial_and_full_batches_give_the_same_table(options, key, tmp_path):
    model = save_random_model(tmp_path / "zones.pt", key, width=8, zones=2)
    options = replace(options, model=model, key_file=key)
    for index in range(3, 40):
        write_image(options.source, index)
    predict_images(replace(options, where=("KVP=60",)))
    check_rerun(options, 20, 20)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_unchanged_rerun_loads_no_network_and_adds_no_file(options, monkeypatch, name):
    options = replace(options, output_path=options.source / name)
    save_image(options.source / "constant.png", np.zeros((32, 32), np.uint8))
    first = predict_images(options)
    assert (first.excluded_count, first.skipped_count) == (1, 0)
    monkeypatch.delattr(InferenceEngine, "__init__")
    monkeypatch.delattr(FileReader, "__call__")
    names = set(os.listdir(options.source))
    second = predict_images(options)
    assert (second.rows, second.problems, second.reused_count) == (first.rows, first.problems, 3)
    assert set(os.listdir(options.source)) == names
    assert (options.source / f".{name}.cache").stat().st_mode & 0o777 == 0o600


def test_selection_and_aggregation_options_reuse_predictions(options):
    predict_images(options)
    assert check_rerun(replace(options, where=("KVP=60",)), 0, 2).skipped_count == 1
    check_rerun(replace(options, by="patient", aggregate="max"), 0, 3)


def test_other_slice_is_classified(options):
    write_dicom(options.source / "0", np.stack([make_noise_image(seed) for seed in range(3)]), NumberOfFrames=3)
    assert predict_images(options).failed_count == 1
    predict_images(replace(options, slices="0"))
    check_rerun(replace(options, slices="middle"), 1, 2)


@pytest.mark.parametrize("change", ["model", "key", "software", "deleted cache"])
def test_cache_is_invalidated(options, key, tmp_path, monkeypatch, change):
    options = replace(options, model=shutil.copyfile(options.model, tmp_path / "model.pt"))
    predict_images(options)
    if change == "model":
        save_random_model(options.model, key, seed=1)
    elif change == "key":
        options = replace(options, key_file=key)
    elif change == "software":
        monkeypatch.setattr(cache, "compute_software_digest", lambda: "another release")
    else:
        (tmp_path / "out/.a.csv.cache").unlink()
    check_rerun(options, 3, 0)


def test_model_that_is_replaced_during_a_run_is_rejected(options, key, tmp_path, monkeypatch):
    options = replace(options, model=shutil.copyfile(options.model, tmp_path / "model.pt"))
    predict_images(options)
    write_image(options.source, 3)

    def read_and_retrain(reader, file, read=FileReader.__call__):
        save_random_model(options.model, key, seed=1)
        return read(reader, file)

    monkeypatch.setattr(FileReader, "__call__", read_and_retrain)
    with pytest.raises(PPEError, match="changed during this run"):
        predict_images(options)


@given(st.integers(0, 400), st.integers(0, 40), st.binary(max_size=8))
def test_damaged_cache_entry_is_a_miss(model_directory, tmp_path, start, length, replacement):
    path, secret = tmp_path / "cache", Secret.load(model_directory / "k")
    path.unlink(missing_ok=True)
    keys = [cache.CacheKey(cache.EntryKind.HEADER, (), str(index)) for index in range(4)]
    original = cache.PredictCache(path, secret)
    for key in keys:
        original.save_entry(key, key.source_uri)
    content = path.read_bytes()
    path.write_bytes(content[:start] + replacement + content[start + length :])
    damaged = cache.PredictCache(path, secret)
    values = [damaged.load_entry(key) for key in keys]
    assert all(value in (None, key.source_uri) for key, value in zip(keys, values)) and values.count(None) <= 2


def test_interrupted_run_resumes(options, monkeypatch):
    def save_and_interrupt(self, key, value, save=cache.PredictCache.save_entry):
        save(self, key, value)
        if key.kind is cache.EntryKind.PREDICTIONS and key.source_uri.endswith("1"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache.PredictCache, "save_entry", save_and_interrupt)
        predict_images(options)
    assert not options.output_path.exists()
    check_rerun(options, 1, 2)


def test_second_run_waits_for_the_first(options, monkeypatch):
    is_waiting = threading.Event()
    monkeypatch.setattr(cache.logger, "info", lambda *_: is_waiting.set())
    with ThreadPoolExecutor() as executor:
        with cache.open_cache(options.output_path, Secret.load(options.key_file)):
            futures = [executor.submit(predict_images, options) for _ in range(2)]
            assert is_waiting.wait(30)
        assert sorted(future.result().classified_count for future in futures) == [0, 3]


def test_missing_explanations_and_reports_are_written_once(options, tmp_path, monkeypatch):
    monkeypatch.setattr(explain, "_PATCHES_PER_AXIS", 2)
    predict_images(options)
    options = replace(options, dicom=tmp_path / "reports")
    first = predict_images(options)
    assert (first.reused_count, first.reports.new_count) == (3, 3)
    options = replace(options, explain=tmp_path / "why")
    paths = predict_images(options).explanation_paths
    explanations = read_directory(options.explain)
    assert len(explanations) == 3

    paths[0].unlink()
    min(options.dicom.iterdir()).unlink()
    last = check_rerun(options, 1, 2)
    assert (last.reports.new_count, last.reports.unchanged_count, len(os.listdir(options.dicom))) == (1, 2, 3)
    assert last.explanation_paths == paths and read_directory(options.explain) == explanations


def test_volume_is_classified_again_for_a_new_slice_or_window(options, key, tmp_path):
    paths = write_series(tmp_path / "series", draw_phantom(shape=(4, 32, 32)))
    last_slice = paths[-1].rename(tmp_path / "last")
    model = save_random_model(tmp_path / "volumes.pt", key, depth="all")
    options = replace(options, source=tmp_path / "series", model=model, windows=("lung",))
    predict_images(options)
    last_slice.rename(paths[-1])
    check_rerun(options, 1, 0)
    assert predict_images(options).reused_count == 1
    options = replace(options, windows=("bone",))
    check_rerun(options, 1, 0)
    options = replace(options, dicom=tmp_path / "reports")  # which needs the slices' weights
    assert predict_images(options).classified_count == 1
    assert predict_images(options).reports.unchanged_count == 1


def test_pacs_rerun_downloads_only_the_instance_that_failed(options):
    with MockPacs() as pacs:
        empty_options = replace(options, source=pacs.url, allow_empty=True, where=("KVP=60,61",))
        assert predict_images(empty_options).row_count == 0
        with pytest.raises(PPEError, match="finds no study"):
            predict_images(replace(empty_options, allow_empty=False))
        for path in options.source.iterdir():
            pacs.add(path.read_bytes())
        pacs.intercept = lambda request: (
            Response(404) if request.kind == "retrieve" and "1.4.1" in request.uids else None
        )
        assert predict_images(empty_options).failed_count == 1

        pacs.intercept = lambda request: None
        counts = [pacs.count_requests(kind) for kind in ("metadata", "retrieve")]
        result = predict_images(empty_options)
        assert (result.classified_count, result.reused_count, result.failed_count) == (1, 2, 0)
        assert [pacs.count_requests(kind) for kind in ("metadata", "retrieve")] == [counts[0], counts[1] + 1]

        pacs.intercept = lambda request: Response(404)
        with pytest.raises(PacsError):
            predict_images(empty_options)
    assert len(read_csv(options.output_path)) == 3


def test_empty_run_keeps_the_earlier_table_and_the_cache(options, tmp_path):
    predict_images(options)
    earlier_table = options.output_path.read_bytes()
    (tmp_path / "empty").mkdir()
    empty_options = replace(options, source=tmp_path / "empty")
    with pytest.raises(PPEError, match="there are no images"):
        predict_images(empty_options)
    assert options.output_path.read_bytes() == earlier_table

    arguments = ("--model", options.model, "--key-file", options.key_file, "--out", options.output_path)
    output = run_cli("predict", tmp_path / "empty", *arguments, "--allow-empty", "--by", "image")
    (earlier_copy,) = options.output_path.parent.glob("a-*.csv")
    assert earlier_copy.read_bytes() == earlier_table and str(earlier_copy) in output
    assert options.output_path.read_bytes() == earlier_table.splitlines(keepends=True)[0]
    assert predict_images(replace(options, where=("KVP=1",), by="study", allow_empty=True)).skipped_count == 3
    assert predict_images(options).reused_count == 3


def test_allow_empty_still_rejects_a_missing_source_and_only_failures(options, tmp_path):
    save_image(tmp_path / "broken/a.png", make_noise_image(0))
    os.truncate(tmp_path / "broken/a.png", 60)
    for name, message in (("missing", "does not exist"), ("broken", "a.png failed")):
        with pytest.raises(PPEError, match=message):
            predict_images(replace(options, source=tmp_path / name, allow_empty=True))
    assert not read_directory(options.output_path.parent)
