"""Training, resuming, fine-tuning and evaluating through the bundles' configs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from bundle_helpers import check_published_bundle
from helpers import (
    ROOT,
    STORED,
    get_config_paths,
    make_noise_image,
    read_csv,
    read_file_report,
    read_json,
    run_bundle,
    run_cli,
    run_export,
    save_image,
)
from monai.bundle import ckpt_export, onnx_export
from monai.engines import SupervisedTrainer

from monai_ppe import PPEError, load_model
from monai_ppe.core.manifest import Export
from monai_ppe.server.training.calibration import Calibration

FAST_SETTINGS = {"epochs": 6, "batch_size": 8, "width": 8}
BUNDLES = {
    "tilenet": ("tiles", FAST_SETTINGS),
    "efficientnet": (
        "etc-gray",
        {"pretrained": False, "epochs": 8, "batch_size": 16, "model_name": "test_efficientnet"},
    ),
    "convmixer": ("block-scramble", {"dim": 64, "depth": 1, "epochs": 40, "batch_size": 16, "patience": 0}),
}
NAMED = "--classes", "smooth,rough"
parametrize_bundles = pytest.mark.parametrize("bundle", BUNDLES)


@pytest.fixture(scope="module")
def get_trained_run(make_export):
    def train_bundle(bundle):
        scheme, settings = BUNDLES[bundle]
        data, run = make_export(scheme), make_export.directory / f"run-{bundle}"
        return data, run if run.exists() else run_bundle(bundle, "train", data, run, **settings)

    return train_bundle


def load_weights(run):
    return torch.load(run / "model.pt", weights_only=True)["model"]


def have_equal_weights(a, b):
    return all(torch.equal(x, y) for x, y in zip(load_weights(a).values(), load_weights(b).values(), strict=True))


@parametrize_bundles
def test_train_evaluate_infer_and_link(bundle, get_trained_run, make_export, tmp_path):
    data, run = get_trained_run(bundle)
    run_bundle(bundle, "evaluate", data, run)
    run_bundle(bundle, "inference", data, run)
    metrics = read_json(run / "metrics.json")
    assert metrics["auc"] > 0.85 and metrics["images"] == 6 and metrics["histogram_baseline"]["auc"] > 0.85
    assert list(run.glob("tensorboard/events*")) and not (run / "last.pt").exists()
    run_cli("link", run / "predictions.csv", "--key-file", make_export.directory / "a.key", "--out", tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert np.mean([row["prediction"] == row["label"] for row in rows]) == metrics["accuracy"]
    assert all(row["label"] in row["file"] for row in rows)
    assert read_json(tmp_path / "a.metrics.json")["auc"] == pytest.approx(metrics["auc"])


@parametrize_bundles
def test_published_bundle_works_with_the_bundle_api(bundle, get_trained_run, tmp_path):
    check_published_bundle(bundle, *get_trained_run(bundle), tmp_path)


@pytest.mark.parametrize("bundle", [*BUNDLES, "zoned"])
def test_torchscript_and_onnx_give_the_same_logits(bundle, get_trained_run, tmp_path):
    if bundle == "zoned":
        bundle, data, run = "tilenet", STORED / "v3/export", tmp_path
        shutil.copy(STORED / "v3/zonenet2.pt", run / "model.pt")
    else:
        data, run = get_trained_run(bundle)
    images = torch.tensor(np.stack([Export(data).read(image_id) for image_id in Export(data).ids[:3]])).float()
    shared = {
        "ckpt_file": str(run / "model.pt"),
        "key_in_ckpt": "model",
        "config_file": get_config_paths(bundle, "inference"),
        "meta_file": str(ROOT / f"bundles/{bundle}_classification/configs/metadata.json"),
        "input_shape": [1, 1, 32, 32],
        "output_dir": str(run),
    }
    ckpt_export("network_def", str(tmp_path / "model.ts"), **shared)
    onnx_export("network_def", str(tmp_path / "model.onnx"), **shared)
    session, expected = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        load_model(run / "model.pt")(images).detach(),
    )
    assert torch.allclose(torch.jit.load(tmp_path / "model.ts")(images), expected, atol=1e-4)
    logits = [session.run(None, {session.get_inputs()[0].name: image[None].numpy()})[0][0] for image in images]
    assert np.allclose(logits, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("bundle", "configs", "scheme", "other"),
    [
        ("convmixer", "train madono_cifar10", "tiles", "tilenet"),
        ("tilenet", "train", "block-scramble", "convmixer"),
    ],
)
def test_unsupported_scheme_error_names_a_suitable_bundle(bundle, configs, scheme, other, make_export, tmp_path):
    with pytest.raises(PPEError, match=f"use {other}_classification"):
        run_bundle(bundle, configs, make_export(scheme), tmp_path)


def test_command_line_error_has_no_traceback(make_export, tmp_path):
    flags = (
        "--config_file",
        *get_config_paths("tilenet", "train"),
        "--dataset_dir",
        make_export("block-scramble"),
        "--output_dir",
        tmp_path,
    )
    process = subprocess.run([sys.executable, "-m", "monai.bundle", "run", *flags], capture_output=True, text=True)
    assert process.returncode == 1 and "Traceback" not in process.stderr + process.stdout
    assert process.stderr.splitlines()[-1].startswith("Error: zonenet2 needs intact tiles")


def test_interrupted_run_resumes_to_the_same_weights(get_trained_run, tmp_path, monkeypatch):
    data, uninterrupted = get_trained_run("tilenet")
    step = SupervisedTrainer._iteration

    def interrupt_in_fourth_epoch(self, engine, batch):
        if self.state.iteration == 3 * self.state.epoch_length + 2:
            raise KeyboardInterrupt
        return step(self, engine, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SupervisedTrainer, "_iteration", interrupt_in_fourth_epoch)
        run_bundle("tilenet", "train", data, tmp_path, **FAST_SETTINGS)
    with pytest.raises(PPEError, match="differs in seed"):
        run_bundle("tilenet", "train", data, tmp_path, seed=1, **FAST_SETTINGS)
    assert have_equal_weights(run_bundle("tilenet", "train", data, tmp_path, **FAST_SETTINGS), uninterrupted)
    with pytest.raises(PPEError, match="finished run"):
        run_bundle("tilenet", "train", data, tmp_path, **FAST_SETTINGS)


def test_weights_depend_on_the_seed_but_not_on_caching(get_trained_run, tmp_path):
    data, cached = get_trained_run("tilenet")
    uncached = run_bundle(
        "tilenet", "train", data, tmp_path / "a", cache_gb=0, cache_dir=False, workers=1, **FAST_SETTINGS
    )
    assert have_equal_weights(uncached, cached)
    assert not have_equal_weights(run_bundle("tilenet", "train", data, tmp_path / "b", seed=1, **FAST_SETTINGS), cached)


def test_early_stopping(make_export, tmp_path):
    run_bundle("tilenet", "train", make_export(), tmp_path, epochs=200, width=8, patience=2, learning_rate=0.5)
    losses = [epoch["val_loss"] for epoch in read_json(tmp_path / "history.json")]
    assert len(losses) == np.argmin(losses) + 3 < 200


@pytest.mark.parametrize(
    ("bundle", "options", "key", "message"),
    [
        ("convmixer", ("block-scramble",), "b", "key_fingerprint"),
        ("convmixer", ("etc-gray",), "a", "scheme etc-gray"),
        ("tilenet", ("tiles", "--zones", 2), "a", "zones 2"),
        ("tilenet", ("tiles", "--size", 64), "a", "size 64"),
        ("tilenet", ("tiles",), "b", "--classes"),
    ],
)
def test_checkpoint_rejects_an_incompatible_export(get_trained_run, make_export, bundle, options, key, message):
    with pytest.raises(PPEError, match=message):
        run_bundle(bundle, "evaluate", make_export(*options, key=key), get_trained_run(bundle)[1])


def test_classes_of_several_keys_are_matched_by_name(make_export, tmp_path):
    both = f"{make_export('tiles', *NAMED)},{make_export('tiles', '--classes', 'Rough,Smooth', key='b')}"
    run_bundle("tilenet", "train", both, tmp_path, **FAST_SETTINGS)
    run_bundle("tilenet", "evaluate", make_export("tiles", "--classes", "rough,smooth", key="c"), tmp_path)
    assert read_json(tmp_path / "metrics.json")["accuracy"] == 1


def test_pretraining_and_fine_tuning_with_other_classes(make_export, tmp_path):
    start = run_bundle("tilenet", "pretrain", make_export("plain"), tmp_path / "start", steps=5)
    run = run_bundle(
        "tilenet",
        "train learned_tiles",
        make_export(),
        tmp_path / "run",
        finetune_from=str(start / "model.pt"),
        epochs=1,
        learning_rate=1e-9,
    )
    assert torch.allclose(load_weights(run)["body.local.weight"], load_weights(start)["body.local.weight"], atol=1e-6)
    with pytest.raises(PPEError, match="another network"):
        run_bundle(
            "tilenet",
            "train learned_tiles",
            make_export(),
            tmp_path / "wide",
            finetune_from=str(start / "model.pt"),
            width=32,
        )


def test_multi_label_task_from_label_table_to_link(tmp_path, key):
    lines = ["file,findings,patient"]
    for n in range(120):
        save_image(tmp_path / f"source/={n}.png", make_noise_image(n, spread=(5, 30)[n % 2]) // (1, 2)[n // 2 % 2])
        lines.append(f"={n}.png,{('none', 'rough', 'dark', 'rough|dark')[n % 4]},{n:04}")
    (tmp_path / "a.csv").write_text("\n".join(lines))
    run_export(
        tmp_path / "source", tmp_path / "out", key, "--labels", tmp_path / "a.csv", "--multi-label", "--public-data"
    )
    run_bundle("tilenet", "train", tmp_path / "out", tmp_path / "run", **FAST_SETTINGS)
    run_bundle("tilenet", "inference", tmp_path / "out", tmp_path / "run")
    run_cli("link", tmp_path / "run/predictions.csv", "--key-file", key, "--out", tmp_path / "linked.csv")
    rows = read_csv(tmp_path / "linked.csv")
    assert all(row["findings"] == row["label"] for row in rows) and len({row["label"] for row in rows}) > 2
    assert {row["id"] for row in rows} == {
        row["id"] for row in read_file_report(key, tmp_path / "out").values() if row["split"] == "test"
    }
    assert all(file.startswith("'=") for file in read_file_report(key, tmp_path / "out"))


@pytest.mark.parametrize(
    ("bundle", "overlays", "scheme", "settings"),
    [
        ("efficientnet", "ahmad_block", "etc-gray", {"model_name": "test_efficientnet", "pretrained": False}),
        ("efficientnet", "ahmad_conventional", "etc-gray", {"pretrained": False}),
        ("efficientnet", "", "vit-enc", {"model_name": "test_vit", "pretrained": False}),
        ("convmixer", "qi_cifar10 qi_augmentation", "block-scramble", {"dim": 8, "depth": 1}),
        ("convmixer", "qi_imagenet", "block-scramble", {"dim": 8, "depth": 1, "patch_size": 16, "pretrained": False}),
        ("convmixer", "madono_cifar10", "ele", {"depth": 8, "alpha": 6}),
        ("convmixer", "madono_cifar10", "le", {"depth": 8, "alpha": 6, "adapt": "le"}),
    ],
)
def test_paper_overlays_train(bundle, overlays, scheme, settings, make_export, tmp_path, monkeypatch):
    size_options = ("--size", 16) if scheme == "ele" else ()  # ELE-AdaptNet builds a subnetwork for each block
    data = make_export(scheme, *size_options)
    monkeypatch.setenv("MONAI_PPE_PUBLIC_KEY_FILE", str(make_export.directory / "a.key"))
    run_bundle(bundle, f"train {overlays}", data, tmp_path, epochs=1, **settings)
    assert np.isfinite(read_json(tmp_path / "history.json")[0]["train_loss"])
    assert load_model(tmp_path / "model.pt").spec.cipher.scheme == scheme


def test_two_ranks_train_and_match_single_process_metrics(make_export, tmp_path):
    """Both runs share one launch, since most of a rank's time goes to imports."""
    paths = {"dataset_dir": str(make_export()), "output_dir": str(tmp_path)}
    training = {"epochs": 3, "batch_size": 8, "width": 8, "finalize": ["$torch.distributed.barrier()"]}
    lines = ["from monai.bundle import run"]
    for name, settings in (("train", training), ("evaluate", {"split": "training"})):
        lines.append(f"run(config_file={get_config_paths('tilenet', name, 'multi_gpu_train')}, **{paths | settings})")
    script = tmp_path / "train_and_evaluate.py"
    script.write_text("\n".join(lines))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", script]
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, timeout=200)

    assert len(read_json(tmp_path / "history.json")) == 3
    distributed_metrics = read_json(tmp_path / "metrics.json")
    single_process_metrics = read_json(
        run_bundle("tilenet", "evaluate", make_export(), tmp_path, split="training") / "metrics.json"
    )
    assert (
        distributed_metrics["images"] == single_process_metrics["images"]
        and distributed_metrics["confusion"] == single_process_metrics["confusion"]
    )
    assert distributed_metrics["calibration"]["brier"] == pytest.approx(
        single_process_metrics["calibration"]["brier"], abs=1e-5
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_uses_the_gpu(make_export, tmp_path):
    torch.cuda.reset_peak_memory_stats()
    run_bundle("tilenet", "train", make_export(), tmp_path, **FAST_SETTINGS)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert read_json(tmp_path / "history.json")[-1]["val_auc"] > 0.85


def test_selected_model_is_calibrated(make_export, tmp_path, monkeypatch):
    fit = Calibration(0.5, 4.0, torch.tensor([1.0, -2.0]))
    monkeypatch.setattr("monai_ppe.server.training.handlers.evaluation.fit_calibration", lambda *arguments: fit)
    model = load_model(run_bundle("tilenet", "train", make_export(), tmp_path, epochs=2) / "model.pt")
    image = torch.tensor(make_noise_image(0))[None, None]
    assert torch.allclose(model(image), model.body(image / 255) / 4 + fit.offsets, atol=1e-5)


@pytest.mark.parametrize(("settings", "kept_epoch"), [({}, 3), ({"keep_within": 0}, 1)])
def test_keep_within_selects_the_last_epoch_near_the_minimum(make_export, tmp_path, monkeypatch, settings, kept_epoch):
    """Each epoch's temperature is its index."""
    losses = [0.500, 0.600, 0.505, 0.520]
    fits = (Calibration(loss, epoch, torch.zeros(2)) for epoch, loss in enumerate(losses, 1))
    monkeypatch.setattr("monai_ppe.server.training.handlers.evaluation.fit_calibration", lambda *arguments: next(fits))
    run_bundle("tilenet", "train", make_export(), tmp_path, epochs=4, width=2, **settings)
    assert load_model(tmp_path / "model.pt").temperature == kept_epoch
    assert load_model(tmp_path / "models/model.pt").temperature == kept_epoch


def test_both_model_files_of_an_unfinished_run_hold_the_selected_epoch(make_export, tmp_path, monkeypatch):
    def iter_calibrations():
        for epoch, loss in enumerate([0.500, 0.505, 0.600], 1):
            yield Calibration(loss, epoch, torch.zeros(2))
        raise KeyboardInterrupt

    fit = iter_calibrations()
    monkeypatch.setattr("monai_ppe.server.training.handlers.evaluation.fit_calibration", lambda *arguments: next(fit))
    with pytest.raises(KeyboardInterrupt):
        run_bundle("tilenet", "train", make_export(), tmp_path, epochs=4, width=2)
    assert load_model(tmp_path / "model.pt").temperature == 2
    assert load_model(tmp_path / "models/model.pt").temperature == 2


def test_resuming_restores_the_state_dict_file_of_the_best_epoch(make_export, tmp_path, monkeypatch):
    """Each epoch scores worse than the one before, so the first must stay."""
    losses = iter([0.1, 0.2, None, 0.3, 0.4])

    def calibrate_or_interrupt(*arguments):
        if (loss := next(losses)) is None:
            raise KeyboardInterrupt
        return Calibration(loss, 1.0, torch.zeros(2))

    monkeypatch.setattr("monai_ppe.server.training.handlers.evaluation.fit_calibration", calibrate_or_interrupt)
    arguments = "convmixer", "train", make_export("block-scramble", *NAMED), tmp_path
    with pytest.raises(KeyboardInterrupt):
        run_bundle(*arguments, dim=8, depth=1, epochs=4)
    first = load_model(tmp_path / "model.pt").state_dict()
    (tmp_path / "models/model.pt").write_bytes(b"cut short")
    run_bundle(*arguments, dim=8, depth=1, epochs=4)
    kept = torch.load(tmp_path / "models/model.pt", weights_only=True)
    assert all(torch.equal(kept[name], tensor) for name, tensor in first.items())


@pytest.mark.parametrize(("epochs", "expected"), [(3, [2, 3]), (1, [1])])
def test_last_epoch_is_always_validated_and_can_be_selected(tmp_path, monkeypatch, epochs, expected):
    calibrations = (Calibration(1 / epoch, epoch, torch.zeros(2)) for epoch in expected)
    monkeypatch.setattr("monai_ppe.server.training.handlers.evaluation.fit_calibration", lambda *_: next(calibrations))
    run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, epochs=epochs, val_interval=2, width=1)
    assert [record["epoch"] for record in read_json(tmp_path / "history.json")] == expected
    assert load_model(tmp_path / "model.pt").temperature == epochs
    assert load_model(tmp_path / "models/model.pt").temperature == epochs


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"width": 2000}, "width is 2000"),
        ({"epochs": 10**6}, "epochs must be"),
        ({"recipe#clip": [1]}, "settings.clip"),
    ],
)
def test_training_rejects_what_could_not_be_loaded(tmp_path, overrides, message):
    with pytest.raises(PPEError, match=message):
        run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, **overrides)
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize("name", ["models/model.pt", "history.json"])
def test_training_does_not_overwrite_the_remaining_files_of_a_run(tmp_path, name):
    (tmp_path / "models").mkdir()
    (tmp_path / name).write_text("previous")
    with pytest.raises(PPEError, match=f"{name} of a finished run"):
        run_bundle("tilenet", "train", STORED / "v3/export", tmp_path)
    assert (tmp_path / name).read_text() == "previous"


def test_pretraining_does_not_overwrite_an_unfinished_run(make_export, tmp_path):
    shutil.copy(STORED / "v3/last.pt", tmp_path)
    with pytest.raises(PPEError, match="unfinished training run"):
        run_bundle("tilenet", "pretrain", make_export("plain"), tmp_path, steps=1)
