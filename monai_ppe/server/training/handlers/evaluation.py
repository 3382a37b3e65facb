"""Handlers of the evaluator. Each collects a split's logits on the device, and reads them once."""

from abc import ABC, abstractmethod
from pathlib import Path

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import keep_dated_copy
from monai_ppe.core.predictions import Predictions, compute_model_fingerprint, format_class_set
from monai_ppe.server.data.dataset import DatalistEntry, ExportDataset
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.runtime import all_gather_objects, get_rank
from monai_ppe.server.training.calibration import fit_calibration
from monai_ppe.server.training.loss import BalancedLoss
from monai_ppe.server.training.validation_metrics import compute_correctness, compute_mean_auc


class SplitLogitsHandler(ABC):
    """Calls `process_logits` on every rank, with the logits of the whole dataset.

    Args:
        network: the classifier.
        dataset: the images that the evaluator runs on.

    Raises:
        PPEError: at the end of the epoch, if a logit is not finite.
    """

    def __init__(self, network: Classifier, dataset: ExportDataset) -> None:
        self.network = network
        self.dataset = dataset
        self._indices: list[torch.Tensor] = []
        self._logits: list[torch.Tensor] = []

    def attach(self, engine: SupervisedEvaluator) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._reset_batches)
        engine.add_event_handler(IterationEvents.FORWARD_COMPLETED, self._store_batch)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._gather_logits)

    @abstractmethod
    def process_logits(self, engine: SupervisedEvaluator, logits: torch.Tensor) -> None:
        """Handle the (N, classes) `logits` that `engine` produced, in the dataset's order."""

    def _reset_batches(self, engine: SupervisedEvaluator) -> None:
        self._indices.clear()
        self._logits.clear()

    def _store_batch(self, engine: SupervisedEvaluator) -> None:
        self._indices.append(engine.state.batch["index"])
        self._logits.append(engine.state.output["pred"])

    def _gather_logits(self, engine: SupervisedEvaluator) -> None:
        rank_shard = torch.cat(self._indices).cpu(), torch.cat(self._logits).float().cpu()
        logits = torch.full_like(self.dataset.labels, torch.nan)
        for indices, shard_logits in all_gather_objects(rank_shard):
            logits[indices] = shard_logits
        if not logits.isfinite().all():
            raise PPEError("The network's output is not finite; train again with a lower --learning_rate.")
        self.process_logits(engine, logits)


class CalibratedLossMetric(SplitLogitsHandler):
    """The validator's key metric: calibrates the network, and reports the calibrated loss, accuracy and AUC.

    Args:
        network: the classifier, whose `temperature` and `offsets` are updated.
        dataset: the validation images.
        training_dataset: the images whose class frequencies weight the loss.
        balance_classes: whether the loss is weighted.
    """

    def __init__(
        self, network: Classifier, dataset: ExportDataset, training_dataset: ExportDataset, balance_classes: bool = True
    ) -> None:
        super().__init__(network, dataset)
        self.loss = BalancedLoss(training_dataset.labels, network.spec.multi_label, balance=balance_classes)
        self.name = "val_loss"

    def attach(self, engine: SupervisedEvaluator, name: str = "val_loss") -> None:
        self.name = name
        super().attach(engine)

    def process_logits(self, engine: SupervisedEvaluator, logits: torch.Tensor) -> None:
        calibration = fit_calibration(logits, self.dataset.labels, self.loss)
        self.network.temperature.fill_(calibration.temperature)
        self.network.offsets.copy_(calibration.offsets)
        labels = self.dataset.labels.numpy()
        probability = self.network.compute_probabilities(logits / calibration.temperature + calibration.offsets)
        engine.state.metrics |= {
            self.name: calibration.loss,
            "val_accuracy": float(compute_correctness(labels, probability, self.network.spec.multi_label).mean()),
            "val_auc": compute_mean_auc(labels, probability),
        }


class PredictionWriter(SplitLogitsHandler):
    """Writes `predictions.csv`, and keeps a dated copy of an existing one.

    Args:
        network: the classifier.
        dataset: the images.
        output_dir: where to write.
        checkpoint: the classifier's file, whose fingerprint is recorded.
    """

    def __init__(self, network: Classifier, dataset: ExportDataset, output_dir: str, checkpoint: str) -> None:
        super().__init__(network, dataset)
        self.checkpoint = checkpoint
        self.path = Path(str(output_dir), "predictions.csv")

    def process_logits(self, engine: SupervisedEvaluator, logits: torch.Tensor) -> None:
        if get_rank() > 0:
            return
        spec = self.network.spec
        class_set = format_class_set(spec.class_tags, spec.named_classes)
        probability = self.network.compute_probabilities(logits)
        seen_ids = self.network.seen_ids
        predictions = Predictions(
            ids=self.dataset.ids,
            probability=probability,
            classes=spec.classes,
            class_set=class_set,
            multi_label=spec.multi_label,
            model=compute_model_fingerprint(Path(self.checkpoint)),
            seen=None if seen_ids is None else [image_id in seen_ids for image_id in self.dataset.ids],
        )

        self.path.parent.mkdir(parents=True, exist_ok=True)
        backup_path = keep_dated_copy(self.path)
        predictions.write(self.path)
        print(f"Wrote {len(probability)} predictions to {self.path}")
        if backup_path is not None:
            print(f"The previous predictions are in {backup_path}")


def filter_seen_images(data: list[DatalistEntry], network: Classifier, split: str) -> list[DatalistEntry]:
    """Exclude the images that a network was trained or calibrated on.

    Args:
        data: the split's datalist.
        network: the classifier.
        split: the split's name. `training` and `validation` are not filtered.

    Returns:
        The remaining entries.

    Raises:
        PPEError: no image remains.
    """
    if split == "all" and network.seen_ids is None and get_rank() == 0:
        print("The checkpoint does not list its training images, so split=all may include them; prefer --split test.")
    if split in ("training", "validation") or not network.seen_ids:
        return data
    unseen = [entry for entry in data if entry["id"] not in network.seen_ids]
    if data and not unseen:
        raise PPEError("The model was trained or calibrated on every one of these images; evaluate it on others.")
    if len(unseen) < len(data) and get_rank() == 0:
        print(f"Excluded {len(data) - len(unseen)} images that the model was trained or calibrated on.")
    return unseen
