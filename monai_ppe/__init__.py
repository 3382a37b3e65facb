"""Perceptual encryption for MONAI. Public names load on first use, so commands start without torch."""

from importlib import import_module
from typing import Any

__version__ = "0.5.0"

_MODULE_BY_NAME = {
    "PPEError": "core.errors",
    "export_dataset": "api.export",
    "decrypt_export": "api.decrypt",
    "audit_export": "api.audit",
    "link_predictions": "api.link",
    "predict_images": "api.predict",
    "run_trial": "api.trial",
    "SourceArguments": "api.source_arguments",
    "ExportResult": "owner.export.summary",
    "DecryptResult": "api.decrypt",
    "AuditReport": "audit.report",
    "LinkResult": "owner.results.command_result",
    "PredictResult": "owner.results.command_result",
    "TrialResult": "workflows.trial.result",
    "Cipher": "owner.cipher.cipher",
    "CipherSpec": "core.cipher_spec",
    "Plan": "owner.cipher.plan",
    "Scheme": "owner.cipher.schemes",
    "register_scheme": "owner.cipher.schemes",
    "generate_key": "owner.cipher.keys",
    "LoadEncrypted": "owner.transforms.load",
    "LoadEncryptedd": "owner.transforms.load",
    "ViewerReader": "owner.transforms.reader",
    "RedactText": "owner.transforms.redact",
    "RedactTextd": "owner.transforms.redact",
    "PerceptualEncrypt": "owner.transforms.encrypt",
    "PerceptualEncryptd": "owner.transforms.encrypt",
    "PerceptualDecrypt": "owner.transforms.decrypt",
    "PerceptualDecryptd": "owner.transforms.decrypt",
    "CanonicalizeTiles": "server.data.tiles.canonicalize",
    "CanonicalizeTilesd": "server.data.tiles.canonicalize",
    "BlockOrient": "server.data.transforms",
    "RandBlockOrient": "server.data.transforms",
    "RandBlockOrientd": "server.data.transforms",
    "BlockOrientDataset": "server.data.transforms",
    "TileNet": "server.models.networks.tilenet",
    "ZoneNet": "server.models.networks.zonenet",
    "PermutedConvMixer": "server.models.networks.convmixer",
    "Exports": "server.data.exports",
    "load_model": "server.models.checkpoint",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
