"""The contents that each source file has had in any export, or has in this run, in a temporary table."""

import os
from collections import defaultdict

from monai_ppe.owner.index.database import Index

# `sample` is the address of the file itself, or of the one that represents its volume.
_TABLE = """
CREATE TEMP TABLE file_versions AS
SELECT address, frame, identity ->> 'uid' AS uid, picture, address AS sample FROM sent
UNION ALL SELECT address, frame, identity ->> 'uid', picture, address FROM plan
UNION ALL SELECT address, frame, identity ->> 'uid', picture, sample FROM slices WHERE picture NOT NULL
UNION ALL SELECT address, frame, identity ->> 'uid', frame_picture, sample FROM slices WHERE frame_picture NOT NULL;
CREATE INDEX temp.file_versions_by_address ON file_versions (address, frame);
CREATE INDEX temp.file_versions_by_uid ON file_versions (uid, frame, picture);
"""
_MAX_VERSION_COUNT = 16  # a UID with more contents is a placeholder, which identifies no file


class FileVersionTable:
    """It needs the run's `CandidateTable`."""

    def __init__(self, index: Index) -> None:
        self._db = index.db
        self._db.executescript(_TABLE)

    def list_content_hashes(self, source_uri: str, frame: int, uid: str) -> list[str]:
        query = "SELECT picture FROM file_versions WHERE address = ? AND frame = ? AND coalesce(uid, '') = ?"
        return [row["picture"] for row in self._db.execute(query, (os.fsencode(source_uri), frame, uid))]

    def group_instance_hashes(self, uid: str, frame: int) -> dict[str, list[str]]:
        """Return the content hashes of a DICOM instance's frame under any path, by the URI of its sample."""
        query = "SELECT DISTINCT picture FROM file_versions WHERE uid = ? AND frame = ? LIMIT ?"
        versions = self._db.execute(query, (uid, frame, _MAX_VERSION_COUNT + 1)).fetchall()
        if not uid or len(versions) > _MAX_VERSION_COUNT:
            return {}
        hashes_by_uri = defaultdict(list)
        for row in self._db.execute("SELECT * FROM file_versions WHERE uid = ? AND frame = ?", (uid, frame)):
            hashes_by_uri[os.fsdecode(row["sample"])].append(row["picture"])
        return hashes_by_uri
