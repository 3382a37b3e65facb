"""`monai-ppe bundle`."""

from pathlib import Path

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import PATH
from monai_ppe.core.progress import logger
from monai_ppe.workflows.assets import BUNDLES
from monai_ppe.workflows.bundle_copy import copy_bundle


@click.command("bundle", cls=Command)
@click.argument("name", type=click.Choice(BUNDLES), metavar="NAME")
@click.argument("directory", type=PATH, metavar="DIR")
@click.option("--model", type=PATH, help="A trained model.pt to publish: the copy gets its weights and describes it.")
def run_bundle_command(name: str, directory: Path, model: Path | None) -> CommandOutcome:
    """Copy a bundle into the new or empty directory DIR.

    NAME is tilenet_classification, efficientnet_classification, convmixer_classification or feature_classification.
    """
    copy_bundle(name, directory, model)
    config = directory / "configs" / ("inference.yaml" if model else "train.yaml")
    logger.info("python -m monai.bundle run --config_file %s --dataset_dir EXPORT --output_dir RUN", config)
    return CommandOutcome({"directory": directory, "config_file": config})
