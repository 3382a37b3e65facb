"""The content of `report.json` for a `features` export."""

from typing import Any

import numpy as np

from monai_ppe.audit.features.audit_result import ControlledLeak, FeatureAuditResult, is_significant
from monai_ppe.audit.features.known_projection import LEARNED
from monai_ppe.audit.features.unknown_projection import MIN_CONTROL_RATE
from monai_ppe.audit.leak_summary import (
    UNREDACTED_TEXT_LEAK,
    describe_known_image_leak,
    describe_label_leak,
    describe_name_leak,
    describe_same_patient_leak,
    get_image_noun,
)
from monai_ppe.audit.leaks import KNOWN_IMAGE, NAMES, SAME_PATIENT
from monai_ppe.audit.scores import DETAIL_LIMIT


def build_feature_report(result: FeatureAuditResult) -> dict[str, Any]:
    """Return the report's entries. Those that a report on `tiles` also has keep their meaning."""
    sample = result.sample
    successful_attacks = result.list_successful_attacks()
    if successful_attacks:
        reason = f"These attacks exceeded a limit, given the projection: {'; '.join(successful_attacks)}."
    else:
        reason = "No attack exceeded a limit, even given the projection. That is no proof that none can."
    leaks = {
        NAMES: result.names.result if result.names else None,
        KNOWN_IMAGE: _get_best_membership(result).result,
        SAME_PATIENT: result.same_patient,
    }
    return {
        "verdict": "recovered" if successful_attacks else "not recovered",
        "reason": reason,
        "recovered_by": successful_attacks,
        "way_out": _suggest_remediation(sample.spec.zones) if successful_attacks else None,
        "revealed": _summarize_leaks(result),
        **sample.spec.to_dict(),
        "text_blanked": sample.export.manifest.text_blanked,
        "images": len(sample.export.ids),
        "sampled": len(result.reconstructions[LEARNED].reconstructions),
        "sampled_volumes": len(set(sample.sample_ids[: len(sample.originals)])) if sample.spec.is_volume else None,
        "originals": {"read": len(sample.originals), "unavailable": sample.unavailable_count},
        "thorough": result.thorough,
        "learned_from": "the export's other patients" if sample.public_images is None else "public images",
        "training_count": result.training_count,
        "limits": {"thumbnail_size": result.thumbnail_limit, "detail": DETAIL_LIMIT},
        "without_ciphertext": result.baseline._asdict(),
        "redrawn": result.reconstructions[LEARNED].quality._asdict(),
        "known_projection": {
            name: {
                **reconstruction.quality._asdict(),
                "image_count": len(reconstruction.details),
                "detail": float(np.mean(reconstruction.details)),
                "worst_detail": max(reconstruction.details),
                "control": reconstruction.control._asdict(),
            }
            for name, reconstruction in result.reconstructions.items()
        },
        "name_guessing": _serialize_leak(result.names) if result.names else None,
        "unknown_projection": {name: _serialize_leak(leak) for name, leak in result.membership.items()},
        "failed_controls": _list_failed_controls(result),
        "leaks": {name: leak._asdict() for name, leak in leaks.items() if leak},
        "not_tried": result.skip_reasons,
    }


def _serialize_leak(leak: ControlledLeak) -> dict[str, Any]:
    return leak.result._asdict() | {"control": leak.control._asdict()}


def _get_best_membership(result: FeatureAuditResult) -> ControlledLeak:
    return max(result.membership.values(), key=lambda leak: leak.result.found)


def _list_failed_controls(result: FeatureAuditResult) -> list[str]:
    """Return the attacks that did not break their control, and so prove little by failing."""
    names = [
        name
        for name, reconstruction in result.reconstructions.items()
        if reconstruction.control.thumbnail_size <= result.thumbnail_limit
    ]
    if result.names and not is_significant(result.names.control):
        names.append(NAMES)
    if all(leak.control.found < MIN_CONTROL_RATE * leak.control.trials for leak in result.membership.values()):
        names.append(KNOWN_IMAGE)
    return names


def _summarize_leaks(result: FeatureAuditResult) -> list[str]:
    spec = result.sample.spec
    thumbnail_size = result.reconstructions[LEARNED].quality.thumbnail_size
    sentences = [
        "Given the projection, which can be estimated from public images: a blurred outline of each "
        f"{get_image_noun(spec)}, about as much as a thumbnail of {thumbnail_size} px, and its kind of texture.",
        "Likewise, whatever a classifier can learn from the images, such as sex, view or a photograph's subject.",
    ]
    if result.same_patient:
        sentences.append(describe_same_patient_leak(result.same_patient, spec))
    sentences.append(describe_known_image_leak(_get_best_membership(result).result, spec))
    if not result.sample.export.manifest.text_blanked:
        sentences.append(UNREDACTED_TEXT_LEAK)
    elif result.names and is_significant(result.names.result):
        sentences.append(describe_name_leak(result.names.result))
    return [*sentences, describe_label_leak(spec)]


def _suggest_remediation(zones: int) -> str:
    if zones > 1:
        return "Export to a new directory without --zones, and audit that."
    return "Export to a new directory with the default scheme, tiles, and audit that."
