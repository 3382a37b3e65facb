"""Handlers that write a run's checkpoints: `last.pt` to resume from, `model.pt`, and `models/model.pt`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from torch.optim.lr_scheduler import LambdaLR

from monai_ppe.core.errors import PPEError
from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.server.data.augmentation import get_transform_name
from monai_ppe.server.data.dataset import ExportDataset
from monai_ppe.server.models.checkpoint import (
    create_checkpoint,
    load_model,
    read_checkpoint,
    report_invalid_checkpoint,
    save_model,
    save_state_dict,
)
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.migration import Checkpoint
from monai_ppe.server.models.schema import validate_checkpoint
from monai_ppe.server.runtime import all_gather_objects, get_rank, get_world_size
from monai_ppe.server.training.baseline import compute_dataset_histograms, fit_baseline
from monai_ppe.server.training.handlers.validation import ValidationSchedule
from monai_ppe.server.training.network_setup import check_same_architecture
from monai_ppe.server.training.run_directory import RunDirectory
from monai_ppe.server.training.training_config import TrainingConfig

_MAX_DETECTOR_IMAGES = 1000
_OPTIMIZER_STATE_KEYS = {"adamw": {"step", "exp_avg", "exp_avg_sq"}, "sgd": {"momentum_buffer"}}


class CheckpointHandler:
    """Saves the run and the selected model after each validation, atomically. Resumes an interrupted run at the start.

    Args:
        run_directory: the run's files and history.
        network: the classifier.
        training_config: the optimization settings, which a resumed run must repeat.
        scheduler: the learning-rate scheduler.
        datasets: the training and validation datasets.
        schedule: the epochs that are validated.

    Raises:
        PPEError: when the run starts, if its checkpoints could not be loaded later, or if `last.pt` is invalid or
            was written with other settings.
    """

    def __init__(
        self,
        run_directory: RunDirectory,
        network: Classifier,
        training_config: TrainingConfig,
        scheduler: LambdaLR,
        datasets: list[ExportDataset],
        schedule: ValidationSchedule,
    ) -> None:
        self.run_directory = run_directory
        self.network = network
        self.training_config = training_config
        self.scheduler = scheduler
        self.datasets = datasets
        self.schedule = schedule
        self._settings: dict[str, Any] = {}

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.STARTED, self._start_run)
        self.schedule.add_handler(engine, self._save_run)

    def _start_run(self, engine: SupervisedTrainer) -> None:
        image_ids = [image_id for dataset in self.datasets for image_id in dataset.ids]
        self.network.seen_ids = frozenset(image_ids) | (self.network.seen_ids or frozenset())
        self._settings = self._collect_settings(engine)
        try:
            validate_checkpoint(create_checkpoint(self.network, settings=self._settings))
        except PPEError as error:
            raise PPEError(f"This run's checkpoints could not be loaded: {error}. Change that setting.") from None
        last_path = self.run_directory.last_path
        checkpoint = read_checkpoint(last_path) if last_path.exists() else None
        all_gather_objects(None)  # a barrier: no rank writes until all have read
        if checkpoint is not None:
            self._check_same_settings(checkpoint)
            with report_invalid_checkpoint(last_path):
                self._restore_state(engine, checkpoint)
        self.run_directory.state_dict_path.parent.mkdir(parents=True, exist_ok=True)
        if checkpoint is not None and get_rank() == 0:
            self._save_results()  # the run may have been interrupted between two files
            save_state_dict(self.run_directory.state_dict_path, load_model(self.run_directory.model_path))
            print(f"Resuming after epoch {engine.state.epoch}.")

    def _save_run(self, engine: SupervisedTrainer) -> None:
        if get_rank() > 0:
            return
        save_model(
            self.run_directory.last_path,
            self.network,
            optimizer=engine.optimizer.state_dict(),
            scaler=engine.scaler.state_dict() if engine.scaler else {},
            history=self.run_directory.history,
            settings=self._settings,
        )
        self._save_results()

    def _save_results(self) -> None:
        if self.run_directory.selected_epoch is self.run_directory.history[-1]:
            save_model(self.run_directory.model_path, self.network)
            save_state_dict(self.run_directory.state_dict_path, self.network)
        self.run_directory.write_history()

    def _collect_settings(self, engine: SupervisedTrainer) -> dict[str, Any]:
        """Return the settings that must not change when a run is resumed. Their names are stored in `last.pt`."""
        return {
            **asdict(self.training_config),
            **self.network.network_config,
            "epochs": engine.state.max_epochs,
            "batch_size": engine.data_loader.batch_size,
            "augmentation": get_transform_name(engine.prepare_batch.preprocessing),
            "ranks": get_world_size(),
            "data": "".join(dataset.compute_digest() for dataset in self.datasets),
        }

    def _check_same_settings(self, checkpoint: Checkpoint) -> None:
        check_same_architecture(checkpoint["network"], self._settings, self.run_directory.last_path)
        stored_settings = checkpoint.get("settings", {})
        changed = [name for name, value in self._settings.items() if stored_settings.get(name) != value]
        if changed:
            raise PPEError(
                f"{self.run_directory.path} contains an unfinished run that differs in {', '.join(changed)}; "
                "resume it with its original settings, or choose another --output_dir."
            )

    def _restore_state(self, engine: SupervisedTrainer, checkpoint: Checkpoint) -> None:
        self.network.load_weights(checkpoint["model"])
        # The checkpoint also lists the images of a model that the run was fine-tuned from.
        stored_ids = (checkpoint.get("seen_ids") or "").split()
        self.network.seen_ids = frozenset(stored_ids) | (self.network.seen_ids or frozenset())
        _load_optimizer_state(engine.optimizer, checkpoint["optimizer"]["state"], self.training_config.optimizer)
        if engine.scaler and checkpoint["scaler"]:
            engine.scaler.load_state_dict(checkpoint["scaler"])

        self.run_directory.history = checkpoint["history"]
        epoch = self.run_directory.history[-1]["epoch"]
        if epoch > engine.state.max_epochs:
            raise PPEError(f"history ends at epoch {epoch} of {engine.state.max_epochs}")
        engine.state.epoch = epoch
        engine.state.iteration = epoch * engine.state.epoch_length
        self.scheduler.last_epoch = engine.state.iteration
        for group, base_rate in zip(engine.optimizer.param_groups, self.scheduler.base_lrs):
            group["lr"] = base_rate * self.scheduler.lr_lambdas[0](engine.state.iteration)


class FinalizeModelHandler:
    """Adds the histogram baseline and the out-of-distribution detector to `model.pt`, and marks the run as finished.

    Args:
        run_directory: the run's files and history.
        training_dataset: the images that both are fitted on.
        validation_dataset: the images that select and calibrate the baseline.
    """

    def __init__(
        self, run_directory: RunDirectory, training_dataset: ExportDataset, validation_dataset: ExportDataset
    ) -> None:
        self.run_directory = run_directory
        self.training_dataset = training_dataset
        self.validation_dataset = validation_dataset

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        model_path = self.run_directory.model_path
        model = load_model(model_path)
        if not model.spec.cipher.is_features:  # both need pixels
            model.baseline = fit_baseline(
                compute_dataset_histograms(self.training_dataset),
                self.training_dataset.labels,
                compute_dataset_histograms(self.validation_dataset),
                self.validation_dataset.labels,
                model.spec.multi_label,
            )
            model.ood_detector = MahalanobisDetector.fit(
                _sample_evenly(self.training_dataset), model.spec.cipher.visible_bits
            )
        save_model(model_path, model)
        self.run_directory.last_path.unlink()
        print(f"Kept epoch {self.run_directory.selected_epoch['epoch']}, chosen by validation loss, in {model_path}")


def _load_optimizer_state(
    optimizer: torch.optim.Optimizer, stored: Mapping[int, Mapping[str, torch.Tensor]], optimizer_name: str
) -> None:
    """Fused kernels assume that each state tensor has its parameter's shape and strides, so that is enforced here."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, torch.Tensor]] = {}
    for index, tensors in stored.items():
        if tensors.keys() != _OPTIMIZER_STATE_KEYS[optimizer_name]:
            raise PPEError(f"the optimizer state of parameter {index} is not that of {optimizer_name}")
        state[index] = {}
        for name, tensor in tensors.items():
            destination = torch.zeros(()) if name == "step" else torch.empty_like(parameters[index])
            if tensor.shape != destination.shape:
                raise PPEError(f"the optimizer's {name} of parameter {index} has shape {tuple(tensor.shape)}")
            state[index][name] = destination.copy_(tensor)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _sample_evenly(dataset: ExportDataset) -> Iterator[np.ndarray]:
    """Sample at a fixed stride, so that each of several exports is represented in proportion."""
    stride = math.ceil(len(dataset) / _MAX_DETECTOR_IMAGES)
    for index in range(0, len(dataset), stride):
        yield dataset.images.read_image(index).numpy()
