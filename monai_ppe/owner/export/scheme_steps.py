"""The steps of an export that depend on the kind of scheme: one that encrypts pixels, or `features`."""

from typing import Protocol

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encryptor import Encryptor
from monai_ppe.owner.export.feature_steps import FeatureSteps
from monai_ppe.owner.export.payloads import PayloadFactory, PngFactory
from monai_ppe.owner.export.self_check import run_self_check


class SchemeSteps(Protocol):
    @property
    def payload_factory(self) -> PayloadFactory:
        """What the workers stage for each image."""

    def check_plan(self) -> None:
        """Raise `PPEError` if the images that `plan_images` selected cannot be exported."""

    def check_before_encryption(self, encryptor: Encryptor) -> None:
        """Raise `PPEError` if the run must stop before it stages an image."""

    def finish_encryption(self, spec: CipherSpec) -> CipherSpec:
        """Give each staged image its final id and ciphertext, and return the export's final spec."""

    def prepare_publishing(self) -> None:
        """Save what the selected images depend on, and add the scheme's lines to the summary."""


class PixelSteps:
    """A worker stages an image's final ciphertext, so most steps have nothing to do."""

    def __init__(self, context: ExportContext, cipher: Cipher) -> None:
        self._context = context
        self._cipher = cipher
        self.payload_factory = PngFactory(cipher)

    def check_plan(self) -> None:
        pass

    def check_before_encryption(self, encryptor: Encryptor) -> None:
        run_self_check(self._context, encryptor)

    def finish_encryption(self, spec: CipherSpec) -> CipherSpec:
        return spec

    def prepare_publishing(self) -> None:
        pass


def create_scheme_steps(context: ExportContext) -> SchemeSteps:
    cipher = context.request.cipher
    return PixelSteps(context, cipher) if isinstance(cipher, Cipher) else FeatureSteps(context, cipher)
