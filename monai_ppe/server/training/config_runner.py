"""Runs a config's steps. It rejects a mistyped override first, and reports invalid input as one line."""

import difflib
import gc
import os
import re
import sys
import traceback
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow
from monai.bundle.utils import DEFAULT_MLFLOW_SETTINGS

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.server.runtime import get_world_size

_RUNNER_ID = "runner"
_SECTIONS = ("train", "validate")
_MONAI_KEYS = {"_meta_", "imports", "initialize", "run", "finalize", *DEFAULT_MLFLOW_SETTINGS["configs"]}


class ConfigRunner:
    """Validates and runs the config that holds this object under the id `runner`.

    Args:
        known_settings: the config's own keys, separated by spaces. Any other key must be referenced in the config.
        number_settings: the keys whose value is a non-negative number, separated by spaces.
    """

    def __init__(self, known_settings: str = "", number_settings: str = "") -> None:
        self.known_settings = known_settings.split()
        self.number_settings = number_settings.split()

    def run(self, steps_id: str) -> None:
        """Validate the config's settings, and then evaluate a list of its expressions in order.

        Args:
            steps_id: the id of the list.

        Raises:
            PPEError: a setting is unknown or has an invalid value.
            SystemExit: under `python -m monai.bundle`, the cause of a failure is invalid input.
        """
        parser = self._find_parser()
        # MONAI searches every module whose name starts with "monai" for short class names, which would match ours.
        parser.locator.excludes = [*parser.locator.excludes, "monai_ppe"]
        try:
            _check_setting_names(parser, {steps_id, *self.known_settings})
            _check_setting_values(parser, self.number_settings)
            if _is_command_line():
                _check_none_overrides(parser, sys.argv)
            for index in range(len(parser[steps_id])):
                step_id = f"{steps_id}::{index}"
                parser.get_parsed_content(step_id)
                parser.ref_resolver.remove_resolved_content(step_id)  # so that a second run evaluates it again
        except Exception as error:
            message = _find_input_error_message(error)
            if message is not None and _is_command_line():
                raise SystemExit(f"Error: {message}") from None
            raise

    def find_bundle_root(self) -> str:
        """Locate the bundle, since `monai.bundle.load` does not pass its directory to the config.

        Returns:
            The parent of the config's directory `configs`. Outside a workflow or a bundle, the working directory.
        """
        for workflow in _iter_live_objects(ConfigWorkflow):
            if self._is_defined_in(vars(workflow).get("parser")) and workflow.config_root_path.name == "configs":
                return str(workflow.config_root_path.parent)
        return "."

    def _find_parser(self) -> ConfigParser:
        for parser in _iter_live_objects(ConfigParser):
            if self._is_defined_in(parser):
                return parser
        raise PPEError(f"No config has this ConfigRunner under the id {_RUNNER_ID}; define it there.")

    def _is_defined_in(self, parser: ConfigParser | None) -> bool:
        return parser is not None and parser.ref_resolver.resolved_content.get(_RUNNER_ID) is self


def check_run_arguments(dataset_dir: object, output_dir: object, checkpoint: str | None = None) -> None:
    """Check the arguments that every run needs. This is a step of the run, so MONAI can verify a bundle without data.

    Args:
        dataset_dir: the config's setting.
        output_dir: the config's setting.
        checkpoint: the file that the run reads, if any.

    Raises:
        PPEError: a directory is not given, `checkpoint` does not exist, or `torchrun` lacks the distributed overlay.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > get_world_size():
        raise PPEError("Under torchrun, add configs/multi_gpu_train.yaml to --config_file.")
    if not dataset_dir or not output_dir:
        raise PPEError("Give both --dataset_dir EXPORT and --output_dir RUN.")
    if "://" in str(output_dir):
        scheme = str(output_dir).partition("://")[0]  # the rest may hold a password
        raise PPEError(f"--output_dir {scheme}://... is a URL; give a local directory, and upload it afterwards.")
    if checkpoint is not None and not Path(checkpoint).is_file():
        raise PPEError(
            f"There is no checkpoint {checkpoint}; train first with that --output_dir, or give --checkpoint."
        )


def _iter_live_objects[T](object_type: type[T]) -> Iterator[T]:
    """MONAI gives an expression no handle on its workflow or parser, so they are found among the live objects."""
    return (candidate for candidate in _iter_candidates() if object_type in type(candidate).__mro__)


def _iter_candidates() -> Iterator[Any]:
    """The objects whose methods are on the call stack come first, since a scan of the heap takes about 0.4 s."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        yield frame.f_locals.get("self")
    yield from gc.get_objects()


def _check_setting_names(parser: ConfigParser, own_keys: set[str]) -> None:
    config = parser.get()
    actual_keys = list(config)
    for section in _SECTIONS:
        actual_keys += [f"{section}::{name}" for name in config.get(section, {})]
    references = re.findall(r"@(\w+)(::\w+)?", " ".join(_iter_strings(config)))
    referenced_keys = {name for name, _ in references} | {name + child for name, child in references}
    known_keys = {key.replace("#", "::") for key in own_keys} | _MONAI_KEYS | (referenced_keys & set(actual_keys))
    for name in actual_keys:
        if name not in known_keys:
            (nearest,) = difflib.get_close_matches(name, sorted(known_keys - _MONAI_KEYS), n=1, cutoff=0)
            message = f"This config has no setting {name}; the nearest is {nearest}. The file starts with its settings."
            raise PPEError(message.replace("::", "#"))


def _check_setting_values(parser: ConfigParser, number_settings: list[str]) -> None:
    for name, value in parser.get().items():
        # The command line parses these as strings, and every non-empty string is true.
        if isinstance(value, str) and value in ("false", "true"):
            raise PPEError(f"{name} is the string {value!r}; write {value.title()}, with a capital letter.")
        is_expression = isinstance(value, str) and value.startswith(("$", "@"))
        is_number = isinstance(value, int | float) and value >= 0
        if name in number_settings and not (is_number or is_expression or value is None):
            raise PPEError(f"{name} must be a number that is at least 0, not {value!r}.")


def _check_none_overrides(parser: ConfigParser, arguments: list[str]) -> None:
    """MONAI discards an override whose value is None, which would leave the default in effect."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    for option, value in pairwise(words):
        if option.startswith("--") and value == "None" and parser.get(option.removeprefix("--")) is not None:
            raise PPEError(f"MONAI ignores {option} None; disable the setting with False or 0.")


def _iter_strings(config: object) -> Iterator[str]:
    if isinstance(config, str):
        yield config
    elif isinstance(config, dict | list):
        for child in config.values() if isinstance(config, dict) else config:
            yield from _iter_strings(child)


def _find_input_error_message(error: BaseException) -> str | None:
    """MONAI wraps an exception in several of its own. Return the message of the cause, if that is invalid input."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, PPEError):
            return str(cause).strip().rpartition("PPEError: ")[2]  # a loader's worker prepends its traceback
        if isinstance(cause, TypeError) and "unexpected keyword argument" in str(cause):
            return format_error(cause)  # a mistyped argument of a component; Python suggests the nearest
        cause = cause.__cause__
    return None


def _is_command_line() -> bool:
    """A program that runs a bundle receives the exception itself."""
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)
    return main_spec is not None and main_spec.name == "monai.bundle.__main__"
