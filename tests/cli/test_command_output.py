import io
import json
import logging
import re
from dataclasses import fields
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import write_class_directories

import monai_ppe
from monai_ppe.cli import main
from monai_ppe.core.job_result import convert_to_json
from monai_ppe.core.progress import track_progress

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, key, monkeypatch):
    write_class_directories(tmp_path / "source", {"a": 6, "b": 6})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MONAI_PPE_KEY_FILE", str(key))


def invoke(command_line):
    return CliRunner().invoke(main, command_line)


def invoke_json(command_line):
    result = invoke(f"{command_line} --json")
    document = json.loads(result.stdout)
    assert document["exit_status"] == result.exit_code and document["format_version"] == 1
    assert (document["result"] is None) != (document["error"] is None)
    return document


def test_json_has_the_fields_of_each_result_and_no_row(tmp_path):
    (tmp_path / "source/a/empty.png").touch()
    document = invoke_json("export source export --size 32")
    assert (document["command"], document["status"], document["exit_status"]) == ("export", "partial", 3)
    assert list(document["result"]) == [field.name for field in fields(monai_ppe.ExportResult)]
    assert document["result"]["new_count"] == 12 and document["result"]["causes"][0]["example_path"] == "a/empty.png"

    rows = "".join(f"{path.stem},0\n" for path in (tmp_path / "export/images").iterdir())
    (tmp_path / "predictions.csv").write_text(f"id,prediction\n{rows}")
    linked = invoke_json("link predictions.csv --out linked.csv")["result"]
    assert linked["row_count"] == 12 and "a0.png" not in json.dumps(linked)
    assert invoke_json("decrypt export plain")["result"] == {"output_directory": "plain", "sample_count": 12}
    assert invoke_json("ledger --out ledger.html")["result"] == {"output_path": "ledger.html"}
    assert invoke_json("accept-index")["result"]["is_changed"] is False
    assert invoke_json("bundle tilenet_classification copy")["result"]["config_file"] == "copy/configs/train.yaml"
    assert invoke_json("keygen other.key")["result"]["fingerprint"] in (tmp_path / "other.key").read_text()


@pytest.mark.parametrize(
    ("command_line", "status", "expected"),
    [
        ("export source export --scheme etc", "error", "add --public-data"),
        ("export source s3://bucket", "error", "is a URL"),
        ("export source export --sise 3", "usage_error", "--sise"),
        ("export source", "usage_error", "OUT"),
        ("export '' export", "usage_error", "the path is empty"),
        ("export source export --quiet --verbose", "usage_error", "contradict"),
        ("--quiet export source export", "usage_error", "put options after"),
        ("exprot", "usage_error", "exprot"),
    ],
)
def test_json_reports_an_invalid_command(command_line, status, expected):
    document = invoke_json(command_line)
    assert document["status"] == status and expected in document["error"]


@pytest.mark.parametrize(
    ("error", "expected"),
    [(OSError(28, "No space left"), "No space left"), (KeyboardInterrupt(), "interrupted"), (KeyError(1), "KeyError")],
)
def test_json_reports_a_failure_and_hides_other_output(error, expected):
    def fail(*_):
        print("from a plugin")
        raise error

    with mock.patch("monai_ppe.owner.export.pipeline.scan_files", fail):
        document = invoke_json("export source export")
    assert document["status"] == "error" and expected in document["error"]


def test_json_has_no_image_and_no_nan():
    values = [np.float32(0.5), np.int64(2), float("nan"), np.ones((2, 2)), True]
    assert json.dumps(convert_to_json(values)) == "[0.5, 2, null, null, true]"


def test_quiet_prints_only_warnings_and_verbose_adds_steps(tmp_path):
    (tmp_path / "source/a/empty.png").touch()
    verbose = invoke("export source export --size 32 --verbose")
    assert re.search(r"\d\d:\d\d.* DEBUG .*finished in", verbose.stderr) and "12 new" in verbose.stdout
    default = invoke("export source export --size 32")
    assert "12 unchanged" in default.stdout and "a/empty.png" in default.stderr and "DEBUG" not in default.output
    quiet = invoke("export source export --size 32 --quiet")
    assert (quiet.stdout, quiet.stderr) == ("", default.stderr)


def test_key_file_option_overrides_the_variable():
    assert "missing.key" in invoke_json("export source export --key-file missing.key")["error"]


@pytest.mark.parametrize("level", [logging.INFO, logging.WARNING])
@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_needs_a_terminal_and_the_info_level(caplog, monkeypatch, is_terminal, level):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", stream)
    caplog.set_level(level, "monai_ppe")
    assert list(track_progress(range(3), "counting")) == [0, 1, 2]
    assert ("counting" in stream.getvalue()) == (is_terminal and level == logging.INFO)
