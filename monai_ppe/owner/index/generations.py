"""The generations of the index. Each commit that records sent images or splits starts a new one."""

import secrets
import sqlite3

from monai_ppe.owner.cipher.generation import Generation


class GenerationTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_generation(self, *, follows_gap: bool = False) -> Generation:
        """`follows_gap` records that generations before this one were lost."""
        token = secrets.token_hex(16)
        cursor = self._db.execute("INSERT INTO generations VALUES (NULL, ?, ?)", (token, follows_gap))
        assert cursor.lastrowid is not None
        return Generation(cursor.lastrowid, token)

    def has_generation(self, generation: Generation) -> bool:
        """Every index contains generation 0, which `keygen` writes."""
        if generation.number == 0:
            return True
        query = "SELECT 1 FROM generations WHERE number = ? AND token = ?"
        return self._db.execute(query, generation).fetchone() is not None

    def has_gap(self) -> bool:
        return self._db.execute("SELECT 1 FROM generations WHERE follows_gap").fetchone() is not None
