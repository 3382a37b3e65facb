"""Generate the bundles' configs from one source: `python tools/bundles/generate.py`.

A bundle must be self-contained, so each has a full copy of the component graph. `shared/` has that graph, as Jinja
templates. Each bundle's directory has its `settings.yaml`, and its own parts of `metadata.json` and `README.md`.
Overlays and `pretrain.yaml` are not generated.
"""

import json
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

SOURCE_DIRECTORY = Path(__file__).parent
BUNDLES_DIRECTORY = SOURCE_DIRECTORY.parents[1] / "bundles"
BUNDLE_NAMES = ("tilenet", "efficientnet", "convmixer", "feature")

_TEMPLATES = Environment(
    loader=FileSystemLoader(SOURCE_DIRECTORY / "shared"),
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)


def render_bundle(name: str) -> dict[Path, str]:
    """Render the generated files of one bundle.

    Args:
        name: one of `BUNDLE_NAMES`.

    Returns:
        The text of each file, by its path.
    """
    bundle_text = (SOURCE_DIRECTORY / name / "settings.yaml").read_text()
    title, _, bundle_text = bundle_text.partition("\n")
    settings, _, components = bundle_text.partition("\nnetwork_def:")
    bundle_config = yaml.safe_load(bundle_text)
    untrained = _format_untrained_network(bundle_config)
    texts = {
        "train.yaml": _render_config(
            "train.yaml", title=title, settings=settings, components=components, bundle_config=bundle_config
        ),
        "evaluate.yaml": _render_config("score.yaml", evaluating=True, untrained=untrained),
        "inference.yaml": _render_config("score.yaml", evaluating=False, untrained=untrained),
        "metadata.json": _render_metadata(name),
    }
    for stem in ("train", "inference"):  # `monai.bundle.load` reads only JSON
        texts[f"{stem}.json"] = json.dumps(yaml.safe_load(texts[f"{stem}.yaml"]), indent=4) + "\n"
    for file_name in ("multi_gpu_train.yaml", "logging.conf"):
        texts[file_name] = (SOURCE_DIRECTORY / "shared" / file_name).read_text()
    root = BUNDLES_DIRECTORY / f"{name}_classification"
    files = {root / "configs" / file_name: text for file_name, text in texts.items()}
    return files | {root / "docs" / "README.md": _render_readme(name)}


def _render_config(template_name: str, **values: Any) -> str:
    """Render a config, and append the lists of its keys, by which it detects a mistyped override."""
    text = _TEMPLATES.get_template(template_name).render(values)
    config = yaml.safe_load(text)
    keys = list(config)
    for section in ("train", "validate"):
        keys += [f"{section}#{key}" for key in config.get(section, {})]
    number_keys = [key for key, value in config.items() if type(value) in (int, float) and key != "batch_size"]
    lists = {"known_settings": " ".join(keys), "number_settings": " ".join(number_keys)}
    return text + yaml.safe_dump(lists, width=110)


def _format_untrained_network(bundle_config: dict[str, Any]) -> str:
    """Return the bundle's default network as one line of YAML, without pretrained weights."""
    arguments = {}
    for name, value in bundle_config["network_def"].items():
        if name not in ("_target_", "bundle_root", "dataset_dir", "output_dir", "finetune_from", "pretrained"):
            is_reference = isinstance(value, str) and value.startswith("@")
            arguments[name] = bundle_config[value[1:]] if is_reference else value
    return yaml.safe_dump(arguments, default_flow_style=True, sort_keys=False, width=200).strip()


def _render_metadata(name: str) -> str:
    shared = json.loads((SOURCE_DIRECTORY / "shared" / "metadata.json").read_text())
    bundle_config = json.loads((SOURCE_DIRECTORY / name / "metadata.json").read_text())
    example_input = shared["network_data_format"]["inputs"]["image"]
    example_input["spatial_shape"] = bundle_config.pop("spatial_shape", example_input["spatial_shape"])
    return json.dumps(shared | bundle_config, indent=4) + "\n"


def _render_readme(name: str) -> str:
    """The bundle's own page ends in a table of its overlays, whose rows are appended to the shared table."""
    introduction, _, overlay_rows = (
        (SOURCE_DIRECTORY / name / "README.md").read_text().partition("\n| Config | What it does |\n|---|---|\n")
    )
    return _TEMPLATES.get_template("README.md").render(introduction=introduction, overlay_rows=overlay_rows)


if __name__ == "__main__":
    for bundle_name in BUNDLE_NAMES:
        for path, content in render_bundle(bundle_name).items():
            path.write_text(content)
