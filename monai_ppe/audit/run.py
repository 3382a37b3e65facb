"""Run the attacks on a sample of an export, decide the verdict, and write the report."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from monai_ppe.audit.attack_result import (
    REGION_LIMIT,
    ImageResult,
    compute_baseline_scores,
    get_mean_nc_limit,
)
from monai_ppe.audit.audit_result import AuditResult
from monai_ppe.audit.image_store import TARGET_COUNT, SliceStore
from monai_ppe.audit.leak_summary import suggest_remediation, summarize_leaks
from monai_ppe.audit.report import HTML_REPORT, JSON_REPORT, AuditReport
from monai_ppe.audit.sample import AuditSample, load_samples
from monai_ppe.audit.scores import DETAIL_LIMIT
from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write, keep_dated_copy
from monai_ppe.core.manifest import Export
from monai_ppe.jigsaw.adjacency_metrics import WORST_NC_LIMIT
from monai_ppe.owner.common.path_checks import check_outside_exports
from monai_ppe.reporting.html import write_page

FORMAT_VERSION = 1


def run_audit(
    export_directory: Path,
    key_file: Path,
    output_directory: Path,
    *,
    thorough: bool = False,
    public_directory: Path | None = None,
    encoder: str | Path | None = None,
) -> AuditReport:
    """Attack an export without its key, and write `report.html` and `report.json`.

    Args:
        export_directory: an export of images or volumes, under any scheme.
        key_file: the export's key, which is used only to score the attacks.
        output_directory: the directory for the reports. Earlier ones stay under dated names.
        thorough: whether to also run the learned attacks, which take several minutes.
        public_directory: public images or volumes to train the attacks on. By default, the export's other patients.
        encoder: under `features`, the encoder's weights, if they have moved.

    Returns:
        The verdict and its evidence. The caller records it for the ledger.

    Raises:
        PPEError: if the export or the key is invalid, `output_directory` is inside an export, or too few originals of
            a `features` export are available.
    """
    check_outside_exports(output_directory)
    export = Export(export_directory)
    if export.manifest.cipher.is_features:
        report = _audit_features(export, key_file, output_directory, thorough, public_directory, encoder)
        return AuditReport.from_dict(report, output_directory)
    if encoder is not None:
        scheme = export.manifest.cipher.scheme
        raise PPEError(f"{export_directory} has the scheme {scheme}, which has no encoder; omit --encoder {encoder}.")

    samples = load_samples(export_directory, key_file, public_directory)
    output_directory.mkdir(0o700, parents=True, exist_ok=True)
    audit_result = AuditResult()
    with _seed_torch() if thorough else nullcontext():
        for name_suffix, sample in samples.items():
            audit_result.run_attacks(sample, name_suffix, thorough=thorough)

    report = _build_report(list(samples.values()), audit_result, thorough)
    _write_json_report(output_directory, report)
    _write_html_report(output_directory / HTML_REPORT, report, audit_result, next(iter(samples.values())))
    return AuditReport.from_dict(report, output_directory)


@contextmanager
def _seed_torch() -> Iterator[None]:
    """Seed the CPU generator for the block, and then restore the caller's state."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def _audit_features(
    export: Export,
    key_file: Path,
    output_directory: Path,
    thorough: bool,
    public_directory: Path | None,
    encoder: str | Path | None,
) -> dict[str, Any]:
    # These import torch, which an audit of tiles without zones does not need.
    from monai_ppe.audit.features.audit_result import FeatureAuditResult
    from monai_ppe.audit.features.report import build_feature_report
    from monai_ppe.audit.features.sample import load_feature_sample

    sample = load_feature_sample(export, key_file, public_directory, encoder)
    output_directory.mkdir(0o700, parents=True, exist_ok=True)
    result = FeatureAuditResult(sample, thorough)
    report = {"format_version": FORMAT_VERSION, **build_feature_report(result)}
    _write_json_report(output_directory, report)
    write_page(
        output_directory / HTML_REPORT,
        "audit_features.html",
        private=True,
        report=report,
        originals=result.targets[:TARGET_COUNT],
        reconstructions=result.reconstructions,
    )
    return report


def _write_json_report(output_directory: Path, report: dict[str, Any]) -> None:
    keep_dated_copy(output_directory / JSON_REPORT)
    keep_dated_copy(output_directory / HTML_REPORT)
    with atomic_write(output_directory / JSON_REPORT, private=True) as file:
        json.dump(report, file, indent=1)


def _build_report(samples: list[AuditSample], audit_result: AuditResult, thorough: bool) -> dict[str, Any]:
    sample = samples[0]
    successful_attacks = audit_result.list_successful_attacks(is_text_redacted=sample.manifest.text_blanked)
    if successful_attacks:
        reason = f"These attacks succeeded without the key: {'; '.join(successful_attacks)}."
    else:
        attack_count = len(audit_result.attack_results)
        subject = "a slice" if sample.spec.is_volume else "an image"
        reason = f"None of {attack_count} attacks recovered {subject}. That is no proof that none can."
    training_source = None
    if any(attack_result.attack.requires_training for attack_result in audit_result.attack_results.values()):
        training_source = "public images" if sample.public_directory else "the export's other patients"
    quality = audit_result.compute_reconstruction_quality()
    return {
        "format_version": FORMAT_VERSION,
        "verdict": "recovered" if successful_attacks else "not recovered",
        "reason": reason,
        "recovered_by": successful_attacks,
        "way_out": suggest_remediation(sample) if successful_attacks else None,
        "revealed": summarize_leaks(sample, audit_result, quality),
        **sample.spec.to_dict(),
        "text_blanked": sample.manifest.text_blanked,
        "images": len(sample.export.ids),
        "sampled": sum(len(cipher_sample.target_ids) for cipher_sample in samples),
        "sampled_volumes": len(sample.store.volume_ids) if isinstance(sample.store, SliceStore) else None,
        "cut_to_middle": sample.is_cropped,
        "thorough": thorough,
        "learned_from": training_source,
        "limits": {
            "mean_nc": get_mean_nc_limit(sample),
            "worst_nc": WORST_NC_LIMIT,
            "detail": DETAIL_LIMIT,
            "region": REGION_LIMIT,
        },
        "without_ciphertext": compute_baseline_scores(sample),
        "attacks": [attack_result.to_dict() for attack_result in audit_result.attack_results.values()],
        "pinning": {
            name: {
                "share": match_result.rate,
                "corrected_share": match_result.corrected_rate,
                "limit": match_result.limit,
            }
            for name, match_result in audit_result.unique_matches.items()
        },
        "redrawn": quality._asdict() if quality else None,
        "outline": audit_result.outline.to_dict() if audit_result.outline else None,
        "leaks": {name: leak._asdict() for name, leak in audit_result.leaks.items()},
        "not_tried": audit_result.skip_reasons,
    }


def _write_html_report(path: Path, report: dict[str, Any], audit_result: AuditResult, sample: AuditSample) -> None:
    learned = audit_result.learned_reconstruction
    attack_results = audit_result.attack_results.values()
    image_results = [result for attack_result in attack_results for result in attack_result.image_results]
    image_results.sort(key=lambda image_result: image_result.severity, reverse=True)
    write_page(
        path,
        "audit.html",
        private=True,
        report=report,
        learned_results=learned.image_results if learned else [],
        worst_by_image=_take_first_per_group(image_results, lambda image_result: image_result.id)[:TARGET_COUNT],
        worst_by_attack=_take_first_per_group(image_results, lambda image_result: image_result.attack_name),
        outline_views=audit_result.outline.render_views() if audit_result.outline else {},
        mean_image=sample.full_size.mean_image,
    )


def _take_first_per_group(
    image_results: Iterable[ImageResult], get_group: Callable[[ImageResult], str]
) -> list[ImageResult]:
    first_by_group: dict[str, ImageResult] = {}
    for image_result in image_results:
        first_by_group.setdefault(get_group(image_result), image_result)
    return list(first_by_group.values())
