"""Detect a sent image that was edited with most of its pixels unchanged, as when a name is erased."""

from functools import cached_property

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.minhash import MIN_SHARED_FEATURES
from monai_ppe.owner.index import Index
from monai_ppe.owner.index.candidates import Candidate
from monai_ppe.owner.index.file_versions import FileVersionTable
from monai_ppe.owner.index.image_hashes import Overlap
from monai_ppe.owner.index.lookup_keys import format_origin_key
from monai_ppe.owner.index.sent_images import RelativeOrigin
from monai_ppe.owner.index.slices import SliceRecord

LOCAL_EDIT = Problem(
    FileStatus.EXCLUDED,
    cause="edited in part after it was sent",
    reason="part of the image was edited after it was exported, and the two versions together would isolate that part",
    remedy="If you erased a name, delete any copy of the earlier version, and ask the server to delete it too.",
)


class LocalEditDetector:
    """Only versions of one file are compared, since the frames of a video also share most of their pixels.

    A file is identified by its path, or by its SOP Instance UID.
    """

    def __init__(self, index: Index, spec: CipherSpec) -> None:
        self._index = index
        self._size = spec.size

    def find_earlier_uris(
        self, image: Candidate, part: SliceRecord, overlaps: list[Overlap], feature_count: int
    ) -> set[str]:
        """Return the URIs of the file's earlier versions, or an empty set if `part` is not a local edit.

        `part` is `image` itself, or one of its slices.
        """
        min_count = max(MIN_SHARED_FEATURES, feature_count / 2)
        similar_images = [
            overlap.image
            for overlap in overlaps
            if overlap.image.cipher.size == self._size and _count_unmoved_features(overlap) >= min_count
        ]
        image_hashes = self._index.image_hashes
        if not similar_images or image_hashes.find_by_keys(part.hashes):
            return set()

        source_uris = {image.source_uri}
        if any(similar.relative_path == part.relative_path for similar in similar_images):  # in a copy of the source
            origin = RelativeOrigin(image.relative_path, image.frame, image.identity.uid)
            source_uris |= self._uris_by_origin.get(origin, set())

        def is_similar(keys: list[str]) -> bool:
            return any(version in similar_images for version in image_hashes.find_by_keys(keys))

        def has_similar_version(source_uri: str) -> bool:
            root = source_uri[: -len(image.relative_path)]
            is_same_file = part.source_uri == image.source_uri
            part_uri = source_uri if is_same_file else root + part.source_uri[-len(part.relative_path) :]
            origin = (part_uri, part.frame, part.identity.uid)
            # The features of a moved or copied file are recorded under its first path, which its content identifies.
            return is_similar([format_origin_key(*origin), *self._file_versions.list_content_hashes(*origin)])

        hashes_by_uri = self._file_versions.group_instance_hashes(part.identity.uid, part.frame)
        instance_uris = {source_uri for source_uri, hashes in hashes_by_uri.items() if is_similar(hashes)}
        return instance_uris | set(filter(has_similar_version, source_uris))

    @cached_property
    def _file_versions(self) -> FileVersionTable:
        return FileVersionTable(self._index)

    @cached_property
    def _uris_by_origin(self) -> dict[RelativeOrigin, set[str]]:
        return self._index.sent.group_uris_by_origin()


def _count_unmoved_features(overlap: Overlap) -> int:
    return sum(sent_position == new_position for sent_position, new_position in overlap.positions)
