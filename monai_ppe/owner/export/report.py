"""Step: write the owner's private report: a page with a contact sheet, and a table of every file."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.files import keep_dated_copy
from monai_ppe.owner.export.contact_sheet import create_contact_sheet
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encryptor import Encryptor
from monai_ppe.owner.export.summary import ExportResult, create_summary, describe_leakage
from monai_ppe.owner.index import get_sidecar_path
from monai_ppe.owner.index.file_results import list_file_results
from monai_ppe.owner.tables import write_table
from monai_ppe.reporting.html import write_page

_MAX_CAUSES = 200


def write_report(context: ExportContext, encryptor: Encryptor, spec: CipherSpec) -> ExportResult:
    directory = _create_report_directory(context)
    page_path = directory / "report.html"
    table_path = directory / "files.csv"
    summary = create_summary(context, [*_describe_pixel_changes(context), describe_leakage(spec)], page_path)
    keep_dated_copy(page_path)
    keep_dated_copy(table_path)
    write_table(table_path, _iterate_file_rows(context))
    write_page(
        page_path,
        "export.html",
        private=True,
        directory=context.options.output_directory,
        lines=summary.lines,
        is_decryptable=not spec.is_features,
        causes=summary.causes[:_MAX_CAUSES],
        classes={name: list(counts.values()) for name, counts in summary.class_counts.items()},
        thumbnails=create_contact_sheet(context, replace(encryptor, spec=spec)),
    )
    return summary


def _create_report_directory(context: ExportContext) -> Path:
    reports = get_sidecar_path(context.secret, "reports")
    directory = reports / f"{context.record.export_id}-{context.options.output_directory.resolve().name}"
    os.makedirs(reports, 0o700, exist_ok=True)
    os.makedirs(directory, 0o700, exist_ok=True)
    return directory


def _describe_pixel_changes(context: ExportContext) -> Iterator[str]:
    changes = context.candidates.count_pixel_changes()
    if changes.gray_count:
        yield f"Color images that were converted to grayscale: {changes.gray_count}. To keep color, use --channels 3."
    if context.options.redact_text:
        samples = f"{changes.redacted_count} {context.sample_noun}"
        yield f"Text was redacted in {samples}, {changes.redacted_fraction:.1%} of all pixels."


def _iterate_file_rows(context: ExportContext) -> Iterator[list[Any]]:
    yield ["file", "frame", "outcome", "why", "id", "split", "label", "patient", "blanked"]
    for row in list_file_results(context.index, context.record.export_id):
        reason = row.problem.reason if row.problem else context.warnings_by_id.get(row.id or "")
        split = row.split if row.is_listed else None
        label = "|".join(row.labels or ())
        patient = row.patient or row.identity.patient
        yield [
            row.relative_path,
            row.frame,
            row.outcome.value,
            reason,
            row.id,
            split,
            label,
            patient,
            row.redacted_fraction,
        ]
