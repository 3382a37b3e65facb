"""How the images of a run were redacted when they were sent before."""

import json
import os
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec

# Frames and slices whose ciphertext was never sent, or whose redaction is now too large, beside each earlier ciphertext
# of them. Both sides are materialized, which keeps the join linear when many files have equal content. A slice matches
# another slice by `picture`, and a 2-D image by `frame_picture`.
_QUERY = """
WITH unsent_samples AS MATERIALIZED (
    SELECT files.address, files.sample, frames.frame, frames.id, frames.picture FROM files
    CROSS JOIN frames ON frames.export = :export AND frames.address = files.address AND frames.stamp = files.stamp
    WHERE files.frames > 0 AND files.problem ->> 'outcome' IS NOT 'failed'
        AND (frames.id IS NOT NULL OR :own_only OR frames.problem ->> 'cause' = 'content lost')
        AND NOT EXISTS (SELECT 1 FROM sent WHERE sent.id = frames.id AND (sent.export = :export OR NOT :own_only))
), unsent_slices AS MATERIALIZED (
    SELECT slices.*, iif(unsent.sample IS NULL, unsent.frame, slices.number) AS slice_index
    FROM unsent_samples AS unsent
    CROSS JOIN slices ON slices.export = :export AND slices.id = unsent.id AND slices.sample = unsent.address
), unsent (address, frame, picture, boxes, is_aligned, is_slice_frame) AS MATERIALIZED (
    SELECT address, frame, picture, boxes, 1, 0 FROM unsent_samples AS unsent
    LEFT JOIN ciphertexts ON export = :export AND ciphertexts.id = unsent.id WHERE sample IS NULL
    UNION ALL SELECT sample, slice_index, picture, boxes, 1, 0 FROM unsent_slices WHERE picture NOT NULL
    UNION ALL SELECT sample, slice_index, frame_picture, boxes, is_aligned, 1 FROM unsent_slices
    WHERE picture NOT NULL AND frame_picture NOT NULL
), earlier (picture, export, id, boxes, is_aligned, is_slice_frame) AS MATERIALIZED (
    SELECT picture, export, id, boxes, 1, 0 FROM sent CROSS JOIN ciphertexts USING (export, id)
    WHERE picture IN (SELECT picture FROM unsent)
    UNION SELECT picture, export, id, boxes, 1, 0 FROM slices WHERE picture IN (SELECT picture FROM unsent)
    UNION SELECT frame_picture, export, id, boxes, is_aligned, 1 FROM slices
    WHERE frame_picture IN (SELECT picture FROM unsent)
), sent_versions AS MATERIALIZED (
    SELECT DISTINCT picture, export, boxes, is_aligned, is_slice_frame FROM earlier
    WHERE boxes NOT NULL AND EXISTS (SELECT 1 FROM sent WHERE sent.id = earlier.id AND sent.export = earlier.export)
)
SELECT DISTINCT unsent.address, unsent.frame, unsent.boxes AS current_boxes, sent_versions.boxes, exports.cipher,
    exports.keep_text, exports.id = :export AS is_this_export,
    unsent.is_aligned AND sent_versions.is_aligned AS is_aligned
FROM unsent
CROSS JOIN sent_versions
    ON sent_versions.picture = unsent.picture AND NOT (unsent.is_slice_frame AND sent_versions.is_slice_frame)
CROSS JOIN exports ON exports.id = sent_versions.export AND (NOT exports.public OR exports.id = :export)
ORDER BY unsent.address, unsent.frame, is_this_export DESC, exports.id
"""


class SentRedaction(NamedTuple):
    """An earlier ciphertext of one frame, or of the slice of a volume whose index is `frame`."""

    frame: int
    boxes: list[list[int]]
    is_aligned: bool  # as in `Redaction`
    has_current_boxes: bool
    cipher: CipherSpec
    keep_text: bool
    is_this_export: bool


def find_sent_redactions(
    db: sqlite3.Connection, export_id: int, *, own_only: bool
) -> Iterator[tuple[str, list[SentRedaction]]]:
    """Yield the URI of each file of the run that was sent before with other bytes, and how it was redacted.

    Args:
        own_only: compare the bytes with those in this export alone.
    """
    rows = db.execute(_QUERY, {"export": export_id, "own_only": own_only}).fetchall()
    for source_uri, file_rows in groupby(rows, key=lambda row: row["address"]):
        yield os.fsdecode(source_uri), [_parse_row(row) for row in file_rows]


def _parse_row(row: sqlite3.Row) -> SentRedaction:
    return SentRedaction(
        frame=row["frame"],
        boxes=json.loads(row["boxes"]),
        is_aligned=bool(row["is_aligned"]),
        has_current_boxes=row["boxes"] == row["current_boxes"] and bool(row["is_aligned"] or row["boxes"] == "[]"),
        cipher=CipherSpec.from_json(row["cipher"]),
        keep_text=bool(row["keep_text"]),
        is_this_export=bool(row["is_this_export"]),
    )
