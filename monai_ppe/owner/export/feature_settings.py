"""The settings that a run requests under the scheme `features`."""

from dataclasses import dataclass

from monai_ppe.core.approved_settings import FEATURES_SCHEME
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.feature_cipher import describe_projection, load_spec_projection
from monai_ppe.owner.features.projection import Projection

_MIN_SIZE = 16  # px


@dataclass(frozen=True)
class FeatureSettings:
    """Takes the place of a `Cipher` in a request. Only `--like` gives a `projection` in advance."""

    secret: Secret
    zones: int
    projection: Projection | None = None

    @classmethod
    def from_spec(cls, secret: Secret, spec: CipherSpec, *, is_public: bool) -> FeatureSettings:
        """Load the projection of `--like`. Public and private images never share one: they would be known pairs."""
        projection = load_spec_projection(secret, spec)
        if projection.is_public and not is_public:
            raise PPEError(
                f"Projection {spec.projection} of --like was fitted on public images, which reveal it, so it cannot "
                "protect private ones. Add --public-data if these are public too, or run `monai-ppe predict`."
            )
        if is_public and not projection.is_public:
            raise PPEError(
                f"Projection {spec.projection} of --like protects private images, and public images would reveal it. "
                "Run `monai-ppe predict` on them instead, or omit --like to fit another projection."
            )
        return cls(secret, projection.zones, projection)

    def describe(self, channels: int, size: int, preprocessing_version: int) -> CipherSpec:
        if self.projection:
            return describe_projection(self.projection, preprocessing_version)
        if size < _MIN_SIZE:
            raise PPEError(f"--size must be at least {_MIN_SIZE} under --scheme {FEATURES_SCHEME}, not {size}.")
        return CipherSpec.for_features(
            size=size, channels=channels, zones=self.zones, preprocessing_version=preprocessing_version
        )
