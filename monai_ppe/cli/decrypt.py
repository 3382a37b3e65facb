"""`monai-ppe decrypt`."""

import inspect
from typing import Any

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import PATH, force_option, key_file_option


@click.command(cls=Command)
@click.argument("export_directory", metavar="EXPORT", type=PATH)
@click.argument("output_directory", metavar="OUT", type=PATH)
@key_file_option
@force_option
def decrypt(**arguments: Any) -> CommandOutcome:
    """Decrypt each image of EXPORT into the directory OUT."""
    from monai_ppe.api.decrypt import decrypt_export

    return CommandOutcome(inspect.unwrap(decrypt_export)(**arguments))
