"""`monai-ppe link`."""

import inspect
from typing import Any

import click

from monai_ppe.cli.command import Command, CommandOutcome, create_table_outcome
from monai_ppe.cli.options import (
    PATH,
    aggregate_option,
    by_option,
    dicom_option,
    force_option,
    key_file_option,
    result_table_option,
)


@click.command("link", cls=Command)
@click.argument("predictions", type=PATH)
@key_file_option
@result_table_option
@by_option
@aggregate_option
@dicom_option
@click.option("--positive", metavar="CLASS", help="The positive class, if it cannot be inferred from the names.")
@click.option("--export", type=PATH, metavar="DIR", help="The model's training export, if the task is ambiguous.")
@force_option
def run_link_command(**arguments: Any) -> CommandOutcome:
    """Join the server's PREDICTIONS to your files, studies and patients.

    PREDICTIONS is a bundle's predictions.csv, or any table with the columns id and prediction. Where you hold labels,
    metrics with confidence intervals by patient are written beside the new table.
    """
    from monai_ppe.api.link import link_predictions

    return create_table_outcome(inspect.unwrap(link_predictions)(**arguments))
