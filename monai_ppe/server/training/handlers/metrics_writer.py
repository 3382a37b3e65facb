"""The handler of `evaluate.yaml`, which scores the pooled exports and each of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.engines import SupervisedEvaluator

from monai_ppe.core.class_names import find_positive_class
from monai_ppe.core.files import keep_dated_copy
from monai_ppe.core.manifest import DATALIST, Export, compute_datalist_digest
from monai_ppe.core.metrics import compute_metrics
from monai_ppe.core.predictions import compute_model_fingerprint
from monai_ppe.server.data.dataset import ExportDataset
from monai_ppe.server.data.exports import Exports, select_entries
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.runtime import get_rank
from monai_ppe.server.training.baseline import compute_baseline_logits, compute_dataset_histograms
from monai_ppe.server.training.handlers.evaluation import SplitLogitsHandler

type Metrics = dict[str, Any]


class MetricsWriter(SplitLogitsHandler):
    """Writes `metrics.json` and `metrics.html`, and keeps dated copies of existing ones.

    Several exports are scored pooled and separately. Each is named by its position and its digest, because a
    directory's name may identify a hospital or a patient.

    Args:
        network: the classifier.
        dataset: the labeled images.
        output_dir: where to write.
        split: the split's name in the files.
        positive: the positive class, by name or index. With None it is inferred from class names, never from indices.
        checkpoint: the classifier's file, whose fingerprint the page names.
        exports: the exports to list. By default, those that have an image in `dataset`.

    Raises:
        PPEError: `positive` is not a class.
    """

    def __init__(
        self,
        network: Classifier,
        dataset: ExportDataset,
        output_dir: str,
        split: str,
        positive: str | int | None = None,
        checkpoint: str | None = None,
        exports: Exports | None = None,
    ) -> None:
        super().__init__(network, dataset)
        self.path = Path(str(output_dir), "metrics.json")
        self.split = split
        self.checkpoint = checkpoint
        self.exports = exports
        self.positive = None
        if positive is not None:
            self.positive = find_positive_class(network.spec.classes, str(positive))
        elif network.spec.named_classes and not network.spec.multi_label:
            self.positive = find_positive_class(network.spec.classes)

    def process_logits(self, engine: SupervisedEvaluator, logits: torch.Tensor) -> None:
        from monai_ppe.reporting.metrics_report import MetricsProvenance, write_metrics_report

        if get_rank() > 0:
            return
        baseline_logits = None
        if self.network.baseline is not None:
            baseline_logits = compute_baseline_logits(self.network.baseline, compute_dataset_histograms(self.dataset))
        metrics: Metrics = {"split": self.split, "scheme": self.network.spec.cipher.scheme}
        metrics |= self._score_images(range(len(self.dataset)), logits, baseline_logits)
        exports = self._list_exports()
        if len(exports) > 1:
            metrics["exports"] = [self._score_export(export, logits, baseline_logits) for export in exports]
        engine.state.metrics |= {name: metrics[name] for name in ("accuracy", "auc") if metrics[name] is not None}

        self.path.parent.mkdir(parents=True, exist_ok=True)
        keep_dated_copy(self.path)
        keep_dated_copy(self.path.with_suffix(".html"))
        provenance = MetricsProvenance(self._describe_model(), self._describe_data(exports))
        write_metrics_report(self.path, metrics, provenance)
        for number, entry in enumerate(metrics.get("exports", []), 1):
            print(f"Export {number}: {self._format_summary(entry['metrics'])}.")
        print(f"{self._format_summary(metrics)}. Wrote {self.path}")

    def _list_exports(self) -> list[Export]:
        if self.exports is not None:
            return self.exports.exports
        directories = dict.fromkeys(Path(entry["image"]).parent.parent for entry in self.dataset.data)
        return [Export(directory) for directory in directories if (directory / DATALIST).is_file()]

    def _score_export(self, export: Export, logits: torch.Tensor, baseline_logits: torch.Tensor | None) -> Metrics:
        """Return one entry of `exports`. Its `metrics` are None if the export has no image in the dataset."""
        split_ids = {entry.id for entry in select_entries(export, self.split)}
        indices = [index for index, image_id in enumerate(self.dataset.ids) if image_id in split_ids]
        class_counts = self.dataset.labels[indices].sum(0)
        return {
            "datalist_sha256": compute_datalist_digest(export.directory),
            "images": len(indices),
            "excluded_images": len(split_ids) - len(indices),
            "missing_classes": [name for name, count in zip(self.network.spec.classes, class_counts) if count == 0],
            "metrics": self._score_images(indices, logits, baseline_logits) if indices else None,
        }

    def _score_images(
        self, indices: Sequence[int], logits: torch.Tensor, baseline_logits: torch.Tensor | None
    ) -> Metrics:
        metrics = self._compute_metrics(indices, logits)
        baseline = None if baseline_logits is None else self._compute_metrics(indices, baseline_logits)
        metrics["histogram_baseline"] = baseline
        if self.network.seen_ids is not None:
            metrics["seen_images"] = sum(self.dataset.ids[index] in self.network.seen_ids for index in indices)
        return metrics

    def _compute_metrics(self, indices: Sequence[int], logits: torch.Tensor) -> Metrics:
        return compute_metrics(
            self.dataset.labels[list(indices)].numpy(),
            self.network.compute_probabilities(logits[list(indices)]),
            self.network.spec.classes,
            multi_label=self.network.spec.multi_label,
            positive=self.positive,
        )

    def _format_summary(self, metrics: Metrics | None) -> str:
        unit = "volumes" if self.network.is_volume else "images"
        if metrics is None:
            return f"No {self.split} {unit} to score"
        summary = f"Accuracy on {metrics['images']} {self.split} {unit}: {metrics['accuracy']:.4f}"
        if baseline := metrics["histogram_baseline"]:
            summary += f" (histogram baseline {baseline['accuracy']:.4f})"
        return summary

    def _describe_model(self) -> str:
        settings = dict(self.network.network_config)
        description = settings.pop("network")
        if settings:
            description += f" ({', '.join(f'{name}={value}' for name, value in settings.items())})"
        if self.checkpoint is None:
            return description
        return f"{compute_model_fingerprint(self.checkpoint)}: {description}"

    def _describe_data(self, exports: list[Export]) -> list[str]:
        cipher = self.dataset.spec.cipher
        zones = f", in {cipher.zones} x {cipher.zones} zones" if cipher.zones > 1 else ""
        lines = [f"Split: {self.split}. Scheme: {cipher.scheme}, at {cipher.size} px{zones}."]
        if cipher.is_volume:
            lines.append(f"Each sample is a volume. Depth: {cipher.depth}. Windows: {cipher.windows or 'its own'}.")
        for number, export in enumerate(exports, 1):
            name = f"Export {number}," if len(exports) > 1 else "The export"
            lines.append(f"{name} whose {DATALIST} has the SHA-256 {compute_datalist_digest(export.directory)[:12]}…")
        return lines
