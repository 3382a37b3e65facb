"""The options, the error handling and the exit status that all commands share."""

import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from monai_ppe.cli.output import ExitStatus, print_json, print_log
from monai_ppe.core.errors import PPEError, format_error, format_os_error

if TYPE_CHECKING:
    from monai_ppe.owner.results.command_result import CommandResult

_IS_JSON = "monai_ppe.is_json"  # a key of `Context.meta`


class CommandOutcome(NamedTuple):
    """What a command's function returns: the result for `--json`, and the exit status."""

    result: object
    status: ExitStatus = ExitStatus.OK


def create_table_outcome(result: CommandResult) -> CommandOutcome:
    return CommandOutcome(result, ExitStatus.PARTIAL if result.problems else ExitStatus.OK)


class Command(click.Command):
    """A subcommand with `--json`, `--quiet` and `--verbose`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(["--json"], is_flag=True, help="Print only the result or the error, as one JSON object."),
            click.Option(["--quiet", "-q"], is_flag=True, help="Print only warnings and errors."),
            click.Option(["--verbose", "-v"], is_flag=True, help="Also print each step, and each message's time."),
        ]

    def invoke(self, ctx: click.Context) -> None:
        is_json, is_quiet, is_verbose = (ctx.params.pop(name) for name in ("json", "quiet", "verbose"))
        if is_quiet and is_verbose:
            raise click.UsageError("--quiet and --verbose contradict each other; omit one.", ctx)
        with print_log(is_json=is_json, is_quiet=is_quiet, is_verbose=is_verbose):
            outcome = super().invoke(ctx)
        if is_json:
            print_json(self.name, outcome.status, result=outcome.result)
        if outcome.status is not ExitStatus.OK:
            sys.exit(outcome.status.value)


class CommandGroup(click.Group):
    """Reports every error of a subcommand, including those in its arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_IS_JSON] = "--json" in args  # a usage error leaves the subcommand's options unparsed
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            message = f"{error.option_name} is not an option of monai-ppe itself; put options after the command's name."
            _print_json_error(ctx, message, ExitStatus.USAGE_ERROR)
            raise click.UsageError(message, ctx) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit, BrokenPipeError:
            raise
        except click.UsageError as error:
            _print_json_error(ctx, error.format_message(), ExitStatus.USAGE_ERROR)
            raise
        except (PPEError, OSError) as error:
            message = format_os_error(error) if isinstance(error, OSError) else str(error)
            _print_json_error(ctx, message)
            raise click.ClickException(message) from None
        except KeyboardInterrupt:
            _print_json_error(ctx, "The command was interrupted; run it again.")
            raise
        except Exception as error:
            _print_json_error(ctx, f"Internal error, {type(error).__name__}: {format_error(error)}")
            raise


def _print_json_error(context: click.Context, message: str, status: ExitStatus = ExitStatus.ERROR) -> None:
    if context.meta[_IS_JSON]:
        print_json(context.invoked_subcommand, status, error=message)
