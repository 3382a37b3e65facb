"""The function of `monai-ppe link`."""

from typing import Literal

from monai_ppe.api.arguments import (
    PathArgument,
    convert_optional_location,
    convert_optional_path,
    convert_path,
    require_key_file,
)
from monai_ppe.api.public_function import public_function
from monai_ppe.api.summary_log import log_summary
from monai_ppe.owner.results import link
from monai_ppe.owner.results.command_result import LinkResult


@public_function
def link_predictions(
    predictions: PathArgument,
    output_path: PathArgument,
    *,
    key_file: PathArgument | None = None,
    by: Literal["image", "series", "study", "patient"] = "image",
    aggregate: Literal["mean", "max"] | None = None,
    dicom: PathArgument | None = None,
    positive: str | None = None,
    export: PathArgument | None = None,
    force: bool = False,
) -> LinkResult:
    """Join the server's predictions to your files, studies and patients, and score them where you hold labels.

    Args:
        predictions: a bundle's `predictions.csv`, or any table with the columns `id` and `prediction`.
        output_path: the table to write: `.xlsx`, `.csv` or `.tsv`. The metrics are written beside it.
        key_file: the key. By default, the path in `MONAI_PPE_KEY_FILE`.
        by: the aggregation level of a row.
        aggregate: how a row combines its images. By default `"max"` for separate slices of a series, else `"mean"`.
        dicom: a directory or a DICOMweb URL, in which to store a Structured Report for each study.
        positive: the positive class, if it cannot be inferred from the names.
        export: the model's training export, if the task is ambiguous.
        force: replace a file that this function did not write.

    Returns:
        The rows, the metrics and the counts. A report that cannot be stored raises nothing, so check `problems`.

    Raises:
        PPEError: an argument or the predictions are invalid, or none of their ids was exported with this key.
    """
    result = link.link_predictions(
        convert_path(predictions),
        require_key_file(key_file),
        convert_path(output_path),
        by=by,
        aggregate=aggregate,
        dicom=convert_optional_location(dicom),
        positive=positive,
        export=convert_optional_path(export),
        force=force,
    )
    log_summary(result.lines, result.warnings, result.problems)
    return result
