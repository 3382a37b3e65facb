"""The options that select and label source images."""

from collections.abc import Callable
from typing import Any

import click

from monai_ppe.cli.options import PATH


def _parse_depth(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "all":
        return text
    try:
        return int(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither all nor a number of slices.") from None


where_option = click.option(
    "--where",
    multiple=True,
    metavar="TAG=A,B|TAG!=A",
    help="Select only the DICOM images whose tag has, or does not have, one of these values. It may be repeated.",
)
slice_option = click.option(
    "--slice",
    metavar="all|middle|N",
    help="Take these slices of a series, volume or multi-frame file as separate 2-D images.",
)
window_option = click.option(
    "--window",
    multiple=True,
    metavar="NAME|CENTER,WIDTH",
    help="The intensity window of volumes or of their slices: lung, soft-tissue, bone, brain, or two numbers. "
    "Repeat for channels.",
)
depth_option = click.option(
    "--depth",
    metavar="all|N",
    callback=_parse_depth,
    help="The number of slices of each volume. The default, all, keeps every slice.",
)

_LABEL_OPTIONS = (
    click.option(
        "--labels", type=PATH, help="A CSV, TSV, xlsx, xls or ods table. Without one, directory names give the classes."
    ),
    click.option(
        "--classes",
        metavar="A,B",
        help="The class names, in order. Only names listed here are written to the export.",
    ),
    click.option("--multi-label", is_flag=True, help="A label cell lists findings, separated by | or ; or a comma."),
    click.option(
        "--task", metavar="NAME", help="The name of the labeling task. By default, the label column's heading."
    ),
    click.option(
        "--folders", type=click.Choice(["classes", "patients", "none"]), help="What the subdirectories represent."
    ),
    click.option("--file-column", help="The label table's column of paths, names or SOP Instance UIDs."),
    click.option("--label-column", multiple=True, help="The label column. Repeat for 0/1 findings."),
    click.option("--patient-column", help="The column of patient ids."),
    click.option("--split-column", help="The column of train, validation or test."),
    click.option("--accession-column", help="The column of accession numbers, to label by study."),
    click.option("--date-column", help="The column of study dates, to label by patient and date."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read a date like 01/02/2026."),
    click.option("--worksheet", help="The worksheet to read, if several hold labels."),
    click.option("--encoding", help="The encoding of a CSV or TSV table, if not UTF-8."),
)


def add_source_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add these options to `command`, which receives each under its name in `SourceArguments`."""
    for option in reversed((where_option, slice_option, window_option, *_LABEL_OPTIONS)):
        command = option(command)
    return command
