"""The input and classes that a network was trained on, and whether an export is compatible with them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from monai_ppe.core.approved_settings import MAX_COMPONENT_COUNT
from monai_ppe.core.cipher_spec import CipherSpec, KeyScope, find_spec_mismatch
from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Manifest

# The images that a bundle's metadata declares.
EXAMPLE_CIPHER = CipherSpec(
    scheme="plain", block_size=1, key_scope=KeyScope.NONE, size=224, channels=1, preprocessing_version=1
)
_EXAMPLE_FINGERPRINT = "0" * 16
_EXAMPLE_FEATURES_CIPHER = CipherSpec.for_features(
    size=224, channels=1, preprocessing_version=1, projection=_EXAMPLE_FINGERPRINT, component_count=MAX_COMPONENT_COUNT
)


@dataclass(frozen=True)
class DataSpec:
    """The input and classes of a network.

    Args:
        cipher: the images' cipher, size and channels.
        classes: the class names, or their indices as strings if the export has no names.
        class_tags: keyed hashes of the class names.
        named_classes: whether `classes` are names.
        multi_label: whether an image can have several classes.
        text_blanked: whether burned-in text was redacted. None in checkpoints before format 3.
        key_fingerprint: the key's fingerprint, only if all images share one permutation.
    """

    cipher: CipherSpec = EXAMPLE_CIPHER
    classes: list[str] = field(default_factory=lambda: ["0", "1"])
    class_tags: list[str] = field(default_factory=list)
    named_classes: bool = False
    multi_label: bool = False
    text_blanked: bool | None = None
    key_fingerprint: str | None = None

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """Return the spec of the export that `manifest` describes."""
        has_shared_key = manifest.cipher.key_scope is KeyScope.SHARED
        return cls(
            cipher=manifest.cipher,
            classes=manifest.classes,
            class_tags=manifest.class_tags,
            named_classes=manifest.named_classes,
            multi_label=manifest.multi_label,
            text_blanked=manifest.text_blanked,
            key_fingerprint=manifest.key_fingerprint if has_shared_key else None,
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Raise `PPEError` if the cipher in `stored` is invalid."""
        values: dict[str, Any] = {**stored, "cipher": CipherSpec.from_dict(stored["cipher"])}
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain values."""
        return asdict(self) | {"cipher": self.cipher.to_dict()}

    @property
    def size(self) -> int:
        """The height and width of an image."""
        return self.cipher.size

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(C, H, W) of a ciphertext, or of one slice of a volume."""
        return self.cipher.ciphertext_shape

    def check_compatible(self, other: DataSpec, export_name: object) -> None:
        """Check that a network with this spec can read an export's images.

        Args:
            other: the export's spec.
            export_name: the export's name in the message.

        Raises:
            PPEError: the cipher or the shared key differs.
        """
        projections = (self.cipher.projection, other.cipher.projection)
        if None not in projections and len(set(projections)) > 1:
            raise PPEError(
                f"{export_name} has projection {other.cipher.projection}, and the model or the first export has "
                f"{self.cipher.projection}; vectors of two projections cannot be compared. Export again with --like."
            )
        if mismatch := find_spec_mismatch(self.cipher, other.cipher):
            raise PPEError(
                f"{export_name} has {mismatch} as the model requires; export again with the same settings, "
                "which --like model.pt takes from a trained model."
            )
        if self.key_fingerprint != other.key_fingerprint:
            raise PPEError(
                f"{export_name} has key_fingerprint {other.key_fingerprint}, and the model has {self.key_fingerprint}; "
                f"under {self.cipher.scheme} every export needs the same key."
            )

    def map_class_indices(self, other: DataSpec, export_name: object) -> list[int]:
        """Match an export's classes to these: by name, or by tag under one key.

        Args:
            other: the export's spec.
            export_name: the export's name in the message.

        Returns:
            For each of the export's classes, its index in `classes`.

        Raises:
            PPEError: the classes cannot be matched.
        """
        if self.named_classes and other.named_classes:
            expected_keys = [normalize_class_name(class_name) for class_name in self.classes]
            actual_keys = [normalize_class_name(class_name) for class_name in other.classes]
        else:
            expected_keys = self.class_tags
            actual_keys = other.class_tags
        # A finding that an export does not list is unknown, and must not be read as absent.
        is_compatible = (
            set(actual_keys) == set(expected_keys) if self.multi_label else set(actual_keys) <= set(expected_keys)
        )
        if not is_compatible or self.multi_label != other.multi_label:
            raise PPEError(
                f"The classes of {export_name}, {other.classes}, cannot be matched to the model's, {self.classes}; "
                "give each export the same names in --classes."
            )
        return [expected_keys.index(key) for key in actual_keys]


EXAMPLE_FEATURES_SPEC = DataSpec(cipher=_EXAMPLE_FEATURES_CIPHER, key_fingerprint=_EXAMPLE_FINGERPRINT)
