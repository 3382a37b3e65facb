"""The two targets of `--dicom`, with one interface."""

import io
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Protocol

from pydicom import Dataset, dcmread

from monai_ppe.owner.results.outputs import write_private_file
from monai_ppe.owner.sources.dicomweb_client import Pacs
from monai_ppe.owner.sources.dicomweb_instance_search import Instance
from monai_ppe.owner.sources.dicomweb_url import is_url

_UID_KEYWORDS = ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"]


class ReportArchive(Protocol):
    def list_series(self, study_uid: str, series_uid: str) -> list[Instance]: ...

    def list_reports(self, study_uid: str) -> list[Instance]: ...

    def read_report(self, instance: Instance) -> Dataset: ...

    def store_report(self, report: Dataset) -> None: ...


class DirectoryArchive:
    """Each report is named for its SOP Instance UID."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def list_series(self, study_uid: str, series_uid: str) -> list[Instance]:
        return [instance for instance in self.list_reports(study_uid) if instance.series_uid == series_uid]

    def list_reports(self, study_uid: str) -> list[Instance]:
        return self._instances_by_study[study_uid]

    def read_report(self, instance: Instance) -> Dataset:
        return dcmread(self._directory / f"{instance.instance_uid}.dcm")

    def store_report(self, report: Dataset) -> None:
        encoded = io.BytesIO()
        report.save_as(encoded, enforce_file_format=True)
        write_private_file(self._directory / f"{report.SOPInstanceUID}.dcm", encoded.getvalue())

    @cached_property
    def _instances_by_study(self) -> dict[str, list[Instance]]:
        instances = defaultdict(list)
        for path in sorted(self._directory.glob("2.25.*.dcm")):
            try:
                header = dcmread(path, specific_tags=[*_UID_KEYWORDS])
                instance = Instance(*(str(header[keyword].value) for keyword in _UID_KEYWORDS))
            except PermissionError:
                raise
            except Exception:  # not a report; pydicom raises many types
                continue
            if instance.instance_uid == path.stem:
                instances[instance.study_uid].append(instance)
        return instances


class PacsArchive:
    """A server that rejects searches, and only stores, appears empty."""

    def __init__(self, url: str) -> None:
        self._pacs = Pacs(url)

    def list_series(self, study_uid: str, series_uid: str) -> list[Instance]:
        return [Instance(study_uid, series_uid, uid) for uid in self._pacs.find_series_instances(study_uid, series_uid)]

    def list_reports(self, study_uid: str) -> list[Instance]:
        return self._pacs.search_instances(study_uid, {"Modality": "SR"})

    def read_report(self, instance: Instance) -> Dataset:
        return dcmread(io.BytesIO(self._pacs.fetch_instance(*instance)), force=True)

    def store_report(self, report: Dataset) -> None:
        self._pacs.store(report)


def open_archive(target: str | Path) -> ReportArchive:
    return PacsArchive(str(target)) if is_url(target) else DirectoryArchive(Path(target))
