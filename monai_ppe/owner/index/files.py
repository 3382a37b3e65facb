"""The files that one run finds, and the headers that earlier runs have read."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.images.readers.common import FileRole, SeriesInfo
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.index.serialization import (
    iterate_rows,
    pack_identity,
    serialize_labels,
    serialize_problem,
    unpack_identity,
)
from monai_ppe.owner.labels.assignment import LabelAssignment, SourceFile
from monai_ppe.owner.sources.base import ScannedFile

_TABLE = """
CREATE TEMP TABLE files (
    number INTEGER PRIMARY KEY, address BLOB UNIQUE, relative TEXT, stamp TEXT, rank TEXT, problem TEXT,
    identity TEXT, frames INTEGER, longest_side INTEGER, maybe_colour INTEGER, frame_indices TEXT,
    labels TEXT, patient TEXT NOT NULL DEFAULT '', given_split TEXT, pending INTEGER NOT NULL DEFAULT 0,
    series_info TEXT, sample BLOB, position INTEGER, identity_fields BLOB
);
CREATE INDEX temp.files_by_sample ON files (sample, position) WHERE sample IS NOT NULL;
CREATE INDEX temp.files_by_relative ON files (relative);
"""
# Each file of a volume has the address of the one that represents it in `sample`. The others are not listed.
_IS_LISTED = "address = coalesce(sample, address)"
_IS_IMAGE = "(frames > 0 OR problem ->> 'outcome' = 'failed')"
_IS_READABLE = "frames > 0 AND files.problem ->> 'outcome' IS NOT 'failed'"
_KEYLESS_ORDER = "crc32(CAST(relative AS BLOB)), relative"

# Each selected frame of each accepted file, with its cached result if it has one. A volume is a single frame.
SELECTED_FRAMES = """
files CROSS JOIN json_each(iif(sample IS NULL, frame_indices, '[0]')) AS selected
LEFT JOIN frames ON (export, frames.address, frame, frames.stamp) = (:export, files.address, value, files.stamp)
WHERE files.problem IS NULL AND files.address = coalesce(sample, files.address)"""

# All 2-D images have the same `SeriesInfo` and frame indices.
_serialize_indices = lru_cache(maxsize=1)(json.dumps)
_serialize_series_info = lru_cache(maxsize=1)(SeriesInfo.to_json)
_deserialize_series_info = lru_cache(maxsize=1)(SeriesInfo.from_json)


class CachedImage(NamedTuple):
    """A frame that an earlier run encrypted."""

    id: str
    checksum: str
    source_uri: str
    frame: int


class HeaderValueCount(NamedTuple):
    value: str
    accepted_count: int
    file_count: int


class FileTable:
    """A file is *accepted* while it has no problem. Its sort key is pseudorandom, derived from the secret."""

    def __init__(self, index: Index, export_id: int) -> None:
        self._db = index.db
        self._export_id = export_id
        self._db.executescript(_TABLE)
        self._db.create_function("crc32", 1, zlib.crc32, deterministic=True)

    def fill_cached_header(self, file: ScannedFile) -> ScannedFile:
        """Return the file with its cached header, unless the file has changed since that was read."""
        row = self._db.execute(
            """SELECT identity, frames, longest_side, maybe_colour, series_info FROM headers
            WHERE export = ? AND address = ? AND stamp = ?""",
            (self._export_id, os.fsencode(file.source_uri), file.file_signature),
        ).fetchone()
        if row is None:
            return file
        identity, frame_count, longest_edge, may_be_color, series_info = row
        return file._replace(
            identity=Identity.from_json(identity),
            frame_count=frame_count,
            longest_edge=longest_edge,
            may_be_color=bool(may_be_color),
            series_info=_deserialize_series_info(series_info),
        )

    def add_file(self, file: ScannedFile, sort_key: str) -> None:
        self._db.execute(
            """INSERT OR REPLACE INTO files (
                address, relative, stamp, rank, problem, identity, frames, longest_side, maybe_colour, frame_indices,
                series_info, identity_fields)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (
                os.fsencode(file.source_uri),
                file.relative_path,
                file.file_signature,
                sort_key,
                serialize_problem(file.problem),
                file.identity.to_json(),
                file.frame_count,
                file.longest_edge,
                file.may_be_color,
                _serialize_indices(file.frame_indices),
                _serialize_series_info(file.series_info),
                pack_identity(file.identity),
            ),
        )

    def list_series(self) -> Iterator[list[ScannedFile]]:
        """Yield the accepted files that may be part of a volume, by series UID. A file without one is alone."""
        rows = self._db.execute(
            """SELECT *, coalesce(identity ->> 'series', address) AS series FROM files
            WHERE problem IS NULL AND series_info ->> 0 != ? ORDER BY series""",
            (FileRole.IMAGE.value,),
        )
        for _, series_rows in groupby(rows, key=lambda row: row["series"]):
            yield [_parse_row(row) for row in series_rows]

    def add_volume(self, sample: ScannedFile) -> None:
        """Replace the files of a volume by the result of `create_volume_sample`, in every query from now on."""
        address = os.fsencode(sample.source_uri)
        self._db.executemany(
            "UPDATE files SET sample = ?, position = ? WHERE address = ?",
            [(address, position, os.fsencode(file.source_uri)) for position, file in enumerate(sample.volume_files)],
        )
        self._db.execute("UPDATE files SET stamp = ? WHERE address = ?", (sample.file_signature, address))

    def find_image_without_volume(self) -> ScannedFile | None:
        """Return an accepted 2-D image whose study has no accepted volume."""
        condition = """problem IS NULL AND sample IS NULL AND coalesce(identity ->> 'study', '') NOT IN (
            SELECT identity ->> 'study' FROM files
            WHERE problem IS NULL AND sample = address AND identity ->> 'study' NOT NULL)"""
        return next(self._select_rows(f"{condition} LIMIT 1"), None)

    def save_headers(self) -> None:
        self._db.execute(
            """INSERT OR REPLACE INTO headers
            SELECT ?1, address, stamp, identity, frames, longest_side, maybe_colour, series_info
            FROM files WHERE frames > 0 AND NOT EXISTS (
                SELECT 1 FROM headers
                WHERE (export, address, stamp, identity) = (?1, files.address, files.stamp, files.identity))""",
            (self._export_id,),
        )

    def find_by_uri(self, source_uri: str) -> ScannedFile | None:
        row = self._db.execute("SELECT * FROM files WHERE address = ?", (os.fsencode(source_uri),)).fetchone()
        return None if row is None else self._parse_sample(row)

    def list_source_files(self) -> Iterator[SourceFile]:
        """Yield each file that is an image, or that may be but cannot be read, by path."""
        rows = self._db.execute(
            f"""SELECT relative, identity_fields, problem IS NULL AND {_IS_LISTED}, series_info
            FROM files WHERE {_IS_IMAGE} ORDER BY relative"""
        )
        for relative_path, identity_fields, is_selected, series_info in rows:
            identity = unpack_identity(identity_fields)
            is_in_series = bool(identity.series) and _deserialize_series_info(series_info).has_slices
            yield SourceFile(relative_path, identity, bool(is_selected), is_in_series)

    def count_header_values(self, field: str) -> list[HeaderValueCount]:
        """Count those files by a field of their `Identity`."""
        rows = self._db.execute(
            f"""SELECT coalesce(identity ->> ?, '') AS value, sum(problem IS NULL), count(*) FROM files
            WHERE {_IS_IMAGE} GROUP BY value""",
            (field,),
        )
        return list(map(HeaderValueCount._make, rows))

    def list_accepted_files(self, *, is_volume: bool | None = None) -> Iterator[ScannedFile]:
        """Yield the accepted files: by default all, or only the volumes, or only the others."""
        kind = {None: "1", True: "sample IS NOT NULL", False: "sample IS NULL"}[is_volume]
        return map(self._parse_sample, iterate_rows(self._db, "files", f"{_IS_LISTED} AND problem IS NULL AND {kind}"))

    def list_cached_images(self) -> Iterator[CachedImage]:
        """Yield those of the accepted files, and of the files that only their labels or `--where` exclude."""
        rows = self._db.execute(
            f"""SELECT id, checksum, address, frame FROM files
            CROSS JOIN frames USING (address, stamp) CROSS JOIN ciphertexts USING (export, id)
            WHERE export = ? AND {_IS_LISTED} AND {_IS_READABLE}""",
            (self._export_id,),
        )
        for image_id, checksum, address, frame in rows:
            yield CachedImage(image_id, checksum, os.fsdecode(address), frame)

    def draw_sample(self, count: int, *, outside_test: bool = False) -> list[ScannedFile]:
        """Return a random sample of the accepted files. `outside_test` needs the candidates to have their splits."""
        condition = "problem IS NULL"
        if outside_test:
            condition += " AND address IN (SELECT address FROM plan WHERE listed AND split != 'test')"
        return list(self._select_rows(f"{condition} ORDER BY rank LIMIT ?", count))

    def has_accepted_files(self) -> bool:
        return self._db.execute("SELECT 1 FROM files WHERE problem IS NULL").fetchone() is not None

    def has_exported_file(self, cause: str, run_id: int | None) -> bool:
        """Return whether a file with a problem of this cause is in an export's newest run."""
        query = "SELECT 1 FROM files JOIN sent USING (address) WHERE problem ->> 'cause' = ? AND last_run = ?"
        return self._db.execute(query, (cause, run_id)).fetchone() is not None

    def set_problem(self, source_uri: str, problem: Problem) -> None:
        query = "UPDATE files SET problem = ?1 WHERE address = ?2 OR sample = ?2"
        self._db.execute(query, (problem.to_json(), os.fsencode(source_uri)))

    def set_assignment(self, source_uri: str, assignment: LabelAssignment) -> None:
        self._db.execute(
            "UPDATE files SET labels = ?, patient = ?, given_split = ? WHERE address = ?",
            (serialize_labels(assignment.labels), assignment.patient, assignment.split, os.fsencode(source_uri)),
        )

    def mark_as_pending(self, source_uri: str) -> None:
        """Mark a file as one that this run must encrypt."""
        self._db.execute("UPDATE files SET pending = 1 WHERE address = ?", (os.fsencode(source_uri),))

    def mark_uncached_as_pending(self) -> None:
        """Mark each accepted file with a selected frame that was not prepared since the file last changed."""
        self._db.execute(
            f"UPDATE files SET pending = 1 WHERE number IN (SELECT number FROM {SELECTED_FRAMES} AND frame IS NULL)",
            {"export": self._export_id},
        )

    def count_pending_files(self) -> int:
        return self._db.execute("SELECT count(*) FROM files WHERE pending").fetchone()[0]

    def count_pending_frames(self) -> int:
        query = "SELECT total(frames) FROM files WHERE pending OR sample IN (SELECT address FROM files WHERE pending)"
        return int(self._db.execute(query).fetchone()[0])

    def count_training_slices(self) -> int:
        """Count the frames of the volumes that are candidates for training."""
        query = """SELECT total(frames) FROM files
            WHERE sample IN (SELECT address FROM plan WHERE listed AND split = 'training')"""
        return int(self._db.execute(query).fetchone()[0])

    def list_pending_files(self) -> Iterator[ScannedFile]:
        """Yield the pending files in pseudorandom order."""
        return self._select_rows("pending ORDER BY rank")

    def draw_pending_files(self) -> Iterator[ScannedFile]:
        """Yield the pending files in a pseudorandom order that does not depend on the key."""
        return self._select_rows(f"pending ORDER BY {_KEYLESS_ORDER}")

    def list_pending_smaller_than(self, size: int) -> Iterator[ScannedFile]:
        """Yield the pending files that are smaller than `size`, the smallest first."""
        return self._select_rows(f"pending AND longest_side < ? ORDER BY longest_side, {_KEYLESS_ORDER}", size)

    def _select_rows(self, condition: str, *values: object) -> Iterator[ScannedFile]:
        return map(
            self._parse_sample, self._db.execute(f"SELECT * FROM files WHERE {_IS_LISTED} AND {condition}", values)
        )

    def _parse_sample(self, row: sqlite3.Row) -> ScannedFile:
        file = _parse_row(row)
        if row["sample"] != row["address"]:
            return file
        members = self._db.execute("SELECT * FROM files WHERE sample = ? ORDER BY position", (row["address"],))
        return file._replace(frame_indices=(0,), volume_files=tuple(map(_parse_row, members)))


@lru_cache(maxsize=1)
def _deserialize_indices(text: str) -> tuple[int, ...]:
    return tuple(json.loads(text))


def _parse_row(row: sqlite3.Row) -> ScannedFile:
    return ScannedFile(
        source_uri=os.fsdecode(row["address"]),
        relative_path=row["relative"],
        file_signature=row["stamp"],
        problem=Problem.from_json(row["problem"]),
        identity=unpack_identity(row["identity_fields"]),
        frame_count=row["frames"],
        longest_edge=row["longest_side"],
        may_be_color=bool(row["maybe_colour"]),
        frame_indices=_deserialize_indices(row["frame_indices"]),
        series_info=_deserialize_series_info(row["series_info"]),
    )
