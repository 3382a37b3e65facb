"""Queries that join on the content hash stay linear when many files have equal content, such as a logo."""

import pytest

from monai_ppe import Cipher
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.index import open_temporary_index
from monai_ppe.owner.index.candidates import Candidate, CandidateTable
from monai_ppe.owner.index.files import FileTable
from monai_ppe.owner.index.frames import CiphertextRecord, Frame, FrameTable
from monai_ppe.owner.index.redactions import find_sent_redactions
from monai_ppe.owner.sources.base import ScannedFile

CIPHERTEXT = CiphertextRecord(
    id="sent",
    checksum="",
    boxes=[],
    redacted_fraction=0,
    review_priority=0,
    is_converted_to_gray=False,
    minhash_features=None,
)


def add_equal_images(index, key, file_count):
    """Record `file_count` equal images as sent, and as files of the current run that now have another id."""
    record = index.exports.create_record(is_public=False, keep_text=False, multi_label=False)
    record.cipher = Cipher(key).describe(1, 32, 1)
    index.exports.save_record(record, key.parent / "export")
    files, frames, candidates = (table(index, record.export_id) for table in (FileTable, FrameTable, CandidateTable))
    frames.add_ciphertext(CIPHERTEXT)
    for name in map(str, range(file_count)):
        file = ScannedFile(source_uri=name, relative_path=name, file_signature="", frame_count=1)
        files.add_file(file, name)
        frames.add_frames(file, [Frame(index=0, content_hash="logo", id="unsent")])
        candidates.add_candidate(Candidate("sent", name, name, 0, name, Identity(), name, name, ("yes",), "logo"))
    run_id = index.exports.add_run(
        record.export_id, is_labeled=True, split_sizes={}, datalist_digest="", directory_digest=""
    )
    candidates.record_as_sent(run_id)
    return record.export_id


def count_label_pairs(index, export_id, file_count):
    assert index.tasks.count_label_pairs(None, export_id) == {(("yes",), ("yes",)): 1}


def list_redactions(index, export_id, file_count):
    assert len(list(find_sent_redactions(index.db, export_id, own_only=False))) == file_count


def count_instructions(run_query, key, file_count):
    """Count the instructions of SQLite's virtual machine, in hundreds."""
    ticks = []
    with open_temporary_index(Cipher(key).secret) as index:
        export_id = add_equal_images(index, key, file_count)
        index.db.set_progress_handler(lambda: ticks.append(1), 100)
        run_query(index, export_id, file_count)
    return len(ticks)


@pytest.mark.parametrize("run_query", [count_label_pairs, list_redactions])
def test_query_is_linear_in_equal_images(key, run_query):
    assert count_instructions(run_query, key, 200) < 6 * count_instructions(run_query, key, 50)
