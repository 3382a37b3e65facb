"""Take an export's settings from a trained model or from another export: `monai-ppe export --like`."""

from pathlib import Path

from monai_ppe.owner.export import ModelInput


def read_model_input(path: str | Path) -> ModelInput:
    """Read a checkpoint, or an export's directory. Either is untrusted, so it never decides about redaction."""
    if Path(path).is_dir():
        return ModelInput.from_export(path)
    from monai_ppe.server.models.checkpoint import load_model  # imports torch

    spec = load_model(path).spec
    return ModelInput(spec.cipher, spec.key_fingerprint)
