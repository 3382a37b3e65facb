"""The `monai-ppe` command. Each subcommand imports what it needs when it runs, so that startup stays fast."""

import click

from monai_ppe import __version__
from monai_ppe.cli.accept_index import accept_index
from monai_ppe.cli.audit import run_audit_command
from monai_ppe.cli.bundle import run_bundle_command
from monai_ppe.cli.command import CommandGroup
from monai_ppe.cli.decrypt import decrypt
from monai_ppe.cli.demo import run_demo_command
from monai_ppe.cli.export import export
from monai_ppe.cli.keygen import keygen
from monai_ppe.cli.ledger import run_ledger_command
from monai_ppe.cli.link import run_link_command
from monai_ppe.cli.predict import run_predict_command
from monai_ppe.cli.trial import run_trial_command


@click.group("monai-ppe", cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Encrypt medical images perceptually with a secret key, so that an untrusted server can train on them."""


main.add_command(keygen)
main.add_command(run_trial_command)
main.add_command(export)
main.add_command(decrypt)
main.add_command(run_audit_command)
main.add_command(run_link_command)
main.add_command(run_predict_command)
main.add_command(run_ledger_command)
main.add_command(accept_index)
main.add_command(run_bundle_command)
main.add_command(run_demo_command)
