"""Decrypt a whole export."""

import gzip
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write, encode_png, read_png
from monai_ppe.core.manifest import Export, get_image_path
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.path_checks import check_outside_exports
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.features.feature_cipher import create_decryption_error
from monai_ppe.owner.images.volumes.writing import encode_nifti


class Decryptor:
    """Decrypts the images of one export. An instance is small enough to send to a worker."""

    def __init__(self, export: Export, key_file: Path) -> None:
        if export.manifest.cipher.is_features:
            raise create_decryption_error(str(export.directory))
        self.directory = export.directory
        self.manifest = export.manifest
        self.secret = Secret.load(key_file, export.manifest.key_fingerprint)
        specs = {channels: export.manifest.get_cipher(channels) for channels in (1, 3)}
        self.ciphers = {channels: Cipher.from_spec(self.secret, spec) for channels, spec in specs.items()}

    def __call__(self, image_id: str) -> np.ndarray:
        spec = self.manifest.cipher
        encrypted_pixels = read_png(get_image_path(self.directory, image_id), spec.size, spec.depth)
        cipher = self.ciphers[len(encrypted_pixels)]
        return cipher.decrypt(encrypted_pixels[None], [image_id])[0]


def write_plaintext_files(directory: Path, output_directory: Path, key_file: Path, force: bool = False) -> int:
    """Write `<id>.png` to `output_directory` for each image, or `<id>.nii.gz` for each volume. Return the count.

    A corrupt image does not stop the others. An existing file with other content is replaced only with `force`.
    """
    export = Export(directory)
    decryptor = Decryptor(export, key_file)
    image_ids = export.ids
    check_outside_exports(output_directory)
    output_directory.mkdir(0o700, parents=True, exist_ok=True)
    with ProcessPool() as pool:
        results = pool.map(
            partial(_decrypt_to_file, decryptor, output_directory, force), image_ids, len(image_ids), "decrypting"
        )
        errors = [error for _, error in results if error]
    if errors:
        raise PPEError(f"{len(errors)} of {len(image_ids)} images could not be decrypted. {errors[0]}")
    return len(image_ids)


def _decrypt_to_file(decryptor: Decryptor, output_directory: Path, force: bool, image_id: str) -> None:
    plaintext = decryptor(image_id)
    is_volume = decryptor.manifest.cipher.is_volume
    path = output_directory / f"{image_id}{'.nii.gz' if is_volume else '.png'}"
    if force or not path.exists():
        with atomic_write(path, "wb", private=True) as file:
            file.write(encode_nifti(plaintext) if is_volume else encode_png(plaintext))
    elif not _has_equal_pixels(path, plaintext):
        raise PPEError(f"{path} already exists with other content; move the file, or add --force to replace it.")


def _has_equal_pixels(path: Path, image: np.ndarray) -> bool:
    try:
        if image.ndim == 4:
            return gzip.decompress(path.read_bytes()) == gzip.decompress(encode_nifti(image))
        return np.array_equal(read_png(path, image.shape[-1]), image)
    except PPEError, OSError, EOFError, zlib.error:
        return False
