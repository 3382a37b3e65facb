"""The arguments that select and label source images."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, TypedDict

from monai_ppe.api.arguments import PathArgument, Strings, convert_path, convert_strings
from monai_ppe.owner.tables.data_frame import DataFrame


class SourceArguments(TypedDict, total=False):
    """The keyword arguments that `export_dataset`, `predict_images` and `run_trial` share. Each is optional.

    Attributes:
        where: DICOM filters, each `"TAG=A,B"` or `"TAG!=A"`.
        slice: take these slices of a series, volume or multi-frame file as separate 2-D images.
        window: up to three intensity windows, each `"lung"`, `"soft-tissue"`, `"bone"`, `"brain"` or `"CENTER,WIDTH"`.
        labels: a data frame, or a CSV, TSV, xlsx, xls or ods file. By default, directory names give the classes.
        classes: the class names, in order. Only names listed here are written to an export.
        multi_label: whether a label cell lists findings, separated by `|`, `;` or a comma.
        task: the name of the labeling task. By default, the label column's heading.
        folders: what the subdirectories represent.
        file_column: the column of paths, names or SOP Instance UIDs.
        label_column: the label column, or one 0/1 column for each finding.
        patient_column: the column of patient ids.
        split_column: the column of train, validation or test.
        accession_column: the column of accession numbers, to label by study.
        date_column: the column of study dates, to label by patient and date.
        date_order: how to read a date like 01/02/2026.
        worksheet: the worksheet to read, if several hold labels.
        encoding: the encoding of a CSV or TSV file, if not UTF-8.
    """

    where: Strings | None
    slice: Literal["all", "middle"] | int | None
    window: Strings | None
    labels: PathArgument | DataFrame | None
    classes: Strings | None
    multi_label: bool
    task: str | None
    folders: Literal["classes", "patients", "none"] | None
    file_column: str | None
    label_column: Strings | None
    patient_column: str | None
    split_column: str | None
    accession_column: str | None
    date_column: str | None
    date_order: Literal["dmy", "mdy", "ymd"] | None
    worksheet: str | None
    encoding: str | None


def convert_source_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `SourceArguments` as the fields of `ExportOptions` and `PredictOptions`."""
    fields = {name: value for name, value in arguments.items() if value is not None}
    fields["where"] = convert_strings(fields.get("where"))
    fields["windows"] = convert_strings(fields.pop("window", None))
    fields["label_columns"] = convert_strings(fields.pop("label_column", None))
    fields["slices"] = str(fields.pop("slice")) if "slice" in fields else None
    classes = fields.get("classes") or ()
    fields["classes"] = tuple(classes.split(",") if isinstance(classes, str) else classes)
    if isinstance(labels := fields.get("labels"), str | PathLike):
        fields["labels"] = convert_path(labels)
    return fields
