"""`monai-ppe export`."""

import inspect
import os
from typing import Any

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import LOCATION, PATH, encoder_option, key_file_option
from monai_ppe.cli.output import ExitStatus
from monai_ppe.cli.source_options import add_source_options, depth_option
from monai_ppe.core.approved_settings import FEATURES_SCHEME


@click.command(cls=Command)
@click.argument("source", type=LOCATION)
@click.argument("output_directory", metavar="OUT", type=PATH)
@key_file_option
@add_source_options
@depth_option
@click.option("--dry-run", is_flag=True, help="Read only the headers, print the plan, and write nothing.")
@click.option("--prune", is_flag=True, help="Remove images whose files are deleted, unselected or without a row.")
@click.option(
    "--drop-source",
    multiple=True,
    metavar="SOURCE",
    help="With --prune, remove every image that came from this other source. Repeatable.",
)
@click.option(
    "--zones",
    type=int,
    metavar="N",
    help="Let the server see which of N x N zones contains a tile. The default, 1, reveals least; "
    "the maximum is 8, or 2 under features.",
)
@click.option("--size", type=int, help="The width and height that images are letterboxed to. The default is 224.")
@click.option("--channels", type=click.Choice([1, 3]), help="Grayscale or color. By default, detected from the images.")
@click.option(
    "--like",
    type=PATH,
    metavar="MODEL|EXPORT",
    help="Take the cipher's settings, and any projection, from a trained model.pt or an export. "
    "Any that reveal more than the default must be given too, unless this key has exported them.",
)
@click.option("--keep-text", is_flag=True, help="Do not redact burned-in text.")
@click.option("--redact-text", is_flag=True, help="Redact burned-in text even under --public-data.")
@click.option("--scheme", help="tiles, the default, or features. Other schemes are broken, and need --public-data.")
@encoder_option
@click.option("--block-size", type=int, help="The tile size in pixels. Under tiles, more than 2 needs --public-data.")
@click.option("--public-data", is_flag=True, help="The images are public: allow any cipher, keep text, skip checks.")
def export(**arguments: Any) -> CommandOutcome:
    """Encrypt the images under SOURCE into the directory OUT.

    Run the command again to resume, or to add new files. The exit status is 3 if some files could not be read.
    """
    _preload_workers(arguments)
    from monai_ppe.api.export import export_dataset

    summary = inspect.unwrap(export_dataset)(**arguments)
    return CommandOutcome(summary, ExitStatus.PARTIAL if summary.failed_count else ExitStatus.OK)


def _preload_workers(arguments: dict[str, Any]) -> None:
    """A rerun may need no worker, so it starts them on demand."""
    from monai_ppe.owner.common.workers import start_workers

    if arguments["dry_run"]:
        start_workers("monai_ppe.owner.sources.header_scan")
    elif not os.path.exists(os.path.join(arguments["output_directory"], "manifest.json")):
        start_workers("monai_ppe.owner.export.encrypt")
        start_workers("monai_ppe.owner.cipher.kernels")
        if arguments["scheme"] == FEATURES_SCHEME:
            start_workers("monai_ppe.owner.features.network")
