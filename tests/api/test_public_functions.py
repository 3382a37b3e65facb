import json
import logging
import subprocess
import sys
from unittest import mock

import pandas as pd
import pytest
from helpers import read_csv, read_directory, run_export, write_class_directories
from PIL import Image

from monai_ppe import PPEError, audit_export, decrypt_export, export_dataset, link_predictions

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"a": 6, "b": 6})


def test_function_writes_the_same_export_as_the_command(tmp_path, source, key):
    result = export_dataset(str(source), str(tmp_path / "python"), key_file=str(key), size=32, classes=["b", "a"])
    run_export(source, tmp_path / "command", key, "--classes", "b,a")
    assert read_directory(tmp_path / "python") == read_directory(tmp_path / "command")
    assert (result.new_count, result.unchanged_count, result.classes) == (12, 0, ["b", "a"])


def test_export_link_audit_and_decrypt_return_results_and_print_nothing(tmp_path, source, key, monkeypatch, capfd):
    monkeypatch.setenv("MONAI_PPE_KEY_FILE", str(key))
    (source / "a/truncated.png").write_bytes((source / "a/a0.png").read_bytes()[:200])
    paths = sorted(source.glob("*/*.png"))
    labels = pd.DataFrame({"file": [path.name for path in paths], "label": [path.parent.name for path in paths]})
    export = tmp_path / "export"
    assert export_dataset(source, export, labels=labels, size=32).failed_count == 1

    ids = [path.stem for path in (export / "images").iterdir()]
    pd.DataFrame({"id": ids, "prediction": 0}).to_csv(tmp_path / "predictions.csv", index=False)
    linked = link_predictions(tmp_path / "predictions.csv", tmp_path / "linked.csv")
    assert [row["file"] for row in linked.rows] == [row["file"] for row in read_csv(tmp_path / "linked.csv")]
    assert linked.linked_count == decrypt_export(export, tmp_path / "plaintext").sample_count == 12
    assert not audit_export(export, tmp_path / "audit").is_recovered
    assert capfd.readouterr() == ("", "")

    fields = linked.to_dict()
    assert json.loads(json.dumps(fields)) == fields and "rows" not in fields
    assert (fields["output_path"], fields["linked_count"]) == (str(tmp_path / "linked.csv"), 12)


def test_names_may_be_numbers_or_come_from_a_data_frame(tmp_path, source, key):
    names = sorted(path.name for path in source.glob("*/*.png"))
    labels = pd.DataFrame(zip(names, [1, 0] * 6, [0, 1, 1] * 4))
    arguments = {"key_file": key, "labels": labels, "file_column": 0, "dry_run": True}
    result = export_dataset(source, tmp_path / "export", label_column=1, classes=labels[1].unique(), **arguments)
    assert result.classes == ["1", "0"]
    assert export_dataset(source, tmp_path / "export", label_column=labels.columns[1:], **arguments).classes == [
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"scheme": "etc"}, "add `public_data=True` if the images are public"),
        ({"drop_source": "old"}, "`drop_source` old removes images, so it needs `prune=True` too"),
        ({"scheme": "etc", "public_data": "False"}, "add `public_data=True`"),
        ({"public_data": "maybe"}, "`public_data` is 'maybe', and must be bool"),
        ({"size": 1.5}, "`size` is 1.5, and must be int"),
        ({"classes": {"a": 1}}, "`classes` is of type dict"),
        ({"folders": "class"}, "`folders` is 'class', and must be .*'classes', 'patients'"),
        ({"label_columns": "x"}, "no argument `label_columns`; did you mean `label_column`"),
        ({"key_file": None}, "pass `key_file` or set MONAI_PPE_KEY_FILE"),
        ({"key_file": "missing.key"}, "run `generate_key`"),
        ({"output_directory": ""}, "`output_directory` is empty"),
        ({"output_directory": "s3://bucket/export"}, "is a URL"),
    ],
)
def test_error_names_the_argument(tmp_path, source, key, arguments, expected):
    with pytest.raises(PPEError, match=expected):
        export_dataset(source, **{"output_directory": tmp_path / "export", "key_file": key} | arguments)
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize("read_key", [lambda key: key.read_text(), lambda key: key.read_bytes()])
def test_error_does_not_quote_a_key_given_in_place_of_its_path(tmp_path, source, key, read_key):
    with pytest.raises(PPEError) as error:
        export_dataset(source, tmp_path / "export", key_file=read_key(key))
    assert key.read_text().split('"secret": "')[1][:16] not in str(error.value)


def test_system_error_is_a_ppe_error_with_its_cause(tmp_path, source, key):
    disk_error = OSError(28, "No space left on device", "export")
    with (
        mock.patch("monai_ppe.owner.export.pipeline.publish_export", side_effect=disk_error),
        pytest.raises(PPEError, match="No space left on device: export.*run the function again") as error,
    ):
        export_dataset(source, tmp_path / "export", key_file=key, size=32)
    assert error.value.__cause__ is disk_error


def test_result_and_log_name_arguments_and_keep_class_names(tmp_path, source, key, caplog):
    (source / "a").rename(source / "--prune")
    export_dataset(source, tmp_path / "export", key_file=key, size=32)
    (source / "b/b0.png").unlink()
    with caplog.at_level(logging.INFO, "monai_ppe"):
        result = export_dataset(source, tmp_path / "export", key_file=key, size=32)
    assert "--prune" in result.classes
    assert "add `prune=True`" in " ".join(cause.line for cause in result.causes)
    assert "add `prune=True`" in caplog.text and "0 new" in caplog.text


def test_script_without_main_guard_exports_once_and_prints_nothing(tmp_path, source, key):
    Image.open(source / "a/a0.png").save(source / "a/corrupt.tif", compression="tiff_lzw")
    with (source / "a/corrupt.tif").open("r+b") as file:  # libtiff prints its error
        file.seek(100)
        file.write(b"\xff" * 40)
    script = """
import sys
from monai_ppe import export_dataset
result = export_dataset("source", "export", key_file=sys.argv[1], size=32)
print(result.new_count, result.failed_count, "torch" in sys.modules)
"""
    (tmp_path / "script.py").write_text(script)
    process = subprocess.run([sys.executable, "script.py", key], cwd=tmp_path, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("12 1 False\n", "")
