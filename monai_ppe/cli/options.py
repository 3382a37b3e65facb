"""Options that several commands share."""

from pathlib import Path
from typing import Any

import click

from monai_ppe.core.local_paths import KEY_FILE_VARIABLE, check_local_path


class _Location(click.ParamType):
    """A path or a DICOMweb URL."""

    name = "location"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # as from an unset shell variable; `Path` would read it as the working directory
            self.fail("the path is empty; give one, or . for the working directory.", param, ctx)
        return value


class _LocalPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        check_local_path(str(value))
        return super().convert(LOCATION.convert(value, param, ctx), param, ctx)


LOCATION = _Location()
PATH = _LocalPath(path_type=Path, readable=False)

key_file_option = click.option(
    "--key-file",
    required=True,
    type=PATH,
    envvar=KEY_FILE_VARIABLE,
    show_envvar=True,
    help="The key file that keygen created.",
)

encoder_option = click.option(
    "--encoder",
    metavar="TIMM_NAME|FILE",
    help="Under features, the pretrained model or its .safetensors file. By default, the one that the projection was "
    "fitted with, or tf_efficientnetv2_b0.in1k for a new projection.",
)

# The options that `link` and `predict` share.
result_table_option = click.option(
    "--out", "output_path", required=True, type=PATH, help="The table to write: .xlsx, .csv or .tsv."
)
by_option = click.option(
    "--by",
    type=click.Choice(["image", "series", "study", "patient"]),
    default="image",
    show_default=True,
    help="The aggregation level of a row.",
)
aggregate_option = click.option(
    "--aggregate",
    type=click.Choice(["mean", "max"]),
    help="How a row or a report combines its images. By default max if it has separate slices of a series, else mean.",
)
dicom_option = click.option(
    "--dicom", metavar="DIR|URL", help="Store a Structured Report for each study, in a directory or by DICOMweb."
)
force_option = click.option("--force", is_flag=True, help="Replace a file that this command did not write.")
