"""The ledger of a key's exports. It names no patient, file, directory or class."""

import json
import os
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from monai_ppe.core.manifest import SPLITS, compute_datalist_digest
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import get_sidecar_path, open_index
from monai_ppe.owner.index.history import History, RunRecord
from monai_ppe.owner.results.outputs import check_output_file, check_suffix, make_marker_check, prepare_output_file
from monai_ppe.reporting.html import write_page

_AUDITS_SUFFIX = "audits"


@dataclass(frozen=True)
class AuditRecord:
    """An audit's verdict on the export whose datalist has this digest."""

    datalist_digest: str
    finished_at: str
    verdict: str
    thorough: bool


@dataclass(frozen=True)
class LedgerEntry:
    run: RunRecord
    audits: list[AuditRecord]

    @property
    def image_count(self) -> int:
        return sum(self.run.split_sizes.get(split, 0) for split in SPLITS)


def record_audit(export_directory: Path, key_file: Path, verdict: str, *, thorough: bool) -> None:
    """Append a line to `KEY.audits`. That is a separate file, so that an audit never waits for the index's lock."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    audit = AuditRecord(compute_datalist_digest(export_directory), now, verdict, thorough)
    path = get_sidecar_path(Secret.load(key_file), _AUDITS_SUFFIX)
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(json.dumps(asdict(audit)), file=file)


def write_ledger(key_file: Path, output_path: Path, *, force: bool = False) -> str:
    """Write the ledger page to `output_path`, and return a summary line."""
    check_suffix(output_path, (".html",))
    check_output_file(
        output_path, make_marker_check("<title>Ledger of exports</title>"), force=force, inputs=[key_file]
    )
    secret = Secret.load(key_file)
    with open_index(secret, write=False) as index:
        runs = History(index).list_runs()
        has_gap = index.generations.has_gap()
    audits, damaged_count = _read_audits(get_sidecar_path(secret, _AUDITS_SUFFIX))

    # A run that changed nothing gets no entry.
    entries: list[LedgerEntry] = []
    last_content: dict[int, tuple[str | None, str | None]] = {}
    for run in runs:
        content = (run.datalist_digest, run.directory_digest)
        if last_content.get(run.export_id) != content:
            entries.append(
                LedgerEntry(run, [audit for audit in audits if audit.datalist_digest == run.datalist_digest])
            )
        last_content[run.export_id] = content

    prepare_output_file(output_path)
    write_page(
        output_path,
        "ledger.html",
        entries=entries[::-1],
        damaged_count=damaged_count,
        has_gap=has_gap,
        fingerprint=secret.fingerprint,
        now=datetime.now(UTC),
    )
    unaudited_count = sum(not entry.audits for entry in entries)
    counts = f"Exports: {len(last_content)}; versions: {len(entries)}; not audited: {unaudited_count}."
    return f"Wrote {output_path}. {counts}"


def _read_audits(path: Path) -> tuple[list[AuditRecord], int]:
    """Return the records, and the count of damaged lines, such as one truncated by a full disk."""
    audits = []
    damaged_count = 0
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            audits.append(AuditRecord(**json.loads(line)))
        except ValueError, TypeError:
            damaged_count += 1
    return audits, damaged_count
