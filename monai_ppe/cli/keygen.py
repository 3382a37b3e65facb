"""`monai-ppe keygen`."""

from pathlib import Path

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import PATH
from monai_ppe.core.progress import logger


@click.command(cls=Command)
@click.argument("key_file", metavar="KEYFILE", type=PATH)
def keygen(key_file: Path) -> CommandOutcome:
    """Create a secret key that only you can read."""
    from monai_ppe.owner.cipher.keys import generate_key

    fingerprint = generate_key(key_file)
    logger.info(
        "Wrote %s, fingerprint %s. Back it up with the files beside it, and never send it.", key_file, fingerprint
    )
    return CommandOutcome({"key_file": key_file, "fingerprint": fingerprint})
