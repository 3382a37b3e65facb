"""The function of `monai-ppe decrypt`."""

from dataclasses import dataclass
from pathlib import Path

from monai_ppe.api.arguments import PathArgument, convert_path, require_key_file
from monai_ppe.api.public_function import public_function
from monai_ppe.core.job_result import JobResult
from monai_ppe.core.progress import logger
from monai_ppe.owner.export.decrypt import write_plaintext_files


@dataclass(frozen=True)
class DecryptResult(JobResult):
    """The result of `decrypt`.

    Attributes:
        output_directory: holds `<id>.png` for each image, or `<id>.nii.gz` for each volume.
        sample_count: the number of those files.
    """

    output_directory: Path
    sample_count: int


@public_function
def decrypt_export(
    export_directory: PathArgument,
    output_directory: PathArgument,
    *,
    key_file: PathArgument | None = None,
    force: bool = False,
) -> DecryptResult:
    """Write the plaintext of each sample of an export, as it was after windowing, redaction and resizing.

    Args:
        export_directory: the export.
        output_directory: where the plaintext is written.
        key_file: the key. By default, the path in `MONAI_PPE_KEY_FILE`.
        force: replace an existing file that has other content.

    Returns:
        The directory and the count.

    Raises:
        PPEError: the key is another one, the scheme is `features`, or a sample is corrupt. The others are then written.
    """
    directory = convert_path(output_directory)
    sample_count = write_plaintext_files(convert_path(export_directory), directory, require_key_file(key_file), force)
    logger.info("Decrypted %d images into %s.", sample_count, directory)
    return DecryptResult(directory, sample_count)
