"""Steps: find the files whose images the export lacks, and encrypt them."""

import time
from collections.abc import Iterable, Iterator
from itertools import batched

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encryptor import EncryptedFile, Encryptor
from monai_ppe.owner.export.file_threads import map_in_threads
from monai_ppe.owner.export.image_reader import ImageReader
from monai_ppe.owner.export.payloads import PayloadFactory
from monai_ppe.owner.export.sample_reader import FileJob, SampleReader
from monai_ppe.owner.export.volume_reader import VolumeReader
from monai_ppe.owner.images.volumes import SliceWindows
from monai_ppe.owner.index.files import CachedImage
from monai_ppe.owner.sources.base import ScannedFile

_SAVE_INTERVAL_SECONDS = 2


def create_encryptor(context: ExportContext, spec: CipherSpec, payload_factory: PayloadFactory) -> Encryptor:
    return Encryptor(
        reader=_create_reader(context, spec),
        directory=context.directory,
        secret=context.secret,
        payload_factory=payload_factory,
        spec=spec,
    )


def _create_reader(context: ExportContext, spec: CipherSpec) -> SampleReader:
    if spec.is_volume:
        return VolumeReader(
            source=context.request.source,
            secret=context.secret,
            spec=spec,
            redact_text=context.options.redact_text,
            is_private=not context.options.public_data,
        )
    selects_slices = context.options.slices is not None or context.index.sent.has_separate_slices(
        context.record.export_id
    )
    input_spec = context.options.like.cipher if context.options.like and not context.is_frozen else spec
    return ImageReader(
        source=context.request.source,
        secret=context.secret,
        spec=spec,
        slices=context.options.slices,
        slice_windows=SliceWindows.from_spec(input_spec, selects_slices=selects_slices),
        redact_text=context.options.redact_text,
        is_private=not context.options.public_data,
        is_frozen=context.is_frozen,
        legacy_ciphers=context.index.exports.list_legacy_ciphers(),
    )


def mark_pending_files(context: ExportContext) -> None:
    """Mark each file that is new or has changed, and each whose images are missing or corrupt."""

    def is_readable(image: CachedImage) -> bool:
        return context.directory.read_image(image.id, image.checksum) is not None

    context.files.mark_uncached_as_pending()
    corrupt_count = 0
    for image, is_present in map_in_threads(is_readable, context.files.list_cached_images()):
        if is_present:
            continue
        is_corrupt = context.index.sent.is_listed_by_run(image.id, context.record.last_run_id)
        corrupt_count += is_corrupt
        if is_corrupt or _is_selected(context, image):
            context.files.mark_as_pending(image.source_uri)
    if corrupt_count:
        context.warn_once(
            f"Images that were missing or corrupt, and were encrypted again: {corrupt_count}. A repair keeps a file's "
            "size and time, so if you have sent a corrupt one, send again by checksum (rsync -c)."
        )


def _is_selected(context: ExportContext, image: CachedImage) -> bool:
    file = context.files.find_by_uri(image.source_uri)
    return file is not None and file.problem is None and image.frame in file.frame_indices


def encrypt_pending_files(context: ExportContext, encryptor: Encryptor) -> None:
    """Commit the progress periodically, so that a killed run can resume."""
    context.save_progress()
    saved_at = time.monotonic()
    frame_count = context.files.count_pending_frames()
    jobs = (
        FileJob(file, thread_count=context.pool.count_threads(file.count_frames(), frame_count))
        for file in context.files.list_pending_files()
    )
    for job, result in run_file_jobs(context, encryptor, jobs, context.files.count_pending_files(), "encrypting"):
        store_result(context, job.file, result)
        if time.monotonic() > saved_at + _SAVE_INTERVAL_SECONDS:
            context.save_progress()
            saved_at = time.monotonic()
    context.save_progress()


def run_file_jobs(
    context: ExportContext, encryptor: Encryptor, jobs: Iterable[FileJob], total: int, name: str
) -> Iterator[tuple[FileJob, EncryptedFile | PPEError]]:
    """Encrypt in the workers. With a GPU they only read, so that one process has the device."""
    is_volume = encryptor.spec.is_volume
    if not encryptor.payload_factory.uses_gpu:
        yield from context.pool.map_chunks(encryptor.encrypt_files, jobs, total, name, has_large_items=is_volume)
        return
    read_files = context.pool.map(encryptor.read_frames, jobs, total, name, has_large_items=is_volume)
    for batch in batched(read_files, encryptor.batch_size, strict=False):
        files = [[frames] if isinstance(frames, PPEError) else frames for _, frames in batch]
        yield from zip([job for job, _ in batch], encryptor.encrypt_frames(files))


def store_result(context: ExportContext, file: ScannedFile, result: EncryptedFile | PPEError) -> None:
    if isinstance(result, PPEError):
        context.files.set_problem(file.source_uri, Problem.from_failure(str(result)))
        return
    context.frames.add_frames(file, result.frames)
    for ciphertext in result.ciphertexts:
        context.frames.add_ciphertext(ciphertext)


def is_intact(context: ExportContext, image_id: str) -> bool:
    return context.directory.read_image(image_id, context.frames.get_ciphertext(image_id).checksum) is not None
