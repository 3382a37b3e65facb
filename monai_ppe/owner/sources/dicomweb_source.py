"""A PACS as a source of images. Nothing that it sends is written to disk before it is encrypted."""

import hashlib
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from urllib.parse import urlsplit

from monai_ppe.owner.common.dicom_identifiers import COPIED_SEQUENCE_KEYWORDS, KEYWORDS
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.images.readers import read_header
from monai_ppe.owner.images.readers.common import SERIES_KEYWORDS, Header, NotAnImageError
from monai_ppe.owner.sources.base import EmptySourceError, ScannedFile
from monai_ppe.owner.sources.dicomweb_client import Pacs, Study
from monai_ppe.owner.sources.dicomweb_errors import RequestError
from monai_ppe.owner.sources.dicomweb_instance_search import Instance, format_path
from monai_ppe.owner.sources.dicomweb_json import encode_header

_CONCURRENT_SEARCHES = 4
_PIXEL_KEYWORDS = ("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PhotometricInterpretation", "BitsAllocated")
_FUNCTIONAL_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_NO_METADATA_STATUS_CODES = (400, 404, 405, 406, 500, 501)


class PacsSource:
    """An image's `source_uri` is its DICOMweb URL, and its `relative_path` is its SOP Instance UID."""

    def __init__(self, url: str) -> None:
        self._pacs = Pacs(url)
        self.name = urlsplit(url).hostname or ""

    def list_files(self) -> Iterator[ScannedFile]:
        studies = self._pacs.find_studies()
        if not studies:
            remedy = "check the filters after its `?`" if any(self._pacs.queries) else "check what this account may see"
            raise EmptySourceError(f"The PACS at {self._pacs.url} finds no study; {remedy}.")
        with ThreadPoolExecutor(_CONCURRENT_SEARCHES) as executor:
            for files in executor.map(self._list_study, studies, buffersize=_CONCURRENT_SEARCHES):
                yield from files

    def read_header(self, source_uri: str, keywords: Collection[str]) -> Header:
        """From the server's metadata. If that is unusable, the file decides, as it would in a directory."""
        return self._read_metadata(Instance.from_url(source_uri), keywords) or read_header(
            self.open(source_uri), keywords
        )

    def open(self, source_uri: str) -> bytes:
        return self._pacs.fetch_instance(*Instance.from_url(source_uri))

    def is_deleted(self, source_uri: str) -> bool:
        """Presence in a search shows that an instance exists, but absence does not show that it was deleted."""
        if not source_uri.startswith(f"{self._pacs.url}/studies/"):
            return False
        instance = Instance.from_url(source_uri)
        return instance not in _search_study(self._pacs, instance.study_uid) and self._pacs.is_deleted(instance)

    def _list_study(self, study: Study) -> list[ScannedFile]:
        # Pixels never change under one UID, but a PACS may move a study to another patient or order.
        signature = hashlib.sha256(study.identifiers.encode(errors="replace")).hexdigest()[:16]
        try:
            instances = self._pacs.find_instances(study)
        except RequestError as error:
            source_uri = f"{self._pacs.url}/{format_path(study.uid)}"
            return [ScannedFile(source_uri, f"study {study.uid}", signature, Problem.from_failure(str(error)))]
        return [
            ScannedFile(f"{self._pacs.url}/{instance.path}", instance.instance_uid, signature) for instance in instances
        ]

    def _read_metadata(self, instance: Instance, keywords: Collection[str]) -> Header | None:
        try:
            metadata = self._pacs.fetch_metadata(instance)
        except RequestError as error:
            if error.status_code in _NO_METADATA_STATUS_CODES:
                return None
            raise
        if metadata is None:
            return None
        header_keywords = [
            *KEYWORDS.values(),
            *COPIED_SEQUENCE_KEYWORDS,
            *_PIXEL_KEYWORDS,
            *_FUNCTIONAL_GROUPS,
            *SERIES_KEYWORDS,
            *keywords,
        ]
        try:
            return read_header(encode_header(metadata, header_keywords), keywords)
        except NotAnImageError:
            raise
        except ValueError:
            return None


@lru_cache(maxsize=4096)
def _search_study(pacs: Pacs, study_uid: str) -> frozenset[Instance]:
    return frozenset(pacs.search_instances(study_uid, {}))
