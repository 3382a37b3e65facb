"""A checkpoint's settings and class names. Its network is loaded only if the cache does not suffice."""

import gc
import hashlib
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import compute_class_set_id
from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.core.predictions import compute_model_fingerprint
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.workers import start_workers
from monai_ppe.owner.features.feature_cipher import open_cipher
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.images.volumes import VolumeSettings
from monai_ppe.owner.index import get_sidecar_path, open_index
from monai_ppe.owner.index.history import History
from monai_ppe.owner.results.aggregation import ModelInfo
from monai_ppe.owner.results.class_mapping import UNNAMED_CLASSES_WARNING, find_training_run
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.workflows.predict.cache import CacheKey, EntryKind, PredictCache
from monai_ppe.workflows.predict.encryption import FrameEncryptor

if TYPE_CHECKING:
    from monai_ppe.workflows.predict.inference import InferenceEngine

_WORKER_MODULES = ("monai_ppe.workflows.predict.encryption", "monai_ppe.owner.cipher.kernels")


class _CheckpointSummary(NamedTuple):
    spec: DataSpec
    fingerprint: str
    seen_ids: frozenset[str]
    ood_detector: MahalanobisDetector | None


class TrainedModel:
    """A checkpoint, with its class names and its training images' modalities from the index. Close it after use."""

    def __init__(
        self, path: Path, secret: Secret, encoder: str | Path | None, windows: Sequence[str], cache: PredictCache
    ) -> None:
        self._path = path
        self._secret = secret
        self._encoder = encoder
        self._engine: InferenceEngine | None = None
        self._encryptor: FrameEncryptor | None = None
        self.digest = _compute_file_digest(path)
        self._load_summary(cache)
        spec = self._summary.spec
        self.input_spec = _apply_windows(spec.cipher, windows)

        names = spec.classes if spec.named_classes else None
        training_run = None
        self.modalities: set[str] = set()
        if get_sidecar_path(secret, "index").exists():
            with open_index(secret, write=False, allow_outdated=True) as index:
                history = History(index)
                class_set = compute_class_set_id(spec.class_tags)
                if training_run := find_training_run(class_set, len(spec.classes), history.list_runs(), secret):
                    names = names or training_run.classes
                self.modalities = history.list_modalities(self._summary.seen_ids)
        self.info = ModelInfo(
            classes=names or spec.classes,
            multi_label=spec.multi_label,
            fingerprint=self._summary.fingerprint,
            task_number=training_run.task_number if training_run else None,
            has_names=bool(names),
        )

    @property
    def is_volume(self) -> bool:
        """Whether the model classifies volumes."""
        return self.input_spec.is_volume

    @property
    def is_text_redacted(self) -> bool:
        """Whether the training images were redacted."""
        spec = self._summary.spec
        return spec.cipher.key_scope is KeyScope.IMAGE if spec.text_blanked is None else spec.text_blanked

    def load_engine(self) -> InferenceEngine:
        """Return the network, which the first call loads."""
        if self._engine is None:
            _import_torch()
            from monai_ppe.workflows.predict.inference import InferenceEngine

            self._engine = InferenceEngine(self._path)
            if _compute_file_digest(self._path) != self.digest:
                raise PPEError(f"{self._path} changed during this run; run the command again when training has ended.")
        return self._engine

    def load_encryptor(self) -> FrameEncryptor:
        """Return the model's cipher under the key, which the first call checks and loads."""
        if self._encryptor is None:
            spec = self._summary.spec
            cipher = open_cipher(Secret.load(self._secret.path, spec.key_fingerprint), spec.cipher, self._encoder)
            self._encryptor = FrameEncryptor(cipher, self._summary.ood_detector)
        return self._encryptor

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()

    def list_warnings(self) -> list[str]:
        warnings = [] if self.info.has_names else [UNNAMED_CLASSES_WARNING]
        cipher = self._summary.spec.cipher
        if cipher.preprocessing_version != PREPROCESSING_VERSION:
            warnings.append(
                f"The model was trained on images of preprocessing version {cipher.preprocessing_version}, and these "
                f"have version {PREPROCESSING_VERSION}. Its results may differ slightly from earlier ones."
            )
        if self._summary.ood_detector is None and not cipher.is_features:
            warnings.append("The checkpoint has no out-of-distribution detector, so such images are not flagged.")
        return warnings

    def list_notes(self) -> list[str]:
        cipher = self._summary.spec.cipher
        if cipher.key_scope is not KeyScope.IMAGE or cipher.is_vetted:
            return []
        return [
            f"The model's cipher is not for private data: {cipher.unvetted_reason}. "
            "That is harmless here, because no image is sent."
        ]

    def _load_summary(self, cache: PredictCache) -> None:
        key = CacheKey(EntryKind.MODEL, (self.digest, self._encoder))
        self._summary: _CheckpointSummary = cache.load_entry(key)
        if self._summary is None:
            for module in _WORKER_MODULES:  # every file is to be classified, so the workers load while torch does
                start_workers(module)
            network = self.load_engine().network
            self._summary = _CheckpointSummary(
                spec=network.spec,
                fingerprint=compute_model_fingerprint(self._path),
                seen_ids=network.seen_ids or frozenset(),
                ood_detector=network.ood_detector,
            )
            self.load_encryptor()  # a wrong key or encoder is rejected before anything is cached
            cache.save_entry(key, self._summary)


def _compute_file_digest(path: Path) -> str:
    """The fingerprint is too short for a cache key. A missing file has no digest, and `load_model` reports it."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _apply_windows(spec: CipherSpec, windows: Sequence[str]) -> CipherSpec:
    """`--window` stands in for a volume's or a slice's own window, where the model was trained on those."""
    requested = VolumeSettings.parse(spec.depth, windows)
    if requested.windows_text in (None, spec.windows):
        return spec
    if spec.windows or len(windows) > 1:
        trained_windows = f"the windows {spec.windows}" if spec.windows else "one window"
        raise PPEError(f"The model reads {trained_windows}, not {requested.windows_text}; omit --window.")
    return requested.apply_to(spec, is_volume=spec.is_volume)


def _import_torch() -> None:
    """The import allocates many objects and no garbage, so collecting during it would waste a second."""
    if "torch" in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        import_module("torch")
        gc.freeze()
    finally:
        gc.enable()
