"""Take cipher settings from a model. The server wrote the model, so it must never raise what is revealed."""

from collections.abc import Callable, Mapping

from monai_ppe.core.approved_settings import (
    DEFAULT_SCHEME,
    DEFAULT_SIZE,
    MIN_ZONE_SIZE,
    TILE_SIZE,
    get_max_visible_bits,
)
from monai_ppe.core.cipher_spec import CipherSpec, find_spec_mismatch
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import get_sidecar_path, open_index

type SettingFormatter = Callable[[str, object], str]  # formats a setting as an option or as a keyword argument


def check_settings_match(
    spec: CipherSpec, user_settings: Mapping[str, object], format_setting: SettingFormatter
) -> None:
    """`user_settings` holds the fields of `CipherSpec` that the user gave beside the model."""
    for name, value in user_settings.items():
        if value != getattr(spec, name):
            raise PPEError(
                f"The model reads {name} {getattr(spec, name)}, not {value}; omit {format_setting(name, value)}."
            )


def check_settings_are_approved(
    spec: CipherSpec, user_settings: Mapping[str, object], secret: Secret, format_setting: SettingFormatter
) -> None:
    """Reject a setting that reveals more than the default, unless the user gave it or has exported with it."""
    unapproved_names = [name for name in _find_revealing_settings(spec) if name not in user_settings]
    if unapproved_names and not has_exported_with(spec, secret):
        raise create_approval_error([format_setting(name, getattr(spec, name)) for name in unapproved_names])


def has_exported_with(spec: CipherSpec, secret: Secret) -> bool:
    """Return whether private images were sent under this key with `spec`, or with a cipher that reduces to it."""
    if not get_sidecar_path(secret, "index").exists():
        return False
    with open_index(secret, write=False, allow_outdated=True) as index:
        return is_derivable(spec, index.exports.list_private_ciphers())


def is_derivable(spec: CipherSpec, sent_specs: list[CipherSpec]) -> bool:
    return any(sent.channels == spec.channels and find_spec_mismatch(spec, sent) is None for sent in sent_specs)


def create_approval_error(settings: list[str]) -> PPEError:
    return PPEError(
        f"The model asks for {' and '.join(settings)}, which reveals more than the default, and this key has not "
        "exported private images that way. A model comes from the untrusted side, so if you accept that, add it "
        "yourself. `monai-ppe predict` sends nothing, and runs any model."
    )


def _find_revealing_settings(spec: CipherSpec) -> list[str]:
    window_names = ["windows"] if spec.windows else []  # a narrow window shows what the masked bits would hide
    if spec.scheme != DEFAULT_SCHEME:
        return ["scheme", *window_names]
    is_revealing = {
        "zones": spec.zones > 1,
        "size": spec.size > DEFAULT_SIZE or spec.zone_size < MIN_ZONE_SIZE,
        "block_size": spec.block_size > TILE_SIZE,
        "visible_bits": spec.visible_bits > get_max_visible_bits(spec.channels, spec.size, spec.zones),
    }
    return [name for name, reveals_more in is_revealing.items() if reveals_more] + window_names
