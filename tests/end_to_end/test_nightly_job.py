"""Run docs/automation.md in a shell, against an S3 server on the loopback address."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SAMPLES, STORED, read_code_blocks, read_csv, read_directory, read_json, run_cli

PAGES = ["docs/automation.md"]

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["rclone", "jq", "flock"])), reason="needs rclone and jq")


@pytest.fixture
def remote_settings(tmp_path):
    """Serve `tmp_path/storage` as S3, and yield the variables that define the remote `cloud`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (tmp_path / "storage/exports").mkdir(parents=True)
    command = ["rclone", "serve", "s3", tmp_path / "storage", "--addr", address, "--auth-key", "tester,password"]
    settings = {"TYPE": "s3", "PROVIDER": "Rclone", "ENDPOINT": f"http://{address}"}
    settings |= {"ACCESS_KEY_ID": "tester", "SECRET_ACCESS_KEY": "password"}
    with subprocess.Popen(command) as server:
        yield {f"RCLONE_CONFIG_CLOUD_{name}": value for name, value in settings.items()}
        server.terminate()


def test_nightly_job_sends_the_export_and_its_backup_restores(tmp_path, remote_settings, monkeypatch, caplog):
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)
    run_cli("keygen", "keys/hospital.key")
    (tmp_path / "run").mkdir()
    shutil.copy(STORED / "v3/model.pt", tmp_path / "run")
    pruned_image = tmp_path / "storage/exports/chest/images/pruned.png"
    pruned_image.parent.mkdir(parents=True)
    pruned_image.touch()

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "".join(read_code_blocks(PAGES, "bash")).replace("--labels", "--size 32 --labels")  # for a fast audit
    subprocess.run(["bash", "-c", script], env=os.environ | remote_settings | {"PATH": path}, check=True)
    assert read_directory(tmp_path / "storage/exports/chest") == read_directory(tmp_path / "export")
    assert read_directory(tmp_path / "keys") == read_directory(tmp_path / "keys.damaged")
    assert (
        read_json(tmp_path / "audit/report.json")["verdict"] == "not recovered" and (tmp_path / "ledger.html").exists()
    )

    namespace = {}
    monkeypatch.setattr("logging.basicConfig", lambda: None)
    caplog.set_level("INFO", "monai_ppe")  # restored after the test
    exec("".join(read_code_blocks(PAGES, "python")).replace("labels=labels", "labels=labels, size=32"), namespace)
    summary, result = namespace["summary"], namespace["result"]
    assert summary.unchanged_count == read_json(tmp_path / "export.json")["result"]["new_count"] > 0
    assert result.classified_count == 0 and result.reused_count >= len(read_csv(tmp_path / "nightly.csv")) > 0
