"""Records each epoch's metrics. They accumulate on the device, and are read once an epoch."""

import time

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from tqdm import tqdm

from monai_ppe.server.runtime import all_gather_objects, get_rank, get_world_size
from monai_ppe.server.training.handlers.validation import ValidationSchedule
from monai_ppe.server.training.run_directory import RunDirectory


class EpochStatsHandler:
    """Shows progress, and records `train_loss` in the trainer's metrics and `epoch_stats` in its state.

    It also decollates each step's output for MONAI's handlers. The engine's own `decollate` would read the loss from
    the device on every step.
    """

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(IterationEvents.LOSS_COMPLETED, self._record_step)
        engine.add_event_handler(IterationEvents.MODEL_COMPLETED, self._decollate_output)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._close_progress_bar)
        self._progress_bar = tqdm(disable=True)

    def _start_epoch(self, engine: SupervisedTrainer) -> None:
        state = engine.state
        state.epoch_start_time = time.perf_counter()
        self._losses: list[torch.Tensor] = []
        self._image_count = 0
        self._progress_bar = tqdm(
            desc=f"epoch {state.epoch}/{state.max_epochs}",
            total=state.epoch_length,
            leave=False,
            disable=True if get_rank() > 0 else None,  # None shows it on a terminal only
        )

    def _record_step(self, engine: SupervisedTrainer) -> None:
        self._losses.append(engine.state.output["loss"].detach())
        self._image_count += len(engine.state.output["label"])
        self._progress_bar.update()

    def _decollate_output(self, engine: SupervisedTrainer) -> None:
        output = engine.state.output
        if isinstance(output, dict):
            loss = output["loss"].detach()
            batch_logits = output["pred"].detach()
            if batch_logits.ndim == 3:  # each ensemble member has its own logits
                batch_logits = batch_logits.mean(0)
            pairs = zip(batch_logits, output["label"], strict=True)
            engine.state.output = [{"pred": logits, "label": label, "loss": loss} for logits, label in pairs]

    def _finish_epoch(self, engine: SupervisedTrainer) -> None:
        rank_loss = torch.stack(self._losses).mean().item()  # synchronizes with the device
        seconds = time.perf_counter() - engine.state.epoch_start_time
        self._progress_bar.close()
        engine.state.metrics["train_loss"] = float(np.mean(all_gather_objects(rank_loss)))
        engine.state.epoch_stats = {"images": self._image_count * get_world_size(), "train_seconds": seconds}

    def _close_progress_bar(self, engine: SupervisedTrainer, error: BaseException) -> None:
        self._progress_bar.close()
        raise error


class HistoryHandler:
    """After each validation, merges its metrics into the trainer's, and appends them to the run's history.

    Args:
        run_directory: the run's history.
        validator: the validation engine.
        schedule: the epochs that are validated.
    """

    def __init__(
        self, run_directory: RunDirectory, validator: SupervisedEvaluator, schedule: ValidationSchedule
    ) -> None:
        self.run_directory = run_directory
        self.validator = validator
        self.schedule = schedule

    def attach(self, engine: SupervisedTrainer) -> None:
        self.schedule.add_handler(engine, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        state = engine.state
        state.metrics.update(self.validator.state.metrics)
        seconds = time.perf_counter() - state.epoch_start_time
        self.run_directory.history.append(
            {"epoch": state.epoch, **_select_scalars(state.metrics), **state.epoch_stats, "seconds": seconds}
        )


def print_epoch_metrics(engine: SupervisedTrainer) -> None:
    """Print the scalar metrics of the trainer `engine`. This is an `epoch_print_logger` for MONAI's `StatsHandler`."""
    state = engine.state
    summary = ", ".join(f"{name} {value:.4f}" for name, value in _select_scalars(state.metrics).items())
    print(f"Epoch {state.epoch}/{state.max_epochs}: {summary}", flush=True)


def _select_scalars(metrics: dict[str, object]) -> dict[str, float]:
    """A user's metric may also be a tensor or a table."""
    scalars = {}
    for name, value in metrics.items():
        if isinstance(value, int | float | np.number) or (isinstance(value, torch.Tensor) and value.numel() == 1):
            scalars[name] = float(value)
    return scalars
