"""`monai-ppe accept-index`."""

from pathlib import Path

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import key_file_option
from monai_ppe.core.progress import logger


@click.command("accept-index", cls=Command)
@key_file_option
@click.option("--force", is_flag=True, help="Record the loss even if the generation counter was restored too.")
def accept_index(key_file: Path, force: bool) -> CommandOutcome:
    """Continue from an older index, or from none, when the latest one is lost.

    The index then has no record of the lost exports: their patients may get another split, and copies of their
    images are not excluded. Every later export, score and ledger carries a warning.
    """
    from monai_ppe.owner.cipher.keys import Secret
    from monai_ppe.owner.index import GAP_WARNING, accept_outdated_index

    is_changed = accept_outdated_index(Secret.load(key_file), force=force)
    if is_changed:
        logger.warning("Accepted the index of %s. %s", key_file, GAP_WARNING)
    else:
        logger.info("The index of %s is the latest; nothing was changed.", key_file)
    return CommandOutcome({"key_file": key_file, "is_changed": is_changed})
