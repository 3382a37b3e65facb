"""The trainer's steps never synchronize with the device, and accept MONAI's own components."""

import re
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    get_config_paths,
    read_json,
)
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from sklearn.metrics import roc_auc_score
from torch.overrides import TorchFunctionMode

SMALL_TIMM = {"model_name": "test_efficientnet", "pretrained": False}
SMALL_CONVMIXER = {"dim": 8, "depth": 1}


class SynchronizationCounter(TorchFunctionMode):
    """Counts the calls that would synchronize with a GPU, between a batch's request and the end of its step."""

    SYNCHRONIZING_CALLS = frozenset(
        {"item", "cpu", "numpy", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__array__"}
    )

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        self.steps = 0
        self.is_stepping = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        indices = args[1] if name in ("__getitem__", "__setitem__") else ()
        indices = indices if isinstance(indices, tuple) else (indices,)
        has_mask = any(getattr(index, "dtype", None) is torch.bool for index in indices)
        if self.is_stepping and (name in self.SYNCHRONIZING_CALLS or has_mask):
            self.counts[name] += 1
        return func(*args, **(kwargs or {}))

    def attach(self, engine):
        @engine.on(Events.GET_BATCH_STARTED)
        def start_step():
            self.is_stepping = True

        @engine.on(Events.ITERATION_COMPLETED)
        def finish_step():
            self.is_stepping = False
            self.steps += 1


def record_outputs(engine):
    """Return a dictionary that will hold the logits and labels of each step, by epoch."""
    outputs = defaultdict(list)

    @engine.on(IterationEvents.FORWARD_COMPLETED)
    def store_output():
        outputs[engine.state.epoch].append((engine.state.output["pred"].detach(), engine.state.output["label"]))

    return outputs


def compute_auc(outputs, record):
    logits, labels = (torch.cat(tensors) for tensors in zip(*outputs[record["epoch"]]))
    return roc_auc_score(labels, logits)


def create_engines(bundle, names, data, output_dir, **overrides):
    files = get_config_paths(bundle, *names.split())
    workflow = ConfigWorkflow(files, dataset_dir=str(data), output_dir=str(output_dir), **overrides)
    workflow.initialize()
    return workflow.trainer, workflow.evaluator


@pytest.mark.parametrize(
    ("bundle", "names", "scheme", "settings"),
    [
        ("tilenet", "train", "tiles", {}),
        ("efficientnet", "train ahmad_block", "etc-gray", SMALL_TIMM),
        ("efficientnet", "train ahmad_conventional", "etc-gray", SMALL_TIMM),
        ("convmixer", "train qi_cifar10", "block-scramble", SMALL_CONVMIXER),
        ("convmixer", "train qi_cifar10 qi_augmentation", "block-scramble", SMALL_CONVMIXER),
    ],
)
def test_no_step_synchronizes(bundle, names, scheme, settings, make_export, tmp_path, monkeypatch):
    data = make_export(scheme)
    monkeypatch.setenv("MONAI_PPE_PUBLIC_KEY_FILE", str(make_export.directory / "a.key"))
    trainer, validator = create_engines(bundle, names, data, tmp_path, epochs=2, batch_size=16, **settings)
    assert type(trainer) is SupervisedTrainer and type(validator) is SupervisedEvaluator
    if "qi_augmentation" in names:
        monkeypatch.setattr("monai_ppe.owner.cipher.cipher.is_on_device", torch.is_tensor)
        monkeypatch.setattr("monai_ppe.owner.cipher.cipher.Cipher._compute_ids", None)  # so that computing an id fails
    counter = SynchronizationCounter()
    counter.attach(trainer)
    counter.attach(validator)
    with counter:
        trainer.run()
    assert counter.steps >= 6 and not counter.counts
    assert np.isfinite(read_json(tmp_path / "history.json")[-1]["train_loss"])


def test_synchronization_counter_detects_monai_decollation(make_export, tmp_path):
    settings = {"train#trainer#decollate": True, "epochs": 1, **SMALL_CONVMIXER}
    trainer, _ = create_engines("convmixer", "train", make_export("block-scramble"), tmp_path, **settings)
    counter = SynchronizationCounter()
    counter.attach(trainer)
    with counter:
        trainer.run()
    assert counter.counts["item"] > 0


def test_monai_metric_and_handler_can_be_added(make_export, tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/server.md").read_text(), re.DOTALL)
    overlay = tmp_path / "mine.yaml"
    overlay.write_text(example)
    settings = {"train#key_metric": {"train_auc": "%validate#additional_metrics#stock_auc"}}
    workflow = ConfigWorkflow(
        [*get_config_paths("convmixer", "train"), str(overlay)],
        dataset_dir=str(make_export("block-scramble")),
        output_dir=str(tmp_path / "run"),
        epochs=4,
        val_interval=2,
        **SMALL_CONVMIXER | settings,
    )
    workflow.initialize()
    training_outputs = record_outputs(workflow.trainer)
    validation_outputs = record_outputs(workflow.evaluator)
    workflow.run()
    history = read_json(tmp_path / "run/history.json")
    assert [epoch["epoch"] for epoch in history] == [2, 4]
    assert all(epoch["stock_auc"] == pytest.approx(compute_auc(validation_outputs, epoch)) for epoch in history)
    assert all(epoch["train_auc"] == pytest.approx(compute_auc(training_outputs, epoch)) for epoch in history)
    assert [path.name for path in (tmp_path / "run/snapshots").iterdir()] == ["model_epoch=3.pt"]


def test_learning_rate_follows_the_schedule(make_export, tmp_path):
    settings = {"recipe#schedule": "steps", "learning_rate": 0.1, "epochs": 4, "batch_size": 64, **SMALL_CONVMIXER}
    trainer, _ = create_engines("convmixer", "train", make_export("block-scramble"), tmp_path, **settings)
    rates = []
    trainer.add_event_handler(Events.ITERATION_STARTED, lambda: rates.append(trainer.optimizer.param_groups[0]["lr"]))
    trainer.run()
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.001])
