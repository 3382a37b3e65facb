"""An open index with its tables, and the paths of the files beside a key."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_ppe.owner.cipher.generation import write_counter
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index.exports import ExportTable
from monai_ppe.owner.index.generations import GenerationTable
from monai_ppe.owner.index.image_hashes import ImageHashTable
from monai_ppe.owner.index.sent_images import SentImageTable
from monai_ppe.owner.index.slices import SliceTable
from monai_ppe.owner.index.splits import SplitTable
from monai_ppe.owner.index.tasks import TaskTable


class Index:
    """An open index. `db` is for this package alone."""

    def __init__(self, db: sqlite3.Connection, secret: Secret) -> None:
        self.db = db
        self._secret = secret
        self.generations = GenerationTable(db)
        self.exports = ExportTable(db)
        self.tasks = TaskTable(db)
        self.sent = SentImageTable(db)
        self.slices = SliceTable(db)
        self.splits = SplitTable(db)
        self.image_hashes = ImageHashTable(db)

    def commit(self) -> None:
        """Commit work that can be repeated if the index is rolled back."""
        self.db.execute("COMMIT")
        self.db.execute("BEGIN")

    @contextmanager
    def roll_back_changes(self) -> Iterator[None]:
        """Undo the block's changes, which must not be committed. After an error, closing the index undoes them."""
        self.db.execute("SAVEPOINT discarded")
        yield
        self.db.execute("ROLLBACK TO discarded")
        self.db.execute("RELEASE discarded")

    def commit_generation(self, *, follows_gap: bool = False) -> None:
        """Commit data that must never be rolled back. The counter is written last, so a crash leaves a valid pair."""
        generation = self.generations.add_generation(follows_gap=follows_gap)
        self.commit()
        write_counter(self._secret.path, self._secret.fingerprint, generation)


def get_sidecar_path(secret: Secret, suffix: str) -> Path:
    return secret.path.with_name(f"{secret.path.name}.{suffix}")


def has_index_file(secret: Secret) -> bool:
    path = get_sidecar_path(secret, "index")
    return path.exists() and path.stat().st_size > 0
