"""The function of `monai-ppe predict`."""

from typing import Literal, Unpack

from monai_ppe.api.arguments import (
    PathArgument,
    convert_location,
    convert_optional_location,
    convert_optional_path,
    convert_path,
    require_key_file,
)
from monai_ppe.api.public_function import public_function
from monai_ppe.api.source_arguments import SourceArguments, convert_source_arguments
from monai_ppe.api.summary_log import log_summary
from monai_ppe.owner.results.command_result import PredictResult
from monai_ppe.workflows.predict import pipeline


@public_function
def predict_images(
    source: PathArgument,
    output_path: PathArgument,
    *,
    model: PathArgument,
    key_file: PathArgument | None = None,
    encoder: PathArgument | None = None,
    by: Literal["image", "series", "study", "patient"] = "image",
    aggregate: Literal["mean", "max"] | None = None,
    dicom: PathArgument | None = None,
    explain: PathArgument | None = None,
    allow_empty: bool = False,
    force: bool = False,
    **source_arguments: Unpack[SourceArguments],
) -> PredictResult:
    """Classify the images under `source` on this machine. With the same `output_path`, only new or changed ones.

    Args:
        source: a directory, a file or a DICOMweb URL.
        output_path: the table to write: `.xlsx`, `.csv` or `.tsv`.
        model: the `model.pt` that training wrote.
        key_file: the key. By default, the path in `MONAI_PPE_KEY_FILE`.
        encoder: under `features`, a timm model name or a `.safetensors` file. By default, the projection's.
        by: the aggregation level of a row.
        aggregate: how a row combines its images. By default `"max"` for separate slices of a series, else `"mean"`.
        dicom: a directory or a DICOMweb URL, in which to store a Structured Report for each study.
        explain: a directory for each image's saliency map, or each volume's key slices.
        allow_empty: if `source` has no image to classify, write a table with no rows.
        force: replace a file that this function did not write.
        **source_arguments: those of `SourceArguments`. The ones for labels only assign images to patients.

    Returns:
        The rows and the counts. A file that cannot be classified raises nothing, so check `problems`.

    Raises:
        PPEError: an argument or the model is invalid, no image can be classified, or the disk or the PACS fails.
    """
    options = pipeline.PredictOptions(
        source=convert_location(source),
        output_path=convert_path(output_path),
        model=convert_path(model),
        key_file=require_key_file(key_file),
        encoder=convert_optional_location(encoder),
        by=by,
        aggregate=aggregate,
        dicom=convert_optional_location(dicom),
        explain=convert_optional_path(explain),
        allow_empty=allow_empty,
        force=force,
        **convert_source_arguments(source_arguments),
    )
    result = pipeline.predict_images(options)
    log_summary(result.lines, result.warnings, result.problems)
    return result
