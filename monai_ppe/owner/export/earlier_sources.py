"""Classify the other sources that were exported to the same directory."""

import os
from collections import defaultdict
from enum import Enum, auto
from pathlib import Path

from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.index.lookup_keys import is_unread_key
from monai_ppe.owner.index.sent_images import SentImage
from monai_ppe.owner.sources.dicomweb_url import is_url


class SourceStatus(Enum):
    CURRENT = auto()  # this run's source contains it
    REPLACED = auto()  # this run's source is a copy of it
    DROPPED = auto()  # named by --drop-source
    SEPARATE = auto()
    UNAVAILABLE = auto()  # none of its files exists, as under an empty mount point


class EarlierSources:
    """The status of each earlier source. Requires the run's own images to be among the candidates."""

    def __init__(self, context: ExportContext) -> None:
        self._context = context
        self._current_root = normalize_root(context.options.source)
        self._current_prefix = self._current_root.rstrip(os.sep) + os.sep
        self._dropped_roots = {normalize_root(source) for source in context.options.drop_sources}
        self._statuses = self._classify_other_roots()

    @property
    def unknown_dropped_roots(self) -> set[str]:
        return self._dropped_roots - self._statuses.keys()

    def get_status(self, image: SentImage) -> SourceStatus:
        return SourceStatus.CURRENT if self._is_current(image) else self._statuses[get_root(image)]

    def get_current_uri(self, image: SentImage) -> str:
        """Return the URI that the image's file would have in this run's source."""
        return self._get_copy_uri(image) if self.get_status(image) is SourceStatus.REPLACED else image.source_uri

    def _is_current(self, image: SentImage) -> bool:
        return (image.source_uri + os.sep).startswith(self._current_prefix)

    def _get_copy_uri(self, image: SentImage) -> str:
        return os.path.join(self._current_root, image.relative_path)

    def _classify_other_roots(self) -> dict[str, SourceStatus]:
        """Past runs count too, since an earlier run on the copy has moved most images to it."""
        image_counts: dict[str, int] = defaultdict(int)
        copy_counts: dict[str, int] = defaultdict(int)
        available_roots = set()
        for image in self._context.index.sent.list_outside(self._context.record.export_id, self._current_prefix):
            if self._is_current(image):
                continue
            root = get_root(image)
            image_counts[root] += 1
            copy_counts[root] += self._is_copied(image)
            if root not in available_roots and (is_url(root) or os.path.exists(image.source_uri)):
                available_roots.add(root)

        statuses = {}
        for root, image_count in image_counts.items():
            if root in self._dropped_roots:
                statuses[root] = SourceStatus.DROPPED
            elif 2 * copy_counts[root] >= image_count:
                statuses[root] = SourceStatus.REPLACED
            elif root in available_roots:
                statuses[root] = SourceStatus.SEPARATE
            else:
                statuses[root] = SourceStatus.UNAVAILABLE
        return statuses

    def _is_copied(self, image: SentImage) -> bool:
        """A dry run reads no pixels, so it compares the relative path and the UID."""
        if is_url(self._current_root) or is_url(image.source_uri):
            return False
        copy = self._context.candidates.find_new_image(self._get_copy_uri(image), image.frame)
        if copy is None:
            return False
        return copy.id == image.id or (is_unread_key(copy.content_hash) and copy.identity.uid == image.identity.uid)


def get_root(image: SentImage) -> str:
    """Return the directory or the DICOMweb URL from which the image was exported."""
    if is_url(image.source_uri):
        return image.source_uri.rpartition("/studies/")[0]
    return image.source_uri.rsplit(os.sep, image.relative_path.count("/") + 1)[0] or os.sep


def normalize_root(source: Path | str) -> str:
    if is_url(source):
        return str(source).partition("?")[0].rstrip("/")
    return str(Path(source).resolve())
