"""Step: record the candidates as sent, and then write the directory. The manifest, which marks it complete, is last."""

import os
import re
from collections.abc import Iterator
from itertools import starmap

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import (
    DATALIST,
    ID_PATTERN,
    IMAGES,
    MANIFEST,
    SPLITS,
    STAGING,
    DatalistEntry,
    Manifest,
    compute_datalist_digest,
)
from monai_ppe.owner.common.datalist import write_datalist
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.directory_digest import compute_directory_digest
from monai_ppe.owner.export.file_threads import delete_files

_FILE_TIMESTAMP = 946_684_800  # 2000-01-01, the modification time of every image


def publish_export(context: ExportContext, spec: CipherSpec) -> None:
    staging_directory = context.directory.staging_directory
    output_directory = context.directory.path
    write_datalist(staging_directory, {split: _iterate_entries(context, split) for split in SPLITS})
    _create_manifest(context, spec).write(staging_directory)
    _record_as_sent(context)

    _write_images(context)
    (output_directory / MANIFEST).unlink(missing_ok=True)
    (staging_directory / DATALIST).replace(output_directory / DATALIST)
    _remove_unlisted_images(context)
    (staging_directory / MANIFEST).replace(output_directory / MANIFEST)


def _iterate_entries(context: ExportContext, split: str) -> Iterator[DatalistEntry]:
    class_indices = {normalize_class_name(name): class_index for class_index, name in enumerate(context.record.classes)}
    for image in context.candidates.list_images(split):
        if image.labels is None:
            yield DatalistEntry(image.id, None)
        elif context.record.multi_label:
            present = {normalize_class_name(name) for name in image.labels}
            yield DatalistEntry(image.id, [int(key in present) for key in class_indices])
        else:
            yield DatalistEntry(image.id, class_indices[normalize_class_name(image.labels[0])])


def _create_manifest(context: ExportContext, spec: CipherSpec) -> Manifest:
    classes = context.record.classes
    class_indices = [str(class_index) for class_index in range(len(classes))]
    return Manifest(
        cipher=spec,
        classes=classes if context.record.has_named_classes else class_indices,
        class_tags=context.secret.compute_class_tags(classes, context.record.task_number),
        named_classes=context.record.has_named_classes,
        multi_label=context.record.multi_label,
        key_fingerprint=context.secret.fingerprint,
        text_blanked=context.options.redact_text,
    )


def _record_as_sent(context: ExportContext) -> None:
    """Commit before writing, so that every file that a killed run leaves in the directory counts as sent."""
    split_sizes = context.candidates.count_by_split()
    context.index.exports.save_record(context.record, context.directory.path)
    run_id = context.index.exports.add_run(
        context.record.export_id,
        is_labeled=any(stratum.labels is not None for stratum in context.candidates.list_strata()),
        split_sizes={split: split_sizes[split] for split in SPLITS},
        datalist_digest=compute_datalist_digest(context.directory.staging_directory),
        directory_digest=compute_directory_digest(
            context.directory.staging_directory, context.candidates.list_checksums()
        ),
    )
    context.baseline.save_baseline(context.record.last_run_id)
    context.candidates.record_as_sent(run_id)
    context.index.commit_generation()


def _write_images(context: ExportContext) -> None:
    """If any image is new, all are rewritten in the order of their ids.

    Otherwise their creation times and inode numbers would reveal which slices share a volume or a run.
    """
    directory = context.directory
    (directory.path / IMAGES).mkdir(exist_ok=True)
    if any(starmap(directory.is_staged, context.candidates.list_checksums())):
        delete_files(_replace_images(context))


def _replace_images(context: ExportContext) -> Iterator[str]:
    """Write each image, and yield a hard link to the file that it replaced.

    Freeing a file's blocks takes longer than writing its successor, and the link leaves that to the caller.
    """
    directory = context.directory
    temporary_path = str(directory.staging_directory / "next.png")
    for image_id, checksum in context.candidates.list_checksums():
        path = directory.get_published_path(image_id)
        png = directory.read_image(image_id, checksum)
        if png is None:
            raise PPEError(f"{path} was changed while the export ran; run the same command again.")
        with open(temporary_path, "wb") as file:
            file.write(png)
        os.utime(temporary_path, (_FILE_TIMESTAMP, _FILE_TIMESTAMP))
        link_path = f"{temporary_path}.{image_id}"
        is_linked = _try_create_link(path, link_path)
        os.replace(temporary_path, path)
        if is_linked:
            yield link_path


def _try_create_link(path: str, link_path: str) -> bool:
    try:
        os.link(path, link_path)
    except OSError:  # the image is new, or the file system has no hard links
        return False
    return True


def _remove_unlisted_images(context: ExportContext) -> None:
    """Remove only images that this export once listed."""
    output_directory = context.directory.path
    untracked_count = sum(entry.name not in (IMAGES, DATALIST, STAGING) for entry in output_directory.iterdir())
    with os.scandir(output_directory / IMAGES) as entries:
        for entry in entries:
            match = re.fullmatch(rf"({ID_PATTERN})\.png", entry.name)
            if match and context.candidates.has_listed_image(match[1]):
                continue
            if match and context.index.sent.is_sent(match[1], context.record.export_id):
                os.unlink(entry)
            else:
                untracked_count += 1
    if untracked_count:
        context.warnings.append(
            f"{output_directory} contains {untracked_count} untracked files; remove them before you send it."
        )
