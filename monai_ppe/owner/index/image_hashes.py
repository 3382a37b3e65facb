"""The hashes of each private image that was sent under a key, by which it or a copy of it is recognized."""

import sqlite3
import struct
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec

type MinHashFeatures = Mapping[int, int]  # the position of each hash


class HashedImage(NamedTuple):
    relative_path: str
    cipher: CipherSpec


class Overlap(NamedTuple):
    """The features that a new image shares with one that was sent."""

    image: HashedImage
    positions: list[tuple[int, int]]  # of each shared feature, in the sent image and in the new one


def unpack_features(stored: bytes | None) -> MinHashFeatures:
    """Features are stored as pairs of a hash and a position, each 64 bits."""
    return dict(struct.iter_unpack("<qq", stored or b""))


class ImageHashTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_image(self, sent_image: HashedImage, keys: Iterable[str], features: MinHashFeatures) -> None:
        """A key or a feature that is known under this cipher stays with its first image, so lookups stay short."""
        cipher = self._get_cipher_id(sent_image.cipher)
        cursor = self._db.execute(
            "INSERT INTO originals (relative, cipher) VALUES (?, ?)", (sent_image.relative_path, cipher)
        )
        row_id = cursor.lastrowid
        self._db.executemany(
            "INSERT OR IGNORE INTO sightings VALUES (?, ?, ?)", [(key, cipher, row_id) for key in keys]
        )
        self._db.executemany(
            "INSERT OR IGNORE INTO anchors VALUES (?, ?, ?, ?)",
            [(feature_hash, position, cipher, row_id) for feature_hash, position in features.items()],
        )

    def has_all_keys(self, keys: Iterable[str], cipher: CipherSpec) -> bool:
        """Return whether each of the keys is known under this cipher."""
        query = "SELECT 1 FROM sightings JOIN ciphers ON id = cipher WHERE name = ? AND spec = ?"
        return all(self._db.execute(query, (key, _serialize_spec(cipher))).fetchone() for key in keys)

    def find_by_keys(self, keys: Iterable[str]) -> list[HashedImage]:
        query = "SELECT original FROM sightings WHERE name = ?"
        row_ids = {row["original"] for key in keys for row in self._db.execute(query, (key,))}
        return [self._get_image(row_id) for row_id in sorted(row_ids)]

    def find_overlaps(self, features: MinHashFeatures) -> list[Overlap]:
        parameters = ", ".join("?" * len(features))
        positions: dict[int, list[tuple[int, int]]] = {}
        for row in self._db.execute(f"SELECT * FROM anchors WHERE hash IN ({parameters})", list(features)):
            positions.setdefault(row["original"], []).append((row["place"], features[row["hash"]]))
        return [Overlap(self._get_image(row_id), positions[row_id]) for row_id in sorted(positions)]

    def _get_image(self, row_id: int) -> HashedImage:
        query = "SELECT relative, spec FROM originals JOIN ciphers ON ciphers.id = cipher WHERE originals.id = ?"
        row = self._db.execute(query, (row_id,)).fetchone()
        return HashedImage(row["relative"], _deserialize_spec(row["spec"]))

    def _get_cipher_id(self, cipher: CipherSpec) -> int:
        spec = _serialize_spec(cipher)
        self._db.execute("INSERT OR IGNORE INTO ciphers (spec) VALUES (?)", (spec,))
        return self._db.execute("SELECT id FROM ciphers WHERE spec = ?", (spec,)).fetchone()["id"]


_deserialize_spec = cache(CipherSpec.from_json)
_serialize_spec = cache(CipherSpec.to_json)
