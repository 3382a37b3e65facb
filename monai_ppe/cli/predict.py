"""`monai-ppe predict`."""

import inspect
from typing import Any

import click

from monai_ppe.cli.command import Command, CommandOutcome, create_table_outcome
from monai_ppe.cli.options import (
    LOCATION,
    PATH,
    aggregate_option,
    by_option,
    dicom_option,
    encoder_option,
    force_option,
    key_file_option,
    result_table_option,
)
from monai_ppe.cli.source_options import add_source_options


@click.command("predict", cls=Command)
@click.argument("source", type=LOCATION)
@click.option("--model", required=True, type=PATH, help="The model.pt that training wrote.")
@key_file_option
@encoder_option
@result_table_option
@add_source_options
@by_option
@aggregate_option
@dicom_option
@click.option(
    "--explain", type=PATH, metavar="DIR", help="Draw each image's saliency map, or each volume's key slices."
)
@click.option("--allow-empty", is_flag=True, help="If SOURCE has no image to classify, write a table with no rows.")
@force_option
def run_predict_command(**arguments: Any) -> CommandOutcome:
    """Classify the images under SOURCE on this machine.

    SOURCE is a directory, a file or a DICOMweb URL. Images are read and encrypted as the model's training images were,
    and none is sent. The exit status is 3 if some could not be classified.

    Images are assigned to patients as by export, and --labels, --folders and the other label options serve only that.
    """
    from monai_ppe.api.predict import predict_images

    return create_table_outcome(inspect.unwrap(predict_images)(**arguments))
