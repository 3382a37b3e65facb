"""The owner's index: one SQLite file beside each key, which covers every export made with it.

This package holds all the SQL. Each module is one table or concern, with named queries that return typed records.
"""

from monai_ppe.owner.index.connection import accept_outdated_index, open_index, open_temporary_index
from monai_ppe.owner.index.database import Index, get_sidecar_path
from monai_ppe.owner.index.rollback_detection import GAP_WARNING

__all__ = ["GAP_WARNING", "Index", "accept_outdated_index", "get_sidecar_path", "open_index", "open_temporary_index"]
