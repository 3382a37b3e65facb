"""`monai-ppe demo`."""

from pathlib import Path

import click

from monai_ppe.cli.command import Command, CommandOutcome
from monai_ppe.cli.options import PATH
from monai_ppe.core.progress import logger


@click.command("demo", cls=Command)
@click.option(
    "--data", "data_directory", type=PATH, help="Class directories, or the COVID-19 Radiography Database as downloaded."
)
@click.option("--method", type=click.Choice(["tiles", "ahmad", "qi"]), default="tiles", show_default=True)
@click.option(
    "--out",
    "output_directory",
    type=PATH,
    help="A new directory for the results. The default is ppe-demo, numbered if it exists.",
)
@click.option("--epochs", type=click.IntRange(1), help="Override the number of epochs of each network.")
def run_demo_command(
    data_directory: Path | None, method: str, output_directory: Path | None, epochs: int | None
) -> CommandOutcome:
    """Encrypt, train, evaluate, link and attack, then write an HTML report.

    With no --data it runs offline on synthetic chest phantoms.
    """
    from monai_ppe.workflows.demo.run import run_demo

    report = run_demo(data_directory, method, output_directory, epochs)
    logger.info("Open %s", report)
    return CommandOutcome({"report": report})
