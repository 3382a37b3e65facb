"""The function of `monai-ppe trial`."""

from typing import Literal, Unpack

from monai_ppe.api.arguments import (
    PathArgument,
    Strings,
    convert_location,
    convert_optional_location,
    convert_path,
    convert_strings,
    find_key_file,
)
from monai_ppe.api.option_names import format_options
from monai_ppe.api.public_function import public_function
from monai_ppe.api.source_arguments import SourceArguments, convert_source_arguments
from monai_ppe.api.summary_log import log_summary
from monai_ppe.core.progress import logger
from monai_ppe.workflows.trial import run
from monai_ppe.workflows.trial.result import TrialResult


@public_function
def run_trial(
    source: PathArgument,
    output_directory: PathArgument,
    *,
    key_file: PathArgument | None = None,
    size: int | None = None,
    channels: int | None = None,
    depth: Literal["all"] | int | None = None,
    keep_text: bool = False,
    encoder: PathArgument | None = None,
    scheme: Strings | None = None,
    pretrained: bool = True,
    **source_arguments: Unpack[SourceArguments],
) -> TrialResult:
    """Measure on this machine a task's AUC and leakage under each private setting, and recommend one.

    Args:
        source: a directory or a DICOMweb URL.
        output_directory: where `trial.html`, `.csv`, `.svg` and `.json` are written.
        key_file: the key that you will export with, whose splits are used and recorded. By default, the path in
            `MONAI_PPE_KEY_FILE`, or else a temporary key.
        size: the width and height that images are letterboxed to. The default is 224.
        channels: 1 or 3. By default, detected from the images.
        depth: the number of slices of each volume. By default, all.
        keep_text: do not redact burned-in text.
        encoder: a timm model name or a `.safetensors` file, for `features` and the references.
        scheme: published ciphers, plugins or `"plain"`, to measure too. None is ever recommended.
        pretrained: use pretrained weights, which are downloaded once. Without them, `features` needs `encoder`.
        **source_arguments: `labels`, `classes`, `where` and the others of `SourceArguments`.

    Returns:
        The measurements and the recommendation.

    Raises:
        PPEError: an argument is invalid, `encoder` cannot be loaded, or the labels define no AUC.
    """
    location = convert_location(source)
    key_path = find_key_file(key_file)
    preprocessing = {"size": size, "channels": channels, "depth": depth, "keep_text": keep_text}
    suggested_options = format_options({"key_file": key_path or "KEY", **source_arguments, **preprocessing})
    options = run.TrialOptions(
        source={"source": location, **convert_source_arguments(source_arguments), **preprocessing},
        output_directory=convert_path(output_directory),
        key_file=key_path,
        encoder=convert_optional_location(encoder),
        schemes=convert_strings(scheme),
        pretrained=pretrained,
        export_arguments=(location, "OUT", *suggested_options),
    )
    result = run.run_trial(options, on_progress=logger.info)
    report_line = f"Private report: {options.output_directory / 'trial.html'}"
    log_summary([result.recommendation.verdict, report_line], result.recommendation.cautions)
    return result
