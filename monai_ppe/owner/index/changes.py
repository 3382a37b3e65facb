"""Compare a run's candidates with the images that the export held when a run last finished."""

from collections import Counter
from typing import NamedTuple

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.index.serialization import deserialize_labels

# Recording a run overwrites the rows of `sent`, so they are copied here until that run has finished.
_TABLES = """
CREATE TABLE IF NOT EXISTS unfinished_runs (export INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS baseline (
    export INTEGER, id TEXT, address BLOB, frame INTEGER, uid TEXT, patient TEXT, labels TEXT, split TEXT
);
"""
_IS_UNLISTED = "NOT EXISTS (SELECT 1 FROM plan WHERE plan.id = baseline.id AND listed)"


class SampleChanges(NamedTuple):
    """Counts of distinct samples. The first four add up to the export's size."""

    new_count: int
    unchanged_count: int
    replaced_count: int
    relabeled_count: int
    removed_count: int


class BaselineTable:
    """The baseline outlives a killed run, so the run that resumes it reports the changes of both."""

    def __init__(self, index: Index, export_id: int) -> None:
        self._db = index.db
        self._export_id = export_id
        self._db.executescript(_TABLES)

    def save_baseline(self, last_run_id: int | None) -> None:
        """Copy the images of the run `last_run_id`, unless an unfinished run has left a baseline."""
        if self._db.execute("INSERT OR IGNORE INTO unfinished_runs VALUES (?)", (self._export_id,)).rowcount:
            self._db.execute(
                """INSERT INTO baseline
                SELECT export, id, address, frame, identity ->> 'uid', patient, labels, split
                FROM sent WHERE last_run = ?""",
                (last_run_id,),
            )

    def delete_baseline(self) -> None:
        for table in ("unfinished_runs", "baseline"):
            self._db.execute(f"DELETE FROM {table} WHERE export = ?", (self._export_id,))

    def count_changes(self) -> SampleChanges:
        """Compare the listed candidates with the saved baseline."""
        retained_counts = self._count_retained_images()
        listed_count = self._db.execute("SELECT count(DISTINCT id) FROM plan WHERE listed").fetchone()[0]
        query = "SELECT count(DISTINCT id) FROM baseline WHERE export = ?"
        baseline_count = self._db.execute(query, (self._export_id,)).fetchone()[0]
        replaced_count = self._count_replaced_images()
        return SampleChanges(
            new_count=listed_count - retained_counts.total() - replaced_count,
            unchanged_count=retained_counts[False],
            replaced_count=replaced_count,
            relabeled_count=retained_counts[True],
            removed_count=baseline_count - retained_counts.total() - replaced_count,
        )

    def _count_retained_images(self) -> Counter[bool]:
        """Count the baseline's images that are still listed, by whether their labels or their split changed."""
        rows = self._db.execute(
            """SELECT earlier_labels, labels, has_other_split, count(*) AS image_count FROM (
                SELECT baseline.labels AS earlier_labels, plan.labels, plan.split != baseline.split AS has_other_split
                FROM baseline CROSS JOIN plan USING (id) WHERE export = ? AND listed GROUP BY id)
            GROUP BY earlier_labels, labels, has_other_split""",
            (self._export_id,),
        )
        counts = Counter[bool]()
        for row in rows:
            has_other_labels = _normalize_labels(row["earlier_labels"]) != _normalize_labels(row["labels"])
            counts[has_other_labels or bool(row["has_other_split"])] += row["image_count"]
        return counts

    def _count_replaced_images(self) -> int:
        """A new image replaces a removed one of the same file, frame, SOP Instance UID and patient."""
        row = self._db.execute(
            f"""SELECT count(DISTINCT baseline.id), count(DISTINCT new.id)
            FROM baseline CROSS JOIN plan AS new USING (address, frame)
            WHERE export = ?1 AND {_IS_UNLISTED} AND new.listed
                AND new.identity ->> 'uid' IS baseline.uid AND new.patient = baseline.patient
                AND new.id NOT IN (SELECT id FROM baseline WHERE export = ?1)""",
            (self._export_id,),
        ).fetchone()
        return min(row)


def _normalize_labels(text: str | None) -> set[str] | None:
    labels = deserialize_labels(text)
    return None if labels is None else set(map(normalize_class_name, labels))
