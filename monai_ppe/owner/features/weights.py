"""Find a timm model's safetensors weights, on Hugging Face or in a file. No other weight format is ever read."""

import hashlib
import json
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from monai_ppe.core.errors import PPEError, format_error

DEFAULT_ENCODER = "tf_efficientnetv2_b0.in1k"
WEIGHTS_SUFFIX = ".safetensors"
_HUB_FILENAME = "model.safetensors"
_MODEL_NAME = re.compile(r"\w[\w.-]{0,99}")  # excludes timm's `hf-hub:` and `local-dir:`, which load a config


class EncoderDownloadError(PPEError):
    """An encoder's weights are not in the Hugging Face cache, and cannot be downloaded."""


def is_file_reference(name_or_file: str | Path) -> bool:
    """Return whether `name_or_file` is a path, as opposed to a timm model name."""
    text = str(name_or_file)
    return isinstance(name_or_file, Path) or text.endswith(WEIGHTS_SUFFIX) or Path(text).exists() or "/" in text


def resolve_model_name(name: str) -> str | None:
    """Return `name` with its pretrained tag, such as `resnet18.a1_in1k`, or None if timm has no such model."""
    if name == DEFAULT_ENCODER:  # importing timm takes seconds
        return name
    import timm

    if not _MODEL_NAME.fullmatch(name) or not timm.is_model(name):
        return None
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        return None
    architecture = name.partition(".")[0]
    return f"{architecture}.{config.tag}" if config and config.tag else architecture


def read_model_name(path: Path) -> str:
    """Return the timm model of a weights file: the file's stem, or the model in timm's `config.json` beside it."""
    name = resolve_model_name(path.stem) or resolve_model_name(_read_configured_name(path.with_name("config.json")))
    if name is None:
        raise PPEError(
            f"Encoder file {path} names no timm model; name it after its model, as in "
            f"{DEFAULT_ENCODER}{WEIGHTS_SUFFIX}, or keep timm's config.json beside it."
        )
    return name


def download_weights(name: str) -> Path:
    """Return the weights file of a timm model from the Hugging Face cache, after downloading it if necessary."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    repository = _get_repository(name)
    cached_path = try_to_load_from_cache(repository, _HUB_FILENAME)
    if isinstance(cached_path, str):
        return Path(cached_path)
    try:
        get_hf_file_metadata(hf_hub_url(repository, _HUB_FILENAME))  # offline, a download retries for 25 s
        return Path(hf_hub_download(repository, _HUB_FILENAME))
    except Exception as error:
        raise EncoderDownloadError(
            f"Encoder {name} could not be downloaded ({format_error(error)}). Connect to huggingface.co, or save "
            f"{_HUB_FILENAME} of huggingface.co/{repository} as {name}{WEIGHTS_SUFFIX} and give that file."
        ) from error


def read_weights(path: Path) -> tuple[bytes, str]:
    """Return the content of a safetensors file and its SHA-256 digest."""
    try:
        content = path.read_bytes()
        safe_open(path, "numpy")  # validates the header and the length
    except SafetensorError as error:
        raise PPEError(
            f"Encoder file {path} is not a safetensors file ({format_error(error)}); "
            "download it again, or convert it with safetensors.torch.save_file."
        ) from None
    except OSError as error:
        raise PPEError(f"Encoder file {path} cannot be read ({error.strerror}); check the path.") from None
    return content, hashlib.sha256(content).hexdigest()


def _get_repository(name: str) -> str:
    if name == DEFAULT_ENCODER:
        return f"timm/{name}"
    import timm

    config = timm.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        raise PPEError(f"Encoder {name} has no weights on Hugging Face; give a {WEIGHTS_SUFFIX} file instead.")
    return str(config.hf_hub_id)


def _read_configured_name(config_path: Path) -> str:
    try:
        config = json.loads(config_path.read_bytes())
        tag = config.get("pretrained_cfg", {}).get("tag")
        return f"{config['architecture']}.{tag}" if tag else str(config["architecture"])
    except OSError, ValueError, KeyError, AttributeError:
        return ""
