"""Find every instance of a study, and check the result against the counts that the server gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from monai_ppe.owner.sources.dicomweb_errors import PacsError, RequestError, TokenExpiredError
from monai_ppe.owner.sources.dicomweb_json import Attributes, get_count, get_text, parse_datasets
from monai_ppe.owner.sources.dicomweb_paging import Listing, PagedSearch
from monai_ppe.owner.sources.dicomweb_transport import Transport
from monai_ppe.owner.sources.dicomweb_url import Query

_INSTANCE_KEYWORDS = ("SeriesInstanceUID", "SOPInstanceUID")


class Instance(NamedTuple):
    """A SOP Instance UID alone is not unique in every archive."""

    study_uid: str
    series_uid: str
    instance_uid: str

    @classmethod
    def from_url(cls, url: str) -> Self:
        return cls(*map(unquote, url.split("/")[-5::2]))

    @property
    def path(self) -> str:
        return format_path(*self)


def format_path(*uids: str) -> str:
    """The path of a study, a series or an instance."""
    return "/".join(f"{level}/{quote(uid, safe='')}" for level, uid in zip(("studies", "series", "instances"), uids))


class InstanceSearch:
    def __init__(self, transport: Transport, study_uid: str) -> None:
        self._transport = transport
        self._study_uid = study_uid
        self._path = format_path(study_uid)

    def find(self, query: Query) -> list[Instance]:
        """The instances that one search returns, which may not be all."""
        return self._get_instances(self._fetch_listing(query))

    def find_all(self, expected_count: int | None) -> list[Instance]:
        """Raises `PacsError` if fewer are found than `expected_count`, or than the series' counts."""
        listing = self._fetch_listing({}, expected_count)
        instances = dict.fromkeys(self._get_instances(listing))
        expected_count = expected_count or listing.total_count
        if expected_count and len(instances) >= expected_count and not listing.is_incomplete:
            return list(instances)

        series = self._list_series()
        series_counts = [get_count(row, "NumberOfSeriesRelatedInstances") for row in series.rows.values()]
        if series_counts and all(series_counts) and not series.is_incomplete:
            expected_count = max(expected_count or 0, sum(filter(None, series_counts)))
        expected_count = max(expected_count or 0, listing.total_count or 0)

        is_incomplete = len(instances) < expected_count if expected_count else listing.is_incomplete
        has_unchecked_series = not expected_count and len(series.rows) > 1
        if is_incomplete or has_unchecked_series:
            series_listings = list(self._list_each_series(series))
            for series_listing in series_listings:
                instances |= dict.fromkeys(self._get_instances(series_listing))
            if expected_count:
                is_incomplete = len(instances) < expected_count
            elif len(series_listings) == len(series.rows) > 0:
                is_incomplete = any(part.is_incomplete for part in (series, *series_listings))
        if not is_incomplete:
            return list(instances)

        retrieved = self._retrieve_metadata()
        instances |= dict.fromkeys(retrieved)
        if len(instances) >= expected_count if expected_count else len(retrieved) == len(instances) > 0:
            return list(instances)
        if expected_count and len(instances) == self._fetch_current_count():  # the study has shrunk since it was found
            return list(instances)
        raise PacsError(
            f"The PACS at {self._transport.root} lists only {len(instances)} of {expected_count or 'all'} instances "
            f"of study {self._study_uid}, even by series; raise its result limit, or leave that study out of the search"
        )

    def _fetch_listing(self, query: Query, expected_count: int | None = None) -> Listing:
        search = PagedSearch(self._transport, f"{self._path}/instances", query, _INSTANCE_KEYWORDS)
        return search.list_all(expected_count)

    def _list_series(self) -> Listing:
        with _ignore_request_error():
            return PagedSearch(self._transport, f"{self._path}/series", {}, ["SeriesInstanceUID"]).list_all()
        return Listing()

    def _list_each_series(self, series: Listing) -> Iterator[Listing]:
        for (series_uid,) in series.rows:
            path = f"{format_path(self._study_uid, series_uid)}/instances"
            with _ignore_request_error():
                listing = PagedSearch(self._transport, path, {}, ["SOPInstanceUID"]).list_all()
                listing.rows = {(series_uid, uid): row for (uid,), row in listing.rows.items()}
                yield listing

    def _retrieve_metadata(self) -> list[Instance]:
        """Retrieval is slower than a search, but has no result limit."""
        with _ignore_request_error():
            datasets = parse_datasets(self._transport.get(f"{self._path}/metadata").content)
            keys = [tuple(get_text(dataset, keyword) for keyword in _INSTANCE_KEYWORDS) for dataset in datasets]
            return self._get_instances(Listing({key: row for key, row in zip(keys, datasets) if all(key)}))
        return []

    def _fetch_current_count(self) -> int | None:
        query = {"StudyInstanceUID": self._study_uid}
        rows = PagedSearch(self._transport, "studies", query, ["StudyInstanceUID"]).fetch_rows(offset=0, limit=1)
        if not rows:
            return 0
        return get_count(rows.get((self._study_uid,), {}), "NumberOfStudyRelatedInstances")

    def _get_instances(self, listing: Listing) -> list[Instance]:
        return [Instance(self._study_uid, *key) for key, row in listing.rows.items() if self._is_in_study(row)]

    def _is_in_study(self, row: Attributes) -> bool:
        return get_text(row, "StudyInstanceUID") in ("", self._study_uid)


@contextmanager
def _ignore_request_error() -> Iterator[None]:
    """For a request that not every server supports."""
    try:
        yield
    except TokenExpiredError:
        raise
    except RequestError:
        pass
