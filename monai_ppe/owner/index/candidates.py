"""The candidate images of one run, in temporary tables."""

import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.index.files import SELECTED_FRAMES
from monai_ppe.owner.index.lookup_keys import format_id_key, format_origin_key, format_unread_key
from monai_ppe.owner.index.sent_images import SentImage, parse_sent_image
from monai_ppe.owner.index.serialization import (
    Labels,
    deserialize_keys,
    deserialize_labels,
    iterate_rows,
    serialize_keys,
    serialize_labels,
    serialize_problem,
)

_TABLES = """
CREATE TEMP TABLE plan (
    number INTEGER PRIMARY KEY, id TEXT, address BLOB, relative TEXT, frame INTEGER, rank TEXT, identity TEXT,
    patient TEXT, family TEXT, labels TEXT, given_split TEXT, split TEXT, picture TEXT, aliases TEXT,
    labelled_run INTEGER, listed INTEGER, problem TEXT
);
CREATE INDEX temp.plan_by_id ON plan (id);
CREATE INDEX temp.plan_by_address ON plan (address, frame);
CREATE TEMP TABLE withdrawals (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_IS_NEW = "labelled_run IS NULL"
_IS_CARRIED = "labelled_run IS NOT NULL"


class Candidate(NamedTuple):
    """A frame of a file that this run accepted, or an image that is *carried* over from the export's last run."""

    id: str | None  # None if it was not encrypted
    source_uri: str
    relative_path: str
    frame: int
    sort_key: str
    identity: Identity
    patient: str
    group: str
    labels: Labels
    content_hash: str
    legacy_keys: tuple[str, ...] = ()
    predefined_split: str | None = None
    split: str | None = None
    label_run_id: int | None = None  # only for a carried image
    is_listed: bool = True
    problem: Problem | None = None
    row_id: int = 0  # assigned by `CandidateTable.add_candidate`

    @property
    def is_carried(self) -> bool:
        return self.label_run_id is not None


class ListedImage(NamedTuple):
    id: str
    labels: Labels
    relative_path: str


class Stratum(NamedTuple):
    """The listed images with one set of labels in one split."""

    labels: Labels
    split: str
    image_count: int


class PixelChanges(NamedTuple):
    gray_count: int  # images
    redacted_count: int  # images
    redacted_fraction: float  # of all pixels


class CandidateTable:
    def __init__(self, index: Index, export_id: int) -> None:
        self._db = index.db
        self._export_id = export_id
        self._db.executescript(_TABLES)
        self._db.create_function("format_id_key", 1, format_id_key)
        self._db.create_function("format_origin_key", 3, _adapt_to_columns(format_origin_key))
        self._db.create_function("format_unread_key", 3, _adapt_to_columns(format_unread_key))

    def add_selected_frames(self) -> None:
        """Add each selected frame of each accepted file.

        A dry run reads no pixels, so there a new frame gets a placeholder for its id and its content hash.
        A file's frames are one group, which is replaced if a patient id or a study UID is known.
        """
        self._db.execute(
            f"""WITH selected_frames AS MATERIALIZED (
                SELECT number, key AS position, value AS frame, frames.id, picture, aliases, frames.problem,
                    iif(picture IS NULL, format_unread_key(files.address, value, identity ->> 'uid'), NULL) AS unread
                FROM {SELECTED_FRAMES})
            INSERT INTO plan
            SELECT NULL, coalesce(unread, id), address, relative, frame, rank, identity,
                coalesce(nullif(patient, ''), identity ->> 'patient', ''), 'file ' || coalesce(unread, picture),
                labels, given_split, NULL, coalesce(unread, picture), coalesce(aliases, '[]'), NULL,
                selected_frames.problem IS NULL, selected_frames.problem
            FROM selected_frames CROSS JOIN files USING (number)""",
            {"export": self._export_id},
        )
        self._db.execute(
            """UPDATE plan SET family = first.family FROM (
                SELECT address, family, min(number) FROM plan
                WHERE address IN (SELECT address FROM files WHERE frames > 1) GROUP BY address) AS first
            WHERE plan.address = first.address"""
        )

    def add_candidate(self, candidate: Candidate) -> None:
        self._db.execute(
            "INSERT INTO plan VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                candidate.id,
                os.fsencode(candidate.source_uri),
                candidate.relative_path,
                candidate.frame,
                candidate.sort_key,
                candidate.identity.to_json(),
                candidate.patient,
                candidate.group,
                serialize_labels(candidate.labels),
                candidate.predefined_split,
                candidate.split,
                candidate.content_hash,
                serialize_keys(candidate.legacy_keys),
                candidate.label_run_id,
                candidate.is_listed,
                serialize_problem(candidate.problem),
            ),
        )

    def find_new_image(self, source_uri: str, frame: int) -> Candidate | None:
        """Return this run's candidate for one frame of a file."""
        return next(self._select_rows(f"address = ? AND frame = ? AND {_IS_NEW}", os.fsencode(source_uri), frame), None)

    def find_new_image_by_id(self, image_id: str) -> Candidate | None:
        """Return a candidate with this id whose file this run accepted."""
        return next(self._select_rows(f"id = ? AND {_IS_NEW}", image_id), None)

    def drop_carried_image(self, source_uri: str, frame: int) -> None:
        query = f"DELETE FROM plan WHERE address = ? AND frame = ? AND {_IS_CARRIED}"
        self._db.execute(query, (os.fsencode(source_uri), frame))

    def list_included_images(self) -> Iterator[Candidate]:
        return map(_parse_candidate, iterate_rows(self._db, "plan", "listed"))

    def list_new_images(self) -> Iterator[Candidate]:
        """Yield the listed images that are not carried."""
        return self._select_rows(f"listed AND {_IS_NEW} ORDER BY relative, frame")

    def list_unrecorded_images(self, cipher: CipherSpec) -> Iterator[Candidate]:
        """Like `list_new_images`, without the 2-D images that were sent and are in `ImageHashTable` under `cipher`."""
        condition = f"""listed AND {_IS_NEW} AND NOT (
            EXISTS (SELECT 1 FROM sent WHERE id = plan.id)
            AND EXISTS (SELECT 1 FROM ciphertexts WHERE export = ?1 AND id = plan.id AND anchors IS NULL)
            AND NOT EXISTS (SELECT 1 FROM slices WHERE export = ?1 AND id = plan.id)
            AND 3 = (
                SELECT count(*) FROM sightings WHERE cipher = (SELECT id FROM ciphers WHERE spec = ?2)
                AND name IN (picture, format_id_key(id), format_origin_key(address, frame, identity ->> 'uid'))))"""
        return self._select_rows(f"{condition} ORDER BY relative, frame", self._export_id, cipher.to_json())

    def list_unrepeated_images(self, run_id: int | None) -> Iterator[SentImage]:
        """Yield the images of a run, except those whose files now give the same id, labels and split."""
        rows = self._db.execute(
            f"""SELECT * FROM sent WHERE last_run = ? AND NOT EXISTS (
                SELECT 1 FROM plan WHERE (address, frame, id) = (sent.address, sent.frame, sent.id) AND {_IS_NEW}
                AND labels IS sent.labels AND coalesce(given_split, sent.split) = sent.split)""",
            (run_id,),
        )
        return map(parse_sent_image, rows)

    def list_images_with_patient(self) -> Iterator[Candidate]:
        """Yield the listed images that have a patient id from any origin."""
        return self._select_rows("listed AND (patient != '' OR identity ->> 'patient' NOT NULL)")

    def list_unencrypted_images(self) -> Iterator[Candidate]:
        return self._select_rows("id IS NULL ORDER BY rank, frame")

    def list_label_conflicts(self) -> Iterator[list[Candidate]]:
        """Yield each set of equal images to which this run assigns different labels."""
        query = f"SELECT id FROM plan WHERE listed AND {_IS_NEW} GROUP BY id HAVING count(DISTINCT labels) > 1"
        for row in self._db.execute(query).fetchall():
            yield list(self._select_rows(f"id = ? AND listed AND {_IS_NEW}", row["id"]))

    def get_earlier_labels(self, image_id: str | None, run_id: int | None) -> Labels:
        query = "SELECT labels FROM sent WHERE id = ? AND +last_run = ?"
        row = self._db.execute(query, (image_id, run_id)).fetchone()
        return None if row is None else deserialize_labels(row["labels"])

    def exclude_image(self, row_id: int, problem: Problem) -> None:
        self._db.execute("UPDATE plan SET listed = 0, problem = ? WHERE number = ?", (problem.to_json(), row_id))

    def withdraw_label(self, image_id: str) -> None:
        """Mark the image's label as withdrawn. This has no effect if another file lists the image."""
        self._db.execute("INSERT OR IGNORE INTO withdrawals VALUES (?)", (image_id,))

    def set_split(self, row_id: int, group: str, split: str | None) -> None:
        self._db.execute(
            "UPDATE plan SET family = ?, split = coalesce(?, split) WHERE number = ?", (group, split, row_id)
        )

    def drop_superseded_images(self) -> None:
        """Drop each carried image that is listed again, that a new version replaces, or that is withdrawn."""
        self._db.execute(
            f"""DELETE FROM plan WHERE {_IS_CARRIED} AND (
                EXISTS (
                    SELECT 1 FROM plan AS new WHERE new.id = plan.id AND new.{_IS_NEW} AND new.listed)
                OR EXISTS (
                    SELECT 1 FROM plan AS new WHERE new.address = plan.address AND new.frame = plan.frame
                    AND new.{_IS_NEW} AND new.identity ->> 'uid' IS plan.identity ->> 'uid'
                    AND CASE WHEN new.listed THEN new.patient = plan.patient
                        ELSE new.id = plan.id AND new.problem ->> 'withdraws' END))"""
        )

    def has_carried_images(self) -> bool:
        return next(self._select_rows(f"listed AND {_IS_CARRIED}"), None) is not None

    def get_predefined_splits(self) -> set[str]:
        rows = self._db.execute("SELECT DISTINCT given_split FROM plan WHERE listed AND given_split IS NOT NULL")
        return {row["given_split"] for row in rows}

    def list_strata(self) -> list[Stratum]:
        rows = self._db.execute(
            "SELECT labels, split, count(DISTINCT id) AS images FROM plan WHERE listed GROUP BY labels, split"
        )
        return [Stratum(deserialize_labels(row["labels"]), row["split"], row["images"]) for row in rows]

    def count_by_split(self) -> Counter[str]:
        rows = self._db.execute("SELECT split, count(DISTINCT id) AS images FROM plan WHERE listed GROUP BY split")
        return Counter({row["split"]: row["images"] for row in rows})

    def count_groups(self, label: str) -> int:
        query = "SELECT count(DISTINCT family) FROM plan, json_each(labels) WHERE listed AND value = ?"
        return self._db.execute(query, (label,)).fetchone()[0]

    def list_images(self, split: str | None = None) -> Iterator[ListedImage]:
        """Yield each listed image once, by id: those of one split, or all."""
        rows = self._db.execute(
            """SELECT id, labels, min(relative) AS relative FROM plan
            WHERE listed AND (?1 IS NULL OR split = ?1) GROUP BY id ORDER BY id""",
            (split,),
        )
        return map(_parse_listed_image, rows)

    def list_checksums(self) -> Iterator[tuple[str, str]]:
        """Yield the id and the checksum of each listed image once, by id."""
        query = """SELECT id, checksum FROM ciphertexts
            WHERE export = ? AND EXISTS (SELECT 1 FROM plan WHERE plan.id = ciphertexts.id AND listed) ORDER BY id"""
        return map(tuple, self._db.execute(query, (self._export_id,)))

    def list_for_review(self, count: int) -> Iterator[ListedImage]:
        """Yield the listed images with the highest review priority."""
        rows = self._db.execute(
            """SELECT id, labels, min(relative) AS relative FROM plan JOIN ciphertexts USING (id)
            WHERE listed AND export = ? AND (doubt > 0 OR blanked > 0)
            GROUP BY id ORDER BY doubt DESC, blanked DESC LIMIT ?""",
            (self._export_id, count),
        )
        return map(_parse_listed_image, rows)

    def count_pixel_changes(self) -> PixelChanges:
        row = self._db.execute(
            """SELECT sum(made_grey) AS made_grey, sum(blanked > 0) AS blanked, avg(blanked) AS fraction
            FROM ciphertexts
            WHERE export = ? AND id IN (SELECT id FROM plan WHERE listed)""",
            (self._export_id,),
        ).fetchone()
        return PixelChanges(row["made_grey"], row["blanked"], row["fraction"])

    def has_listed_image(self, image_id: str) -> bool:
        return self._db.execute("SELECT 1 FROM plan WHERE id = ? AND listed", (image_id,)).fetchone() is not None

    def record_as_sent(self, run_id: int) -> None:
        values = {"export": self._export_id, "run": run_id}
        self._db.execute(
            """UPDATE sent SET withdrawn = 1, labelled_run = :run
            WHERE export = :export AND id IN withdrawals AND id NOT IN (SELECT id FROM plan WHERE listed)""",
            values,
        )
        self._db.execute(
            """INSERT OR REPLACE INTO sent
            SELECT :export, id, address, frame, split, relative, identity, patient, family, labels, picture,
                :run, coalesce(labelled_run, :run), 0
            FROM plan WHERE listed""",
            values,
        )
        # An index of format 1 or 2 stored an image's id in place of its content hash.
        self._db.execute(
            """UPDATE sent SET picture = known.picture
            FROM (SELECT picture, value AS alias FROM plan, json_each(aliases)) AS known
            WHERE sent.picture = known.alias"""
        )

    def _select_rows(self, condition: str, *values: object) -> Iterator[Candidate]:
        return map(_parse_candidate, self._db.execute(f"SELECT * FROM plan WHERE {condition}", values))


def _adapt_to_columns(format_key: Callable[[str, int, str], str]) -> Callable[[bytes, int, str | None], str]:
    return lambda address, frame, uid: format_key(os.fsdecode(address), frame, uid or "")


def _parse_listed_image(row: sqlite3.Row) -> ListedImage:
    return ListedImage(row["id"], deserialize_labels(row["labels"]), row["relative"])


def _parse_candidate(row: sqlite3.Row) -> Candidate:
    return Candidate(
        row_id=row["number"],
        id=row["id"],
        source_uri=os.fsdecode(row["address"]),
        relative_path=row["relative"],
        frame=row["frame"],
        sort_key=row["rank"],
        identity=Identity.from_json(row["identity"]),
        patient=row["patient"],
        group=row["family"],
        labels=deserialize_labels(row["labels"]),
        predefined_split=row["given_split"],
        split=row["split"],
        content_hash=row["picture"],
        legacy_keys=deserialize_keys(row["aliases"]),
        label_run_id=row["labelled_run"],
        is_listed=bool(row["listed"]),
        problem=Problem.from_json(row["problem"]),
    )
