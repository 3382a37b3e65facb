"""`monai-ppe ledger`."""

from pathlib import Path

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import PATH, force_option, key_file_option
from monai_ppe.core.progress import logger


@click.command("ledger", cls=Command)
@key_file_option
@click.option("--out", "output_path", required=True, type=PATH, help="The page to write, ending in .html.")
@force_option
def run_ledger_command(key_file: Path, output_path: Path, force: bool) -> CommandOutcome:
    """List every export made with a key, for a privacy officer.

    The page gives dates, counts, cipher settings, digests and the audits' verdicts. It holds no patient detail.
    """
    from monai_ppe.owner.results.ledger import write_ledger

    logger.info(write_ledger(key_file, output_path, force=force))
    return CommandOutcome({"output_path": output_path})
