"""Two exports of one image never differ in only a part of it, since the difference would isolate that part."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import STORED, make_smooth_image, read_file_report, run_cli, run_export, save_image
from PIL import Image, ImageDraw, ImageFont

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")


def draw_name(pixels):
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text((8, 8), "ZYGOTE^PHANTOM", 255, ImageFont.load_default(14))
    return np.asarray(image)


@pytest.fixture
def source(tmp_path):
    save_image(tmp_path / "source/named.png", draw_name(make_smooth_image(0, 160)[0] // 2))
    save_image(tmp_path / "source/other.png", make_smooth_image(1, 160)[0] // 2)
    return tmp_path / "source"


@pytest.fixture
def export_source(source, key, tmp_path):
    def run(name, *options):
        output = run_export(source, tmp_path / name, key, "--size", 160, *options)
        return output, {file: row["id"] for file, row in read_file_report(key, tmp_path / name).items() if row["split"]}

    return run


@pytest.mark.parametrize("size", [160, 128])
def test_image_of_preprocessing_2_keeps_its_ciphertext_unless_text_was_missed(tmp_path, size):
    stored = shutil.copytree(STORED / "v3/redaction", tmp_path / "stored")
    key = Path(shutil.copy(STORED / "v1/public-test-secret.json", stored))
    with closing(sqlite3.connect(f"{key}.index")) as index:
        earlier_ids = dict(index.execute("SELECT relative, id FROM sent"))
    for _ in range(2):
        output = run_export(stored / "source", tmp_path / "out", key, "--size", size)
        assert "held back: slanted.png: The image was already sent with text" in output
        ids = Export(tmp_path / "out").ids
        assert len(ids) == 2
        assert (ids == sorted([earlier_ids["horizontal.png"], earlier_ids["no_text.png"]])) == (size == 160)


@pytest.mark.parametrize("options", [(["--keep-text"], []), ([], ["--keep-text"])], ids=str)
def test_image_is_never_sent_both_with_and_without_its_text(export_source, options):
    export_source("first", *options[0])
    output, ids = export_source("second", *options[1])
    assert "would isolate that text's tiles" in output
    assert list(ids) == ["other.png"]


def test_local_edit_excludes_both_versions(source, export_source, tmp_path):
    _, earlier_ids = export_source("out", "--keep-text")
    save_image(source / "named.png", make_smooth_image(0, 160)[0] // 2)
    output, _ = export_source("out", "--keep-text")
    assert "held back: named.png: part of the image was edited" in output
    assert Export(tmp_path / "out").ids == [earlier_ids["other.png"]]


def test_redact_text_overrides_public_data_and_conflicts_with_keep_text(source, export_source, key, tmp_path):
    options = ("--public-data", "--scheme", "plain", "--size", 160)
    _, ids = export_source("out", *options, "--redact-text")
    export = Export(tmp_path / "out")
    assert export.manifest.text_blanked and export.read(ids["named.png"])[0, 10:22, 10:120].max() == 0
    run_cli("ledger", "--key-file", key, "--out", tmp_path / "ledger.html")
    assert "<td>Redacted</td>" in (tmp_path / "ledger.html").read_text()
    assert "made with --redact-text" in run_export(source, tmp_path / "out", key, *options, status=1)
    assert "contradict" in run_export(source, tmp_path / "new", key, "--redact-text", "--keep-text", status=1)
