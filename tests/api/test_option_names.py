import ast
import inspect
import re
from pathlib import Path

import click
import pytest
from helpers import ROOT

import monai_ppe
from monai_ppe.api.option_names import format_options, get_argument_name, translate_message
from monai_ppe.cli import main

FUNCTION_BY_COMMAND = {
    "export": "export_dataset",
    "decrypt": "decrypt_export",
    "audit": "audit_export",
    "link": "link_predictions",
    "predict": "predict_images",
    "trial": "run_trial",
}


def list_options(command):
    options = [parameter for parameter in main.commands[command].params if isinstance(parameter, click.Option)]
    return [option for option in options if option.name not in ("json", "quiet", "verbose")]


@pytest.mark.parametrize(("command", "function_name"), FUNCTION_BY_COMMAND.items())
def test_function_takes_exactly_the_options_of_its_command(command, function_name):
    function = getattr(monai_ppe, function_name)
    parameters = inspect.signature(function).parameters
    command_names = {parameter.name for parameter in main.commands[command].params}
    assert set(parameters) == command_names - {"json", "quiet", "verbose"}
    documentation = function.__doc__ + monai_ppe.SourceArguments.__doc__
    for option in list_options(command):
        assert get_argument_name(option.opts[0], parameters) == option.name
        assert f" {option.name}: " in documentation
        if option.is_flag:
            assert translate_message(option.opts[0], parameters) == f"`{option.name}=True`"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("They are kept until you add --prune.", "They are kept until you add `prune=True`."),
        ("Export with --zones 7, or without zones.", "Export with `zones=7`, or without zones."),
        ("Choose --slice all, --slice middle or --slice N", "Choose `slice='all'`, `slice='middle'` or `slice` N"),
        ("--classes omits a; correct --classes.", "`classes` omits a; correct `classes`."),
        ("as with --where 'EchoTime=5'.", "as with `where='EchoTime=5'`."),
        ("or add --no-pretrained.", "or add `pretrained=False`."),
        ("--out must end in .csv", "`output_path` must end in .csv"),
        ("Run `monai-ppe keygen`, and the command again.", "Run `generate_key`, and the function again."),
        ("run `monai-ppe accept-index --key-file k`", "run `monai-ppe accept-index --key-file k`"),
        ("copy it with `aws s3 sync --delete DIR URL`", "copy it with `aws s3 sync --delete DIR URL`"),
        ("scans/--size, a--prune.png and --size.png", "scans/--size, a--prune.png and --size.png"),
    ],
)
def test_message_names_arguments(message, expected):
    assert translate_message(message, ["output_path"]) == expected


def test_every_option_in_a_message_exists_and_is_translated():
    known_options = {
        name for command in FUNCTION_BY_COMMAND for option in list_options(command) for name in option.opts
    } | {"--no-pretrained"}
    directories = ("audit", "owner", "workflows/predict", "workflows/trial")
    paths = [path for name in directories for path in (ROOT / "monai_ppe" / name).rglob("*.py")]
    nodes = [node for path in paths if "transforms" not in path.parts for node in ast.walk(ast.parse(path.read_text()))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    messages = [re.sub(r"`[^`]*(`|$)", "", text) for text in texts]
    assert {option for message in messages for option in re.findall(r"--[a-z][a-z-]+", message)} <= known_options
    assert [message for message in messages if re.search(r"--[a-z]", translate_message(message, []))] == []


def test_arguments_become_options_that_parse_to_the_same_values():
    arguments = {"where": ("A=1", "B=2"), "labels": Path("a b.csv"), "keep_text": True, "prune": False, "size": 64}
    words = format_options({"key_file": "KEY", "classes": ["a", "b"], "task": None, **arguments})
    parsed = main.commands["export"].make_context("export", ["source", "out", *words]).params
    assert {name: parsed[name] for name in arguments} == arguments
    assert (parsed["classes"], parsed["task"]) == ("a,b", None)
