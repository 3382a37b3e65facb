"""Run each page's `bash` blocks, and then its `python` blocks. `console` blocks are not run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template
from unittest import mock

import fire
import pytest
from helpers import ROOT, SAMPLES, read_code_blocks, read_json, run_cli, run_export, write_class_directories
from monai.bundle import scripts as bundle_scripts

from monai_ppe.owner.cipher.schemes import SCHEMES
from monai_ppe.workflows.demo import run as demo


def read_distinct_commands(pages):
    """Pages in one test case share their common commands, so the README needs no audit or training run of its own."""
    script = "".join(read_code_blocks(pages, "bash"))
    commands = re.sub(r"\\\n\s*", "", script).splitlines()
    return list(dict.fromkeys(commands))


def run_module(module, *arguments):
    """Run `python -m module` in this process, since each new process would spend seconds importing MONAI."""
    if module == "monai.bundle":
        fire.Fire(bundle_scripts, [str(argument) for argument in arguments])
    else:
        run_cli(*arguments)


def run_commands(commands):
    variables = {}
    for command in commands:
        words = [Template(word).substitute(variables) for word in shlex.split(command, comments=True)]
        match words:
            case ["monai-ppe", *arguments]:
                run_module("monai_ppe", *arguments)
            case ["python", "-m", "monai.bundle", *arguments]:
                run_module("monai.bundle", *arguments)
            case _ if all("=" in word for word in words):
                variables.update(word.split("=", 1) for word in words)
            case _:
                subprocess.run(words, check=True)


def test_tutorial_runs_in_a_shell(tmp_path):
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(read_code_blocks(["docs/tutorial.md"], "bash"))
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "run/metrics.html").exists() and (tmp_path / "results.csv").exists()


@pytest.mark.parametrize(
    ("pages", "expected_paths"),
    [
        pytest.param(
            ["docs/hospital.md", "README.md"],
            ["ledger.html", "linked.metrics.html", "results.xlsx", "reports", "saliency", "cache"],
            id="hospital-and-readme",
        ),
        pytest.param(["docs/server.md"], ["run/mlruns.db", "pretrained/model.pt", "model.onnx"], id="server"),
        pytest.param(["docs/transforms.md"], ["transforms.key"], id="transforms"),
        pytest.param(["docs/architecture.md"], ["research.key"], id="architecture"),
    ],
)
def test_code_blocks_run_and_write_their_outputs(tmp_path, key, monkeypatch, pages, expected_paths):
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    if "docs/server.md" in pages:
        run_export(SAMPLES / "chest/val", tmp_path / "export", key, "--size", 224, "--public-data")
    monkeypatch.chdir(tmp_path)
    run_commands(read_distinct_commands(pages))
    with mock.patch.dict(SCHEMES):  # one page registers a scheme
        exec("\n".join(read_code_blocks(pages, "python")), {})
    assert [path for path in expected_paths if not (tmp_path / path).exists()] == []


def test_notebook_trains_a_model_above_chance(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    cells = read_json(ROOT / "docs/tutorial.ipynb")["cells"]
    namespace = {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), namespace)
    assert namespace["metrics"]["auc"] > 0.8
    assert namespace["linked"].metrics["auc"] == pytest.approx(namespace["metrics"]["auc"], abs=0.01)
    assert namespace["predicted"].classified_count == 1


def test_demo_reads_radiography_database_layout(tmp_path, monkeypatch):
    data = write_class_directories(
        tmp_path / "archive/Dataset", {"COVID/images": 10, "Normal/images": 10, "Lung_Opacity/images": 2}
    )
    for name in ("COVID", "Normal"):
        for path in (data / name / "images").iterdir():
            shutil.copy(
                next(SAMPLES.glob(f"chest/test/{'clear' if name == 'Normal' else 'opacity'}/00{path.stem[-1]}.jpg")),
                path,
            )
        shutil.copytree(data / name / "images", data / name / "masks")
    monkeypatch.setattr(
        demo, "_PLAINTEXT_METHOD", demo._PLAINTEXT_METHOD._replace(real_overrides={"pretrained": False})
    )
    monkeypatch.setattr(demo, "_run_module", run_module)
    run_cli("demo", "--data", tmp_path / "archive", "--out", tmp_path / "demo", "--epochs", 1, "--method", "qi")
    assert read_json(tmp_path / "demo/run-block-scramble/metrics.json")["classes"] == ["Normal", "COVID"]
    page = (tmp_path / "demo/report.html").read_text()
    assert page.count("data:image/png") == 8 and "histogram" in page and "unshuffle" in page
