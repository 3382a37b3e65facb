"""The public description of a cipher, shared by manifests, indexes, checkpoints, transforms and audits."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from typing import Any, Final, Literal, Self

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, FEATURES_SCHEME, MAX_FEATURE_ZONES, find_unapproved_reason
from monai_ppe.core.blocks import compute_zone_grid
from monai_ppe.core.errors import PPEError

BYTE_BITS = 8
PROJECTION_FINGERPRINT_PATTERN = "[0-9a-f]{16,64}"
MAX_DEPTH = 1024
ALL_SLICES: Final = "all"
_NUMBER_PATTERN = "[-+.0-9e]{1,24}"
_WINDOW_PATTERN = f"{_NUMBER_PATTERN},{_NUMBER_PATTERN}"
_WINDOWS_PATTERN = f"{_WINDOW_PATTERN}( {_WINDOW_PATTERN}){{0,2}}"

type Depth = int | Literal["all"]


def clear_masked_bits(values: Any, visible_bits: int) -> Any:
    """Set all but the highest `visible_bits` of 8-bit `values` to zero."""
    masked_bits = BYTE_BITS - visible_bits
    return values & (0xFF >> masked_bits << masked_bits)


class KeyScope(StrEnum):
    """Whether each image has its own key, all images share one, or the scheme has none."""

    IMAGE = "image"
    SHARED = "shared"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class CipherSpec:
    """All parameters that determine an image's ciphertext, except the key. A spec contains no secret.

    Under `features`, `size` and `channels` describe the plaintext that the encoder takes, and `ciphertext_shape` is
    the shape of what is sent. `for_features` builds such a spec.

    Args:
        scheme: the name of a registered scheme, such as `"tiles"`.
        block_size: the height and width of a block, in pixels. The scheme `tiles` calls a block a tile.
        zones: the number of zones per axis. Tiles are shuffled only within their zone.
        visible_bits: the number of high bits of each value that are not masked, from 1 to 8.
        key_scope: `KeyScope.IMAGE` if each image has its own key, `SHARED` if all have one, or `NONE`.
        size: the height and width of the square image, in pixels.
        channels: 1 for grayscale, or 3 for color.
        preprocessing_version: the version of the code that read, redacted and resized the image.
        projection: under `features`, the fingerprint of the secret projection, or None until one is fitted.
        component_count: the number of values that `projection` gives for an image, a perfect square.
        depth: None for 2-D images. For volumes, the number of slices, or `"all"` if each volume keeps its own.
        windows: up to three of `CENTER,WIDTH`, separated by spaces, or None if each file has its own window.

    Raises:
        PPEError: if a value has the wrong type or is out of range, if `size` is not a multiple of
            `zones * block_size`, or if a field is set that the scheme does not have.
    """

    scheme: str
    block_size: int
    zones: int = 1
    visible_bits: int = BYTE_BITS
    key_scope: KeyScope
    size: int
    channels: int
    preprocessing_version: int
    projection: str | None = None
    component_count: int | None = None
    depth: Depth | None = None
    windows: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.scheme, str):
            raise PPEError(f"scheme must be a name, not {self.scheme!r}.")
        if not isinstance(self.key_scope, KeyScope):
            raise PPEError(f"key_scope must be a KeyScope, not {self.key_scope!r}.")
        for name in ("block_size", "zones", "visible_bits", "size", "channels", "preprocessing_version"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise PPEError(f"{name} must be a positive integer, not {value!r}.")
        if self.channels not in (1, 3):
            raise PPEError(f"channels must be 1 or 3, not {self.channels}.")
        if self.visible_bits > BYTE_BITS:
            raise PPEError(f"visible_bits must be from 1 to {BYTE_BITS}, not {self.visible_bits}.")
        if self.is_features:
            self._check_features_fields()
        elif self.projection is not None or self.component_count is not None:
            raise PPEError(
                f"Only {FEATURES_SCHEME} has a projection; omit projection and component_count for {self.scheme}."
            )
        elif self.scheme != DEFAULT_SCHEME and (self.zones > 1 or self.visible_bits < BYTE_BITS):
            raise PPEError(
                f"Only {DEFAULT_SCHEME} has zones and masked bits; omit zones and visible_bits for {self.scheme}."
            )
        compute_zone_grid(self.size, self.size, self.block_size, self.zones)
        self._check_volume_fields()

    def _check_volume_fields(self) -> None:
        is_slice_count = type(self.depth) is int and 1 <= self.depth <= MAX_DEPTH
        if not is_slice_count and self.depth not in (None, ALL_SLICES):
            raise PPEError(f"depth must be from 1 to {MAX_DEPTH}, {ALL_SLICES!r} or None, not {self.depth!r:.80}.")
        if self.windows is None:
            return
        if not isinstance(self.windows, str) or not re.fullmatch(_WINDOWS_PATTERN, self.windows):
            raise PPEError(f"windows must be up to three of CENTER,WIDTH, not {self.windows!r:.80}.")

    def _check_features_fields(self) -> None:
        if self.zones > MAX_FEATURE_ZONES:
            raise PPEError(f"zones must be 1 or {MAX_FEATURE_ZONES} under {FEATURES_SCHEME}, not {self.zones}.")
        if (self.block_size, self.visible_bits, self.key_scope) != (1, BYTE_BITS, KeyScope.SHARED):
            raise PPEError(
                f"Under {FEATURES_SCHEME}, block_size, visible_bits and key_scope must be 1, {BYTE_BITS} and shared, "
                f"not {self.block_size}, {self.visible_bits} and {self.key_scope}."
            )
        if self.projection is None and self.component_count is None:
            return
        if not isinstance(self.projection, str) or not re.fullmatch(PROJECTION_FINGERPRINT_PATTERN, self.projection):
            raise PPEError(f"projection must be 16 to 64 hexadecimal digits, not {self.projection!r:.80}.")
        count = self.component_count
        if type(count) is not int or count < 1 or math.isqrt(count) ** 2 != count:
            raise PPEError(f"component_count must be a positive perfect square, not {count!r}.")

    @classmethod
    def for_features(
        cls,
        *,
        size: int,
        channels: int,
        preprocessing_version: int,
        zones: int = 1,
        projection: str | None = None,
        component_count: int | None = None,
        depth: Depth | None = None,
        windows: str | None = None,
    ) -> Self:
        """Build a spec of the scheme `features`, which has no blocks or masked bits, and one key for all images.

        Args:
            size: the height and width of the plaintext, in pixels.
            channels: the channels of the plaintext, 1 or 3.
            preprocessing_version: as for the class.
            zones: 2 if the encoder's last stages are also pooled over a grid of 2 x 2, and otherwise 1.
            projection: as for the class.
            component_count: as for the class.
            depth: as for the class.
            windows: as for the class.

        Returns:
            The spec.

        Raises:
            PPEError: if a value has the wrong type or is out of range.
        """
        return cls(
            scheme=FEATURES_SCHEME,
            block_size=1,
            zones=zones,
            key_scope=KeyScope.SHARED,
            size=size,
            channels=channels,
            preprocessing_version=preprocessing_version,
            projection=projection,
            component_count=component_count,
            depth=depth,
            windows=windows,
        )

    @property
    def is_volume(self) -> bool:
        """Whether a sample is a volume of shape (C, H, W, D), whose slices each have `ciphertext_shape`."""
        return self.depth is not None

    @property
    def is_features(self) -> bool:
        """Whether the ciphertext is a projection of an encoder's features, which cannot be decrypted."""
        return self.scheme == FEATURES_SCHEME

    @property
    def ciphertext_shape(self) -> tuple[int, int, int]:
        """The (C, H, W) of an image's or slice's ciphertext. Raises `PPEError` if `features` has no projection."""
        if not self.is_features:
            return self.channels, self.size, self.size
        if self.component_count is None:
            raise PPEError(f"projection and component_count are required under {FEATURES_SCHEME}, and are missing.")
        side = math.isqrt(self.component_count)
        return 1, side, side

    @property
    def zone_size(self) -> int:
        """The height and width of a zone, in pixels."""
        return self.size // self.zones

    @property
    def quantization_step(self) -> int:
        """The number of 8-bit values in one visible level."""
        return 2 ** (BYTE_BITS - self.visible_bits)

    @property
    def visible_mask(self) -> int:
        """The bit mask that selects the visible bits of an 8-bit value."""
        return clear_masked_bits(0xFF, self.visible_bits)

    @property
    def unvetted_reason(self) -> str | None:
        """The reason why these settings are not approved for private data, or None if they are."""
        return find_unapproved_reason(
            scheme=self.scheme,
            block_size=self.block_size,
            zones=self.zones,
            visible_bits=self.visible_bits,
            channels=self.channels,
            size=self.size,
            component_count=self.component_count,
            is_volume=self.is_volume,
        )

    @property
    def is_vetted(self) -> bool:
        """Whether these settings are approved for private data."""
        return self.unvetted_reason is None

    def to_dict(self) -> dict[str, Any]:
        """Convert the spec for JSON or a checkpoint.

        Returns:
            The fields by name, as strings and integers. A field that is None is omitted.
        """
        values = {name: value for name, value in asdict(self).items() if value is not None}
        return values | {"key_scope": self.key_scope.value}

    def to_json(self) -> str:
        """Serialize the spec.

        Returns:
            `to_dict()` as JSON text.
        """
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_dict`.

        Args:
            stored: the fields by name. Other entries are ignored.

        Returns:
            The spec.

        Raises:
            PPEError: if a field is missing or invalid.
        """
        values = {field.name: stored.get(field.name) for field in fields(cls)}
        if values["key_scope"] in list(KeyScope):
            values["key_scope"] = KeyScope(str(values["key_scope"]))
        return cls(**values)  # type: ignore[arg-type]

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Invert `to_json`.

        Args:
            text: a JSON object with the fields.

        Returns:
            The spec.

        Raises:
            ValueError: if `text` is not JSON.
            PPEError: if a field is missing or invalid.
        """
        return cls.from_dict(json.loads(text))

    @classmethod
    def from_legacy_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Read the settings of a manifest of format 1, or of a checkpoint of format 1 or 2.

        Args:
            stored: the entries of the manifest or checkpoint.

        Returns:
            The spec, which has one zone and no masked bits.

        Raises:
            PPEError: if a field is missing or invalid.
        """
        if stored.get("scheme") == "plain":
            key_scope = KeyScope.NONE
        elif stored.get("key_per_image"):
            key_scope = KeyScope.IMAGE
        else:
            key_scope = KeyScope.SHARED
        implied = {"zones": 1, "visible_bits": BYTE_BITS, "key_scope": key_scope, "preprocessing_version": 1}
        return cls.from_dict({**stored, **implied})


def find_spec_mismatch(expected: CipherSpec, actual: CipherSpec, *, strict: bool = False) -> str | None:
    """Describe the first incompatible field, such as "zones 7, not 1"; return None if there is none.

    `actual` is compatible if it can be converted to `expected` without the key. With a key per image, tiles can be
    split into smaller ones, bits can be cleared, and grayscale can be repeated as color. A different preprocessing
    version changes the pixels slightly, but not the network's input format. Nothing converts one projection's
    ciphertext to another's.

    Args:
        expected: the spec that the model or export requires.
        actual: the spec of the input.
        strict: if True, reject every difference, as when adding images to an export.
    """
    ignored_names = set()
    if not strict:
        ignored_names.add("preprocessing_version")
        if actual.channels < expected.channels and expected.key_scope is not KeyScope.SHARED:
            ignored_names.add("channels")
        if actual.block_size % expected.block_size == 0 and expected.key_scope is KeyScope.IMAGE:
            ignored_names.add("block_size")
        if actual.visible_bits > expected.visible_bits:
            ignored_names.add("visible_bits")

    if actual.is_volume != expected.is_volume:
        return "volumes, not 2-D images" if actual.is_volume else "2-D images, not volumes"
    setting_names = ("scheme", "key_scope", "depth", "windows", "size", "channels", "block_size", "zones")
    derived_names = ("visible_bits", "preprocessing_version", "projection", "component_count")
    for name in (*setting_names, *derived_names):
        expected_value = getattr(expected, name)
        actual_value = getattr(actual, name)
        if name not in ignored_names and actual_value != expected_value:
            return f"{name} {actual_value}, not {expected_value}"
    return None
