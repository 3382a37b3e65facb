"""Step: encrypt again, with its earlier redaction, each image that was sent before and is now redacted differently."""

from collections import defaultdict

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encrypt import run_file_jobs, store_result
from monai_ppe.owner.export.encryptor import Encryptor
from monai_ppe.owner.export.sample_reader import FileJob
from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.earlier_redaction import Redaction
from monai_ppe.owner.index.redactions import SentRedaction, find_sent_redactions

_SEARCH_SETTINGS = ("preprocessing_version", "windows", "is_volume")  # they change what the text detector sees


def keep_earlier_redactions(context: ExportContext, encryptor: Encryptor) -> None:
    if context.options.public_data and not context.is_frozen:
        return
    jobs = []
    for source_uri, sent_redactions in find_sent_redactions(
        context.index.db, context.record.export_id, own_only=context.is_frozen
    ):
        redactions_by_frame = defaultdict(list)
        for sent in sent_redactions:
            if (
                sent.is_this_export
                if context.is_frozen
                else _is_possibly_different(sent, encryptor.spec, context.options.redact_text)
            ):
                boxes = tuple(Box(*box) for box in sent.boxes)
                redactions_by_frame[sent.frame].append(Redaction(sent.cipher.size, boxes, sent.is_aligned))
        if redactions_by_frame and (file := context.files.find_by_uri(source_uri)):
            jobs.append(FileJob(file, dict(redactions_by_frame)))

    jobs = [job._replace(thread_count=context.pool.count_threads(1, len(jobs))) for job in jobs]
    incomplete_paths = []
    for job, result in run_file_jobs(context, encryptor, jobs, len(jobs), "comparing with earlier exports"):
        store_result(context, job.file, result)
        frames = [] if isinstance(result, PPEError) else result.frames
        if any(record.is_withheld for frame in frames for record in frame.slices):
            incomplete_paths.append(job.file.relative_path)
    if incomplete_paths:
        context.warn_once(
            f"{len(incomplete_paths)} volumes, such as {normalize_text(incomplete_paths[0])}, have slices "
            "that were sent before with text that is found now. Those slices are black in this export, since a "
            "redacted copy would isolate that text's tiles. Check in the earlier export whether it names a patient."
        )


def _is_possibly_different(sent: SentRedaction, spec: CipherSpec, redact_text: bool) -> bool:
    if sent.cipher.size == spec.size:
        return not sent.has_current_boxes
    is_same_search = all(getattr(sent.cipher, name) == getattr(spec, name) for name in _SEARCH_SETTINGS)
    return redact_text and (sent.keep_text or not is_same_search)
