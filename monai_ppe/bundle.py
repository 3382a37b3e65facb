"""The names that bundle configs refer to. They and their arguments are stable, so a copied bundle keeps working."""

from typing import Any

from monai_ppe.server.data.augmentation import BatchAugmentation, get_copy_count
from monai_ppe.server.data.dataset import ExportDataset
from monai_ppe.server.data.exports import Exports
from monai_ppe.server.data.loader import BatchLoader
from monai_ppe.server.models.checkpoint_classifier import CheckpointClassifier, find_checkpoint
from monai_ppe.server.runtime import finalize_runtime, get_autocast_dtype, get_device, get_rank, initialize_runtime
from monai_ppe.server.training.config_runner import ConfigRunner, check_run_arguments
from monai_ppe.server.training.handlers.checkpoint import CheckpointHandler, FinalizeModelHandler
from monai_ppe.server.training.handlers.compile import CompileHandler
from monai_ppe.server.training.handlers.ensemble import EnsembleWeightHandler, FeatureScalerHandler
from monai_ppe.server.training.handlers.evaluation import (
    CalibratedLossMetric,
    PredictionWriter,
    filter_seen_images,
)
from monai_ppe.server.training.handlers.history import EpochStatsHandler, HistoryHandler, print_epoch_metrics
from monai_ppe.server.training.handlers.metrics_writer import MetricsWriter
from monai_ppe.server.training.handlers.optimization import (
    EarlyStoppingHandler,
    EpochSeedHandler,
    GradientClipHandler,
    UpdateBatchNormHandler,
)
from monai_ppe.server.training.handlers.validation import ScheduledValidationHandler, ValidationSchedule
from monai_ppe.server.training.loss import TrainingLoss
from monai_ppe.server.training.network_setup import create_classifier, prepare_network
from monai_ppe.server.training.prepare_batch import LogitModel, PrepareBatch, get_feature_extractor
from monai_ppe.server.training.pretraining import pretrain_tilenet
from monai_ppe.server.training.run_directory import RunDirectory
from monai_ppe.server.training.training_config import TrainingConfig, compute_batch_size

__all__ = [
    "BatchAugmentation",
    "BatchLoader",
    "CalibratedLossMetric",
    "CheckpointClassifier",
    "CheckpointHandler",
    "CompileHandler",
    "ConfigRunner",
    "EarlyStoppingHandler",
    "EnsembleWeightHandler",
    "EpochSeedHandler",
    "EpochStatsHandler",
    "ExportDataset",
    "Exports",
    "FeatureScalerHandler",
    "FinalizeModelHandler",
    "GradientClipHandler",
    "HistoryHandler",
    "LogitModel",
    "MetricsWriter",
    "PlaintextAugmentation",  # noqa: F822
    "PredictionWriter",
    "PrepareBatch",
    "RunDirectory",
    "ScheduledValidationHandler",
    "TrainingConfig",
    "TrainingLoss",
    "UpdateBatchNormHandler",
    "ValidationSchedule",
    "check_run_arguments",
    "compute_batch_size",
    "create_classifier",
    "filter_seen_images",
    "finalize_runtime",
    "find_checkpoint",
    "get_autocast_dtype",
    "get_copy_count",
    "get_device",
    "get_feature_extractor",
    "get_rank",
    "initialize_runtime",
    "prepare_network",
    "pretrain_tilenet",
    "print_epoch_metrics",
]


def __getattr__(name: str) -> Any:
    """Import the owner's code only for the one overlay that needs a key."""
    if name == "PlaintextAugmentation":
        from monai_ppe.owner.transforms.public_augment import PlaintextAugmentation

        return PlaintextAugmentation
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
