"""The configs follow MONAI's conventions, and reject mistyped overrides."""

import re
import runpy

import pytest
from helpers import (
    ROOT,
    STORED,
    get_config_paths,
    read_json,
    run_bundle,
    run_cli,
    run_cli_expecting_error,
)
from monai.bundle import ConfigParser, ConfigWorkflow, verify_net_in_out

import monai_ppe.bundle
from monai_ppe import PPEError

BUNDLE_NAMES = "tilenet", "efficientnet", "convmixer", "feature"
parametrize_bundles = pytest.mark.parametrize("bundle", BUNDLE_NAMES)


@parametrize_bundles
def test_monai_accepts_the_bundle(bundle, tmp_path):
    for name, kind in (("train", "train"), ("evaluate", "infer"), ("inference", "infer")):
        overrides = {"pretrained": False} if (bundle, name) == ("efficientnet", "train") else {}  # no download
        workflow = ConfigWorkflow(get_config_paths(bundle, name), workflow_type=kind, **overrides)
        workflow.initialize()
        assert workflow.check_properties() == []
    run_cli("bundle", f"{bundle}_classification", tmp_path)
    verify_net_in_out("network_def", str(tmp_path / "configs/metadata.json"), str(tmp_path / "configs/inference.yaml"))
    assert (tmp_path / "docs/README.md").exists() and "not empty" in run_cli_expecting_error(
        "bundle", f"{bundle}_classification", tmp_path
    )


@parametrize_bundles
def test_generated_configs_are_up_to_date(bundle):
    generate = runpy.run_path(str(ROOT / "tools/bundles/generate.py"))
    for path, text in generate["render_bundle"](bundle).items():
        assert path.read_text() == text, f"Edit tools/bundles, not {path}, and run its generate.py."


@pytest.mark.parametrize("name", BUNDLE_NAMES)
def test_bundle_meets_the_model_zoo_requirements(name):
    root = ROOT / f"bundles/{name}_classification"
    assert (root / "LICENSE").is_file() and (root / "docs/README.md").is_file()
    metadata = read_json(root / "configs/metadata.json")
    assert metadata["version"] in metadata["changelog"] and metadata["name"]
    inference = ConfigParser(ConfigParser.load_config_file(root / "configs/inference.yaml"))
    assert all(key in inference for key in ("bundle_root", "device", "network_def", "inferer", "output_dir"))
    train = ConfigParser(ConfigParser.load_config_file(root / "configs/train.yaml"))
    preferred = ["bundle_root", "device", "dataset_dir", "output_dir", "val_interval", "train#trainer#max_epochs"]
    preferred += ["train#preprocessing", "validate#evaluator", "validate#key_metric"]
    preferred += [f"{part}#{key}" for part in ("train", "validate") for key in ("dataset#data", "handlers", "inferer")]
    assert [key for key in preferred if key not in train] == []


@pytest.mark.parametrize(
    ("name", "override", "nearest"),
    [("train", "epoch", "epochs"), ("train", "train#handler", "train#handlers"), ("inference", "spilt", "split")],
)
def test_mistyped_override_error_names_the_nearest_setting(make_export, tmp_path, name, override, nearest):
    with pytest.raises(PPEError, match=f"no setting {override}; the nearest is {nearest}\\."):
        run_bundle("tilenet", name, make_export(), tmp_path / "run", **{override: 3})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"balance_classes": "false"}, "write False"),
        ({"patience": "none"}, "patience must be a number"),
        ({"recipe#optimiser": "sgd"}, "Did you mean 'optimizer'"),
    ],
)
def test_mistyped_value_or_argument_exits_with_one_line(make_export, tmp_path, monkeypatch, override, message):
    monkeypatch.setattr("monai_ppe.server.training.config_runner._is_command_line", lambda: True)
    with pytest.raises(SystemExit, match=message):
        run_bundle("tilenet", "train", make_export(), tmp_path, **override)


def test_run_finds_its_parser_and_bundle_without_scanning_the_heap(monkeypatch):
    monkeypatch.setattr("gc.get_objects", list)
    workflow = ConfigWorkflow(get_config_paths("tilenet", "train"), workflow_type="train", epoch=3)
    workflow.initialize()
    assert workflow.bundle_root == str(ROOT / "bundles/tilenet_classification")
    with pytest.raises(RuntimeError) as error:
        workflow.run()
    assert "no setting epoch" in str(error.value.__cause__)


def test_url_as_output_directory_is_rejected(make_export, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PPEError, match=r"--output_dir s3://\.\.\. is a URL"):
        run_bundle("tilenet", "train", make_export(), "s3://bucket/run")
    assert not list(tmp_path.iterdir())


def test_configs_refer_only_to_the_documented_bundle_module():
    text = "".join(path.read_text() for path in ROOT.glob("bundles/*/configs/*.yaml"))
    assert set(re.findall(r"monai_ppe\.(\w+)", text)) == {"bundle"}
    referenced_names = set(re.findall(r"(?<!monai\.)\bbundle\.(\w+)", text))
    assert referenced_names == set(monai_ppe.bundle.__all__)
    manual = (ROOT / "docs/server.md").read_text()
    assert all(callable(getattr(monai_ppe.bundle, name)) and f"`{name}`" in manual for name in referenced_names)


@pytest.mark.parametrize("arguments", [["--patience", "None"], ["--patience=None"]])
def test_none_override_on_the_command_line_is_rejected(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("monai_ppe.server.training.config_runner._is_command_line", lambda: True)
    monkeypatch.setattr("sys.argv", ["monai.bundle", "run", "--finetune_from", "None", *arguments])
    with pytest.raises(SystemExit, match="MONAI ignores --patience None"):
        run_bundle("convmixer", "train", STORED / "v3/export", tmp_path)
