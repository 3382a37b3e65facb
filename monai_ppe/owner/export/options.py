"""The options of an export."""

from dataclasses import dataclass
from pathlib import Path

from monai_ppe.core.cipher_spec import CipherSpec, Depth, KeyScope
from monai_ppe.core.manifest import Manifest
from monai_ppe.owner.labels.options import LabelOptions


@dataclass(frozen=True)
class ModelInput:
    """A trained model's input settings. `workflows.model_spec.read_model_input` reads them from a checkpoint."""

    cipher: CipherSpec
    key_fingerprint: str | None = None  # only for schemes with a shared key

    @classmethod
    def from_export(cls, directory: str | Path) -> ModelInput:
        """Return the settings of a model trained on the export in `directory`. Raises `PPEError` if there is none."""
        manifest = Manifest.read(Path(directory))
        has_shared_key = manifest.cipher.key_scope is KeyScope.SHARED
        return cls(manifest.cipher, manifest.key_fingerprint if has_shared_key else None)


@dataclass(frozen=True, kw_only=True)
class ExportOptions(LabelOptions):
    """The options of `monai-ppe export`, under the same names; `force_redaction` is `--redact-text`.

    `windows` holds each `--window`.

    A cipher setting that is None comes from `like`, or else has its default.
    """

    source: Path | str
    output_directory: Path
    key_file: Path
    where: tuple[str, ...] = ()
    slices: str | None = None
    windows: tuple[str, ...] = ()
    depth: Depth | None = None
    scheme: str | None = None
    encoder: str | Path | None = None
    block_size: int | None = None
    zones: int | None = None
    size: int | None = None
    channels: int | None = None
    like: ModelInput | None = None
    keep_text: bool = False
    force_redaction: bool = False
    public_data: bool = False
    prune: bool = False
    drop_sources: tuple[str, ...] = ()

    @property
    def redact_text(self) -> bool:
        return self.force_redaction or not (self.keep_text or self.public_data)
