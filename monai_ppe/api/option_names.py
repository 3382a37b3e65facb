"""Convert between a command's options and its function's arguments, in messages and in suggested commands."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from os import PathLike
from typing import Any

_FUNCTION_BY_COMMAND = {
    "monai-ppe export": "export_dataset",
    "monai-ppe keygen": "generate_key",
    "monai-ppe predict": "predict_images",
}
_FLAGS = (
    "--allow-empty",
    "--dry-run",
    "--force",
    "--keep-text",
    "--multi-label",
    "--no-pretrained",
    "--pretrained",
    "--prune",
    "--public-data",
    "--redact-text",
    "--thorough",
)
_CHOICES = "all|middle|mean|max|patients|classes|none|tiles|features|dmy|mdy|ymd|image|series|study|patient"
_WORD_END = r"(?![\w/-]|[.,]\w)"  # so that a path or a longer name does not match
_MESSAGE_PATTERN = re.compile(
    rf"""
    (?P<shell_command>`[^`]*`)
    | (?<![^\s(])(?P<option>--[a-z]+(?:-[a-z]+)*){_WORD_END}
      (?P<value>\ (?:(?P<literal>\d+|'[^']*')|(?P<choice>{_CHOICES})){_WORD_END})?
    | (?<=\b[Tt]he\ )command\b | (?<=\b[Tt]his\ )command\b | (?<=\bsame\ )command\b
    """,
    re.VERBOSE,
)


def get_argument_name(option: str, parameter_names: Collection[str]) -> str:
    """Return the argument that stands for `option` in a function with these `parameter_names`."""
    if option == "--out":
        return "output_path" if "output_path" in parameter_names else "output_directory"
    return option.removeprefix("--").removeprefix("no-").replace("-", "_")


def translate_message(message: str, parameter_names: Collection[str]) -> str:
    """Rewrite each option in `message` as an argument: `add --prune` becomes "add `prune=True`"."""
    return _MESSAGE_PATTERN.sub(partial(_translate_match, parameter_names), message)


def format_options(arguments: Mapping[str, Any]) -> list[str]:
    """Return the command-line options that equal these keyword `arguments`."""
    words = []
    for name, value in arguments.items():
        option = f"--{name.replace('_', '-')}"
        match value:
            case None | False | ():
                pass
            case True:
                words.append(option)
            case [*items] if name == "classes":
                words += [option, ",".join(items)]
            case [*items]:
                words += [word for item in items for word in (option, item)]
            case str() | int() | PathLike():
                words += [option, str(value)]
            case _:  # a data frame
                words += [option, name.upper()]
    return words


def _translate_match(parameter_names: Collection[str], match: re.Match[str]) -> str:
    if shell_command := match["shell_command"]:
        function_name = _FUNCTION_BY_COMMAND.get(shell_command.strip("`"))
        return f"`{function_name}`" if function_name else shell_command
    if not (option := match["option"]):
        return "function"
    name = get_argument_name(option, parameter_names)
    if option in _FLAGS:
        return f"`{name}={not option.startswith('--no-')}`{match['value'] or ''}"
    if match["value"]:
        return f"`{name}={match['literal'] or repr(match['choice'])}`"
    return f"`{name}`"
