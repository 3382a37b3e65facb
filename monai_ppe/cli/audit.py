"""`monai-ppe audit`."""

import inspect
from typing import Any

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import PATH, encoder_option, key_file_option
from monai_ppe.cli.output import ExitStatus


@click.command("audit", cls=Command)
@click.argument("export_directory", type=PATH, metavar="EXPORT")
@key_file_option
@click.option(
    "--out", "output_directory", required=True, type=PATH, help="The directory for report.html and report.json."
)
@click.option("--thorough", is_flag=True, help="Also run the learned attacks, which take several minutes.")
@click.option("--public", type=PATH, help="Public images or volumes of the same kind, to train the attacks on.")
@encoder_option
def run_audit_command(**arguments: Any) -> CommandOutcome:
    """Attack EXPORT without the key, and report what is recovered.

    Features cannot be decrypted, so their audit reads the originals from the source.

    The exit status is 0 for "not recovered" and 4 for "recovered".
    """
    from monai_ppe.api.audit import audit_export

    report = inspect.unwrap(audit_export)(**arguments)
    return CommandOutcome(report, ExitStatus.RECOVERED if report.is_recovered else ExitStatus.OK)
