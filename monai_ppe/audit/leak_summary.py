"""A summary of what an export reveals, written for a privacy officer."""

from monai_ppe.audit.audit_result import AuditResult
from monai_ppe.audit.equivalent_resolution import ReconstructionQuality
from monai_ppe.audit.leaks import KNOWN_IMAGE, NAMES, SAME_PATIENT, Leak
from monai_ppe.audit.sample import AuditSample
from monai_ppe.core.approved_settings import TILE_SIZE
from monai_ppe.core.cipher_spec import CipherSpec

UNREDACTED_TEXT_LEAK = "Text was not redacted, so a name in an image may be confirmed from a list of guesses."


def summarize_leaks(sample: AuditSample, audit_result: AuditResult, quality: ReconstructionQuality | None) -> list[str]:
    """Return a short description of each leak, the most severe first."""
    sentences = []
    if any(attack_result.is_recovered for attack_result in audit_result.attack_results.values()):
        sentences.append("The images themselves, or large parts of them.")
    sentences.append(_describe_outline_leak(sample, quality))
    if audit_result.outline:
        sentences.append(_describe_surface_leak(sample.spec.zones))
    if leak := audit_result.get_leak(SAME_PATIENT):
        sentences.append(describe_same_patient_leak(leak, sample.spec))
    if leak := audit_result.get_leak(KNOWN_IMAGE):
        sentences.append(describe_known_image_leak(leak, sample.spec))
    leak = audit_result.get_leak(NAMES)
    if not sample.manifest.text_blanked:
        sentences.append(UNREDACTED_TEXT_LEAK)
    elif leak and leak.found > 1:
        sentences.append(describe_name_leak(leak))
    return [*sentences, describe_label_leak(sample.spec)]


def get_image_noun(spec: CipherSpec) -> str:
    """Return the word for what an attack reconstructs."""
    return "slice" if spec.is_volume else "image"


def describe_label_leak(spec: CipherSpec) -> str:
    if spec.is_volume:
        return "Every label, the number of volumes, the number and order of their slices, and which split each is in."
    return "Every label, the number of images, and which split each is in."


def describe_same_patient_leak(leak: Leak, spec: CipherSpec) -> str:
    noun = "volume" if spec.is_volume else "image"
    return f"Which {noun}s show the same patient: another {noun} of theirs was found {_format_success_rate(leak)}."


def describe_known_image_leak(leak: Leak, spec: CipherSpec) -> str:
    subject = "a slice" if spec.is_volume else "an image"
    return (
        f"Whether {subject} that someone already holds is in the export, and so its label: "
        f"it was found {_format_success_rate(leak)}."
    )


def describe_name_leak(leak: Leak) -> str:
    return f"A name in an image, despite redaction: it was picked from a list {_format_success_rate(leak)}."


def suggest_remediation(sample: AuditSample) -> str:
    """Return the remediation for an export whose verdict is "recovered"."""
    if not sample.spec.is_vetted:
        return "Export to a new directory with the default cipher."
    if sample.spec.zones > 1:
        return "Export to a new directory with fewer --zones."
    if sample.spec.block_size == TILE_SIZE:
        return "Export to a new directory with --block-size 1, which reveals little more than each image's histogram."
    return "Review the worst cases in report.html, and exclude such images."


def _describe_outline_leak(sample: AuditSample, quality: ReconstructionQuality | None) -> str:
    noun = get_image_noun(sample.spec)
    if quality:
        return (
            f"A blurred outline of each {noun}: about as much as a thumbnail of {quality.thumbnail_size} px. "
            "A face may be recognizable from that."
        )
    if sample.spec.zones > 1:
        return f"A blurred outline of each {noun}, since zones keep their positions. Pass --public to measure it."
    return f"Each {noun}'s brightness, contrast and texture, and from those a rough guess at its outline."


def _describe_surface_leak(zones: int) -> str:
    if zones > 1:
        return "The body's surface in 3-D, from the tissue area of each zone of each slice. That may show a face."
    return "The area of each tissue in every slice, and so the body's size and build, and the volume of each tissue."


def _format_success_rate(leak: Leak) -> str:
    return f"in {leak.found / leak.trials:.0%} of {leak.trials} trials, against {leak.chance:.1%} by chance"
