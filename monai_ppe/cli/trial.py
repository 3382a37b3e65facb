"""`monai-ppe trial`."""

import inspect
from typing import Any

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import LOCATION, PATH
from monai_ppe.cli.output import ExitStatus
from monai_ppe.cli.source_options import add_source_options, depth_option
from monai_ppe.core.local_paths import KEY_FILE_VARIABLE


@click.command("trial", cls=Command)
@click.argument("source", type=LOCATION)
@click.option(
    "--out", "output_directory", required=True, type=PATH, help="The directory for trial.html, .csv, .svg and .json."
)
@click.option(
    "--key-file",
    type=PATH,
    envvar=KEY_FILE_VARIABLE,
    show_envvar=True,
    help="The key that you will export with. Its splits are used, and recorded.",
)
@add_source_options
@depth_option
@click.option("--size", type=int, help="The height and width that each image is resized to. The default is 224.")
@click.option("--channels", type=click.Choice([1, 3]), help="1 for grayscale, 3 for color. The default is detected.")
@click.option("--keep-text", is_flag=True, help="Do not redact burned-in text.")
@click.option(
    "--encoder",
    metavar="TIMM_NAME|FILE",
    help="The pretrained model for features and the references, or its .safetensors file. "
    "The default is tf_efficientnetv2_b0.in1k.",
)
@click.option(
    "--scheme",
    multiple=True,
    metavar="NAME",
    help="Also measure a published cipher, a plugin or plain. None is ever recommended. Repeatable.",
)
@click.option(
    "--pretrained/--no-pretrained",
    default=True,
    help="Use pretrained weights, which are downloaded once. This is the default. "
    "Without them, features runs only with --encoder.",
)
def run_trial_command(**arguments: Any) -> CommandOutcome:
    """Measure on this machine a task's AUC and leakage under each private setting, and recommend one.

    The trial sends nothing, uses no test image, and writes no plaintext image. The exit status is 3 if some files could
    not be read.
    """
    from monai_ppe.api.trial import run_trial

    result = inspect.unwrap(run_trial)(**arguments)
    return CommandOutcome(result, ExitStatus.PARTIAL if result.failed_count else ExitStatus.OK)
