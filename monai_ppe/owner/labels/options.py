"""Options that control how images are labeled."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monai_ppe.owner.tables.data_frame import DataFrame


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """The label options of `monai-ppe export`, under the same names. `labels` may also be a data frame."""

    labels: Path | DataFrame | None = None
    classes: tuple[str, ...] = ()
    multi_label: bool = False
    task: str | None = None
    folders: str | None = None
    file_column: str | None = None
    label_columns: tuple[str, ...] = ()
    patient_column: str | None = None
    split_column: str | None = None
    accession_column: str | None = None
    date_column: str | None = None
    date_order: str | None = None
    worksheet: str | None = None
    encoding: str = "utf-8-sig"

    @property
    def label_path(self) -> Path | None:
        """The label table's file. A data frame has none."""
        return self.labels if isinstance(self.labels, Path) else None

    @property
    def table_name(self) -> str:
        """What a message calls the label table. The text of a data frame would show its rows."""
        return str(self.label_path or "`labels` (a data frame)")

    @property
    def is_multi_label(self) -> bool:
        """Whether an image may have several labels. Several label columns imply that."""
        return self.multi_label or len(self.label_columns) > 1
