"""The task of each labeled export, and the labels that two exports give to the same images."""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from monai_ppe.owner.labels.tasks import LabelPairs, Task

_LAST_RUN_LABELS_QUERY = """
SELECT picture, labels FROM sent
WHERE labels IS NOT NULL AND {unary}last_run = (SELECT max(id) FROM runs WHERE export = :{export})"""
_NEW_LABELS_QUERY = "SELECT picture, labels FROM plan WHERE listed AND labelled_run IS NULL AND labels IS NOT NULL"


class ExportTask(NamedTuple):
    export_id: int
    directory: str  # empty if another export has been written there since
    task: Task
    task_number: int  # equal for exports of one task, among those with compatible classes


class TaskTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def list_exports(self) -> list[ExportTask]:
        """Return every published export that has classes, the newest first."""
        rows = self._db.execute(
            "SELECT * FROM exports WHERE classes != '[]' AND id IN (SELECT export FROM runs) ORDER BY id DESC"
        )
        return [
            ExportTask(
                export_id=row["id"],
                directory=os.fsdecode(row["folder"] or b""),
                task=Task(row["task_name"], json.loads(row["classes"]), bool(row["multi_label"])),
                task_number=row["task_number"],
            )
            for row in rows
        ]

    def find_labeling_exports(self, content_hashes: Iterable[str]) -> set[int]:
        """Return the exports that have ever given a label to one of these images."""
        query = "SELECT DISTINCT export FROM sent WHERE picture IN (SELECT value FROM json_each(?)) AND labels NOT NULL"
        return {row["export"] for row in self._db.execute(query, (json.dumps(list(content_hashes)),))}

    def count_label_pairs(self, first_export_id: int | None, second_export_id: int) -> LabelPairs:
        """Count the images in both exports by their two labels. None stands for the running export's new labels."""
        first = (
            _NEW_LABELS_QUERY if first_export_id is None else _LAST_RUN_LABELS_QUERY.format(unary="", export="first")
        )
        second = _LAST_RUN_LABELS_QUERY.format(unary="+", export="second")  # the plus forces the lookup by content hash
        # DISTINCT keeps the join linear when many files have equal content.
        rows = self._db.execute(
            f"""SELECT first.labels, second.labels, count(DISTINCT first.picture)
            FROM (SELECT DISTINCT picture, labels FROM ({first})) AS first
            CROSS JOIN ({second}) AS second ON first.picture = second.picture GROUP BY 1, 2""",
            {"first": first_export_id, "second": second_export_id},
        )
        return Counter({(tuple(json.loads(row[0])), tuple(json.loads(row[1]))): row[2] for row in rows})
