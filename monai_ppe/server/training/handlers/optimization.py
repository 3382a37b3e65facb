"""Handlers that control optimization: seeds, gradient clipping, batch-norm statistics and early stopping."""

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from torch import nn

from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.runtime import get_rank, get_world_size
from monai_ppe.server.training.handlers.validation import ValidationSchedule
from monai_ppe.server.training.prepare_batch import iter_feature_batches
from monai_ppe.server.training.run_directory import RunDirectory

_SHORT_EPOCH_STEPS = 32
_BATCH_NORM_BATCH_COUNT = 8


class EpochSeedHandler:
    """Seeds each epoch from the run's seed, the epoch and the rank, so that a resumed run repeats it.

    Args:
        seed: the run's seed.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        sequence = np.random.SeedSequence([self.seed, engine.state.epoch, get_rank()])
        epoch_seed = int(sequence.generate_state(1)[0])
        torch.manual_seed(epoch_seed)
        np.random.seed(epoch_seed)
        engine.data_loader.epoch = engine.state.epoch


class GradientClipHandler:
    """Clips the gradients before each optimizer step.

    Args:
        max_norm: the maximum L2 norm of all the gradients together.
    """

    def __init__(self, max_norm: float) -> None:
        self.max_norm = max_norm

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        step_count = (engine.state.iteration - 1) % engine.state.epoch_length + 1
        if step_count % engine.accumulation_steps and step_count < engine.state.epoch_length:
            return  # the gradients are still accumulating
        if engine.scaler is not None:
            engine.scaler.unscale_(engine.optimizer)
        parameters = [parameter for group in engine.optimizer.param_groups for parameter in group["params"]]
        nn.utils.clip_grad_norm_(parameters, self.max_norm)


class UpdateBatchNormHandler:
    """Updates the batch-norm running statistics before each validation.

    After few steps the statistics lag so much that validation would reject a good network, so they are recomputed
    after a short epoch. With several ranks, all take those of rank 0.

    Args:
        network: the classifier.
        logit_model: a `LogitModel` of `network` that accepts any batch size.
        dataset: the training images.
        schedule: the epochs that are validated.
    """

    def __init__(
        self, network: Classifier, logit_model: nn.Module, dataset: ImageDataset, schedule: ValidationSchedule
    ) -> None:
        self.network = network
        self.logit_model = logit_model
        self.dataset = dataset
        self.schedule = schedule

    def attach(self, engine: SupervisedTrainer) -> None:
        self.schedule.add_handler(engine, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        if engine.state.epoch_length < _SHORT_EPOCH_STEPS:
            batch_size = engine.data_loader.batch_size
            indices = np.random.permutation(len(self.dataset))[: _BATCH_NORM_BATCH_COUNT * batch_size]
            batches = iter_feature_batches(self.network, self.dataset, indices.tolist(), batch_size)
            torch.optim.swa_utils.update_bn((batch for batch in batches if len(batch) > 1), self.logit_model)
        if get_world_size() > 1:
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, 0)


class EarlyStoppingHandler:
    """Stops training when the validation loss no longer falls. It reads the history, so it survives resuming.

    Args:
        run_directory: the run's history.
        patience: the number of epochs without a lower validation loss after which training stops.
    """

    def __init__(self, run_directory: RunDirectory, patience: int) -> None:
        self.run_directory = run_directory
        self.patience = patience

    def attach(self, engine: SupervisedTrainer) -> None:
        engine.add_event_handler(Events.STARTED | Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        history = self.run_directory.history
        if history and history[-1]["epoch"] - self.run_directory.best_epoch["epoch"] >= self.patience:
            engine.terminate()
