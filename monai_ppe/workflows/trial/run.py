"""The steps of a trial."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, DEFAULT_SIZE, FEATURES_SCHEME
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret, generate_key
from monai_ppe.owner.common.path_checks import check_outside_exports
from monai_ppe.owner.export import ExportOptions
from monai_ppe.owner.features.encoder import Encoder, load_encoder
from monai_ppe.owner.features.weights import EncoderDownloadError
from monai_ppe.owner.index import open_index
from monai_ppe.workflows.trial.comparison import TrialPlan, compare_settings
from monai_ppe.workflows.trial.loading import load_trial_dataset
from monai_ppe.workflows.trial.report import write_trial_report
from monai_ppe.workflows.trial.result import TrialResult

_NO_PRETRAINED_REASON = "--no-pretrained disables the default encoder; omit it, or give a weights file as --encoder."
_UNRECORDED_SPLITS_NOTE = (
    "No --key-file was given, so these splits are not recorded: a later export may test on images that this trial "
    "used. Give the key that you will export with to keep its test images unseen."
)


@dataclass(frozen=True, kw_only=True)
class TrialOptions:
    """The options of `monai-ppe trial`.

    Args:
        source: the source, label and volume options of `export`, by their names in `ExportOptions`.
        output_directory: where the report is written.
        key_file: the key whose splits are used and recorded. If None, a temporary key is used.
        encoder: a timm model name or a weights file. If None, the default encoder is used where it is available.
        schemes: further schemes to measure, which are never recommended.
        pretrained: whether the default pretrained weights may be used, and downloaded.
        export_arguments: the `source` options as the user typed them, for the commands that the report suggests.
    """

    source: dict[str, Any]
    output_directory: Path
    key_file: Path | None = None
    encoder: str | Path | None = None
    schemes: tuple[str, ...] = ()
    pretrained: bool = True
    export_arguments: tuple[str, ...] = ()


def run_trial(options: TrialOptions, on_progress: Callable[[str], None] = lambda message: None) -> TrialResult:
    """Measure the accuracy and leakage of each setting, recommend one, and write the report. Nothing is printed.

    Args:
        options: the images, the settings and the output directory.
        on_progress: receives the file summary, and a line for each measurement as it completes.

    Returns:
        The measurements and the recommendation.

    Raises:
        PPEError: an option is invalid, `options.encoder` cannot be loaded, or the labels define no AUC.
    """
    check_outside_exports(options.output_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        key_file = options.key_file or Path(temporary_directory, "trial.key")
        if options.key_file is None:
            generate_key(key_file)
        export_options = ExportOptions(
            **options.source, output_directory=Path(temporary_directory, "export"), key_file=key_file
        )
        size = export_options.size or DEFAULT_SIZE
        secret = Secret.load(key_file)
        public_ciphers = _create_public_ciphers(options.schemes, secret, size)
        named_encoder = None if options.encoder is None else load_encoder(options.encoder)
        options.output_directory.mkdir(0o700, parents=True, exist_ok=True)
        dataset, source = load_trial_dataset(export_options, size)
        if options.key_file is None:
            source = replace(source, notes=[_UNRECORDED_SPLITS_NOTE, *source.notes])
        for line in source.file_summary:
            on_progress(line)

        # The download comes last, so that no invalid option waits for it.
        encoder, missing_reason = (named_encoder, "") if named_encoder else _find_default_encoder(options.pretrained)
        plan = TrialPlan(
            secret=secret,
            encoder=encoder,
            missing_encoder_reason=missing_reason,
            public_ciphers=public_ciphers,
            pretrained=options.pretrained,
        )
        result = compare_settings(dataset, source, plan, on_progress)

    write_trial_report(options.output_directory, result, options.export_arguments, options.encoder)
    if options.key_file:  # last, so that a failed trial stores no split
        with open_index(secret, write=True) as index:
            index.splits.merge_snapshot(source.planned_splits)
            index.commit_generation()
    return result


def _create_public_ciphers(schemes: tuple[str, ...], secret: Secret, size: int) -> list[Cipher]:
    """Return a cipher for each of `schemes` that a trial does not measure by default."""
    names = [name for name in dict.fromkeys(schemes) if name not in (DEFAULT_SCHEME, FEATURES_SCHEME)]
    ciphers = [Cipher(secret, name) for name in names]
    for cipher in ciphers:
        if size % cipher.block_size:
            raise PPEError(
                f"--scheme {cipher.scheme.name} has blocks of {cipher.block_size} px, which do not divide the image "
                f"size {size}; give a multiple of {cipher.block_size} as --size."
            )
    return ciphers


def _find_default_encoder(pretrained: bool) -> tuple[Encoder | None, str]:
    """Return the default encoder, or None and the reason why it is unavailable."""
    if not pretrained:
        return None, _NO_PRETRAINED_REASON
    try:
        return load_encoder(), ""
    except EncoderDownloadError as error:
        return None, str(error)
