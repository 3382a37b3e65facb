"""Validate an export's options, before any image is read."""

from dataclasses import dataclass
from pathlib import Path

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, DEFAULT_SIZE, FEATURES_SCHEME
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.path_checks import check_outside_exports, is_inside
from monai_ppe.owner.export.feature_settings import FeatureSettings
from monai_ppe.owner.export.model_settings import check_settings_are_approved, check_settings_match
from monai_ppe.owner.export.options import ExportOptions, ModelInput
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.images.volumes import VolumeSettings, count_channels
from monai_ppe.owner.index import get_sidecar_path
from monai_ppe.owner.labels.label_table import LabelTable, read_label_table
from monai_ppe.owner.sources.base import ImageSource
from monai_ppe.owner.sources.directory_source import DirectorySource
from monai_ppe.owner.sources.factory import open_source
from monai_ppe.owner.sources.header_scan import check_slices
from monai_ppe.owner.sources.tag_filter import TagFilter

MAX_IMAGE_SIZE = 4096


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    """Validated options, with the objects that they name."""

    options: ExportOptions
    source: ImageSource
    tag_filter: TagFilter
    label_table: LabelTable | None
    cipher: Cipher | FeatureSettings
    size: int
    channels: int | None  # if None, taken from the existing export or detected
    is_volume: bool | None  # likewise
    volume_settings: VolumeSettings

    def create_spec(self, channels: int, *, is_volume: bool) -> CipherSpec:
        spec = self.cipher.describe(channels, self.size, PREPROCESSING_VERSION)
        return self.volume_settings.apply_to(spec, is_volume=is_volume)


def validate_options(options: ExportOptions) -> ExportRequest:
    check_slices(options.slices)
    if len({normalize_class_name(name) for name in options.classes} - {""}) != len(options.classes):
        raise PPEError(f"--classes {','.join(options.classes)} has an empty or repeated name; list each class once.")
    if options.drop_sources and not options.prune:
        raise PPEError(f"--drop-source {options.drop_sources[0]} removes images, so it needs --prune too.")
    if options.force_redaction and options.keep_text:
        raise PPEError("--redact-text and --keep-text contradict each other; omit one.")
    scheme = options.like.cipher.scheme if options.like else options.scheme or DEFAULT_SCHEME
    if options.encoder is not None and scheme != FEATURES_SCHEME:
        raise PPEError(f"--encoder {options.encoder} needs --scheme {FEATURES_SCHEME}, and the scheme is {scheme}.")
    if options.size is not None and not 0 < options.size <= MAX_IMAGE_SIZE:
        raise PPEError(f"--size must be from 1 to {MAX_IMAGE_SIZE}, not {options.size}.")

    is_volume = _find_requested_kind(options)
    volume_settings = VolumeSettings.parse(options.depth, options.windows)

    if options.like:
        cipher = _create_cipher_from_model(options.like, options)
        volume_settings = VolumeSettings.from_spec(options.like.cipher)
        size = options.like.cipher.size
        channels: int | None = options.like.cipher.channels
    else:
        cipher = _create_cipher(scheme, options)
        size = options.size or DEFAULT_SIZE
        is_gray_source = is_volume or volume_settings.windows
        channels = options.channels or (count_channels(volume_settings.windows) if is_gray_source else None)
    check_is_approved(cipher.describe(1 if channels is None else channels, size, PREPROCESSING_VERSION), options)
    if options.like and not options.public_data:
        check_settings_are_approved(options.like.cipher, _get_user_settings(options), cipher.secret, _format_option)

    source = open_source(options.source)
    _check_paths(source, options.output_directory, cipher.secret)
    return ExportRequest(
        options=options,
        source=source,
        tag_filter=TagFilter.parse(options.where),
        label_table=None if options.labels is None else read_label_table(options),
        cipher=cipher,
        size=size,
        channels=channels,
        is_volume=is_volume,
        volume_settings=volume_settings,
    )


def _find_requested_kind(options: ExportOptions) -> bool | None:
    """Return whether the options ask for volumes, or None if they leave that open."""
    if options.slices is None:
        if options.like:
            return options.like.cipher.is_volume
        return True if options.windows or options.depth is not None else None
    if options.depth is not None or (options.like and options.like.cipher.is_volume):
        cause = "--depth applies to" if options.depth is not None else "the model of --like reads"
        raise PPEError(f"--slice {options.slices} exports 2-D images, and {cause} whole volumes; omit --slice.")
    return False


def _get_user_settings(options: ExportOptions) -> dict[str, object]:
    values = {name: getattr(options, name) for name in ("scheme", "block_size", "zones", "size", "channels", "depth")}
    values["windows"] = VolumeSettings.parse(None, options.windows).windows_text
    return {name: value for name, value in values.items() if value is not None}


def _format_option(name: str, value: object) -> str:
    if name == "windows":
        return " ".join(f"--window {window}" for window in str(value).split())
    return f"--{name.replace('_', '-')} {value}"


def _create_cipher(scheme: str, options: ExportOptions) -> Cipher | FeatureSettings:
    zones = 1 if options.zones is None else options.zones
    if scheme != FEATURES_SCHEME:
        return Cipher(options.key_file, scheme, options.block_size, zones=zones)
    if options.block_size is not None:
        raise PPEError(f"--scheme {FEATURES_SCHEME} has no blocks; omit --block-size {options.block_size}.")
    return FeatureSettings(Secret.load(options.key_file), zones)


def _create_cipher_from_model(model: ModelInput, options: ExportOptions) -> Cipher | FeatureSettings:
    check_settings_match(model.cipher, _get_user_settings(options), _format_option)
    if model.cipher.size > MAX_IMAGE_SIZE:
        raise PPEError(
            f"The model of --like reads {model.cipher.size} px, and the limit is {MAX_IMAGE_SIZE}; train another."
        )
    secret = Secret.load(options.key_file, model.key_fingerprint)
    if model.cipher.is_features:
        return FeatureSettings.from_spec(secret, model.cipher, is_public=options.public_data)
    return Cipher.from_spec(secret, model.cipher)


def check_is_approved(spec: CipherSpec, options: ExportOptions) -> None:
    if spec.is_vetted or options.public_data:
        return
    if options.like:
        raise PPEError(
            f"The model of --like reads a cipher that is not for private data: {spec.unvetted_reason}. "
            "Run it on your own machine with `monai-ppe predict`, or train a new model on a new export."
        )
    raise PPEError(
        f"These settings are not for private data: {spec.unvetted_reason}. "
        "Change them, or add --public-data if the images are public."
    )


def _check_paths(source: ImageSource, output_directory: Path, secret: Secret) -> None:
    if output_directory.exists() and not output_directory.is_dir():
        raise PPEError(f"The output directory {output_directory} is a file; give a new or empty directory.")
    if isinstance(source, DirectorySource) and (
        is_inside(output_directory, source.path) or is_inside(source.path, output_directory)
    ):
        raise PPEError(f"{output_directory} and {source.path} are nested; export to a separate directory.")
    check_outside_exports(secret.path)
    if is_inside(secret.path, output_directory) or is_inside(get_sidecar_path(secret, "index"), output_directory):
        raise PPEError(
            f"The key or its index is inside {output_directory}, and would be sent with it; keep them elsewhere."
        )
