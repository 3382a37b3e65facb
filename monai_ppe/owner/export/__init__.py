"""Encrypt an image source into an export, in steps that a later run can resume or extend.

`pipeline.py` lists the steps. The names below load on first use, so that a worker imports only what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_ppe.owner.export.options import ExportOptions, ModelInput
    from monai_ppe.owner.export.pipeline import plan_export, run_export
    from monai_ppe.owner.export.summary import ExportResult

__all__ = ["ExportOptions", "ExportResult", "ModelInput", "plan_export", "run_export"]

_MODULES = {
    "ExportOptions": "options",
    "ModelInput": "options",
    "ExportResult": "summary",
    "run_export": "pipeline",
    "plan_export": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
