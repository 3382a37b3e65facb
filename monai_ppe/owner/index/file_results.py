"""The status of each file and each image in one run."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.index.serialization import Labels, deserialize_labels

# A file whose images are carried over needs no row of its own, unless it failed. Each file of a volume has a row.
_RESULTS = """
SELECT coalesce(member.address, plan.address) AS address, coalesce(member.relative, plan.relative) AS relative,
    iif(member.address IS NULL, frame, NULL) AS frame, plan.id, split, plan.labels, plan.patient, family,
    coalesce(member.identity, plan.identity) AS identity, blanked, listed, plan.problem
FROM plan LEFT JOIN ciphertexts ON ciphertexts.export = ? AND ciphertexts.id = plan.id
LEFT JOIN files AS member ON member.sample = plan.address
UNION ALL
SELECT address, relative, NULL, NULL, NULL, NULL, '', '', identity, NULL, 0, problem FROM files
WHERE problem ->> 'outcome' = 'failed'
    OR (problem IS NOT NULL AND NOT EXISTS (SELECT 1 FROM plan WHERE plan.address = coalesce(sample, files.address)))
"""


@dataclass(frozen=True, kw_only=True)
class FileResult:
    """One image, or one file that produced none. `is_listed` is true if the export contains the image."""

    source_uri: str
    relative_path: str
    identity: Identity
    problem: Problem | None
    is_listed: bool
    frame: int | None
    id: str | None
    split: str | None
    labels: Labels
    patient: str
    group: str
    redacted_fraction: float | None

    @property
    def outcome(self) -> FileStatus:
        return self.problem.outcome if self.problem else FileStatus.EXPORTED


def count_exported_files(index: Index, export_id: int) -> int:
    """Count the files that have a result with no problem."""
    query = f"SELECT count(DISTINCT address) FROM ({_RESULTS}) WHERE problem IS NULL"
    return index.db.execute(query, (export_id,)).fetchone()[0]


def list_file_results(index: Index, export_id: int, *, problems_only: bool = False) -> Iterator[FileResult]:
    """Yield the results by path, from the run's `FileTable` and `CandidateTable`."""
    condition = "problem NOT NULL" if problems_only else "1"
    query = f"SELECT * FROM ({_RESULTS}) WHERE {condition} ORDER BY relative, address, listed DESC, frame"
    for row in index.db.execute(query, (export_id,)):
        yield FileResult(
            source_uri=os.fsdecode(row["address"]),
            relative_path=row["relative"],
            identity=Identity.from_json(row["identity"]),
            problem=Problem.from_json(row["problem"]),
            is_listed=bool(row["listed"]),
            frame=row["frame"],
            id=row["id"],
            split=row["split"],
            labels=deserialize_labels(row["labels"]),
            patient=row["patient"],
            group=row["family"],
            redacted_fraction=row["blanked"],
        )
