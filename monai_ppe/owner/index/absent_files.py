"""The files of an export's last run that this run's source lacks, by keys that may identify them at another path."""

import os
from collections.abc import Iterable, Iterator

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.sources.base import ScannedFile

_TABLE = """
CREATE TEMP TABLE absent_files (name TEXT, address BLOB, stamp TEXT, PRIMARY KEY (name, address)) WITHOUT ROWID;
CREATE INDEX temp.absent_files_by_address ON absent_files (address);
"""


class AbsentFileTable:
    def __init__(self, index: Index) -> None:
        self._db = index.db
        self._db.executescript(_TABLE)

    def list_absent_files(self, last_run_id: int | None) -> Iterator[ScannedFile]:
        """Yield each file with the signature of its cached frames. `frame_count` is a volume's slice count, or 0."""
        rows = self._db.execute(
            """SELECT address, relative, stamp, identity, (
                SELECT count(*) FROM slices
                WHERE slices.export = sent.export AND slices.id = sent.id AND sample = sent.address) AS slice_count
            FROM sent JOIN frames USING (export, address, frame, id)
            WHERE last_run = ? AND address NOT IN (SELECT address FROM files) GROUP BY address""",
            (last_run_id,),
        )
        for row in rows:
            yield ScannedFile(
                source_uri=os.fsdecode(row["address"]),
                relative_path=row["relative"],
                file_signature=row["stamp"],
                identity=Identity.from_json(row["identity"]),
                frame_count=row["slice_count"],
            )

    def add_file(self, file: ScannedFile, keys: Iterable[str]) -> None:
        rows = [(key, os.fsencode(file.source_uri), file.file_signature) for key in keys]
        self._db.executemany("INSERT OR IGNORE INTO absent_files VALUES (?, ?, ?)", rows)

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM absent_files").fetchone() is None

    def pop_file(self, keys: Iterable[str]) -> ScannedFile | None:
        """Remove and return the file of the first key that exactly one file has. Only its URI and signature are set."""
        for key in keys:
            rows = self._db.execute("SELECT * FROM absent_files WHERE name = ? LIMIT 2", (key,)).fetchall()
            if len(rows) == 1:
                self._db.execute("DELETE FROM absent_files WHERE address = ?", (rows[0]["address"],))
                return ScannedFile(os.fsdecode(rows[0]["address"]), "", rows[0]["stamp"])
        return None
