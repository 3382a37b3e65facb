"""Fetch every page of one search (PS3.18 8.3.4.4), and record any evidence that results are missing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

from monai_ppe.owner.sources.dicomweb_errors import PacsError, RequestError
from monai_ppe.owner.sources.dicomweb_json import Attributes, get_text, parse_datasets
from monai_ppe.owner.sources.dicomweb_transport import Transport
from monai_ppe.owner.sources.dicomweb_url import Query

PAGE_SIZE = 200

_UNPAGED_LIMIT = 10_000
_MORE_RESULTS = re.compile(r"(additional|more|too many) (result|match)|exceed|truncat", re.IGNORECASE)
_REMAINING_COUNT = re.compile(r"(\d+) (?:additional|more) result", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"not supported|unsupported|ignored", re.IGNORECASE)

type Rows = dict[tuple[str, ...], Attributes]  # by the UIDs that identify each


class _Page(NamedTuple):
    rows: Rows
    size: int  # including duplicates
    has_more: bool
    total_count: int | None


@dataclass
class Listing:
    rows: Rows = field(default_factory=dict)
    total_count: int | None = None  # as stated by the server
    may_have_gaps: bool = False  # pages shifted, or the last one was cut short
    duplicate_count: int = 0  # within a page, such as one study filed under two patients

    def add(self, page: _Page) -> None:
        self.rows |= page.rows
        self.duplicate_count += page.size - len(page.rows)
        self.total_count = page.total_count or self.total_count

    @property
    def result_count(self) -> int:
        return len(self.rows) + self.duplicate_count

    @property
    def is_confirmed(self) -> bool:
        return self.total_count is not None and self.result_count >= self.total_count

    @property
    def is_incomplete(self) -> bool:
        return not self.is_confirmed and (self.may_have_gaps or self.total_count is not None)


@dataclass(frozen=True)
class PagedSearch:
    transport: Transport
    path: str
    query: Query
    uid_keywords: Sequence[str]

    def list_all(self, expected_count: int | None = None) -> Listing:
        """`expected_count` only saves the request that would find the end."""
        listing = self._list_pages(expected_count)
        if not listing.is_incomplete:
            return listing
        # One response needs neither `offset` nor a stable order.
        page = self._fetch_page_if_accepted(0, _UNPAGED_LIMIT)
        if page is not None and page.size:
            listing.rows |= page.rows
            if PAGE_SIZE < page.size < _UNPAGED_LIMIT and not page.has_more and len(page.rows) == len(listing.rows):
                listing.may_have_gaps = False
        return listing

    def fetch_rows(self, offset: int, limit: int) -> Rows:
        return self._fetch_page(offset, limit).rows

    def _list_pages(self, expected_count: int | None) -> Listing:
        """A short page does not end a search, since a server may have a smaller page size than `limit`.

        Consecutive pages overlap by one row. If they shift or are reordered, the number of distinct rows then differs
        from the offset at which the results end.
        """
        try:
            page = self._fetch_page(0, PAGE_SIZE)
        except RequestError as error:
            if error.status_code != HTTPStatus.CONTENT_TOO_LARGE:
                raise
            return Listing(may_have_gaps=True)
        listing = Listing(may_have_gaps=page.has_more and not page.size)
        listing.add(page)
        overlap = 1 if page.size > 1 else 0
        end_offset = page.size
        while page.size and not listing.is_confirmed:
            is_full = page.has_more or page.size == PAGE_SIZE
            if not is_full and len(listing.rows) == expected_count:
                break
            offset = end_offset - overlap
            next_page = self._fetch_page_if_accepted(offset, PAGE_SIZE)
            if next_page is None or (next_page.size == end_offset and next_page.rows.keys() == listing.rows.keys()):
                listing.may_have_gaps = is_full  # `offset` is rejected or ignored
                break
            has_new_rows = bool(next_page.rows.keys() - listing.rows.keys())
            listing.add(next_page)
            end_offset = offset + next_page.size
            if next_page.size <= overlap or not has_new_rows:
                has_ended = next_page.size <= overlap and not page.has_more
                listing.may_have_gaps = not has_ended or listing.result_count != end_offset
                break
            page = next_page
        return listing

    def _fetch_page_if_accepted(self, offset: int, limit: int) -> _Page | None:
        """None if the server rejects this `offset` or `limit`."""
        try:
            return self._fetch_page(offset, limit)
        except RequestError as error:
            if error.status_code in (400, 404, 413, 416, 422, 501):
                return None
            raise

    def _fetch_page(self, offset: int, limit: int) -> _Page:
        paging = {"limit": limit, "offset": offset} if offset else {"limit": limit}
        response = self.transport.get(self.path, self.query | paging)
        datasets = parse_datasets(response.content)
        rows = {tuple(get_text(dataset, keyword) for keyword in self.uid_keywords): dataset for dataset in datasets}
        if not all(all(key) for key in rows):
            keywords = " or ".join(self.uid_keywords)
            raise RequestError(f"The PACS sent a result without {keywords}; tell its administrator.")

        warning = response.headers.get("Warning", "")
        self._check_filters_were_applied(warning)
        remaining = _REMAINING_COUNT.search(warning)
        remaining_count = int(remaining[1]) if remaining else None
        has_more = remaining_count != 0 and _MORE_RESULTS.search(warning) is not None
        total_header = response.headers.get("X-Total-Count", "")
        total_count = int(total_header) if total_header.isdecimal() else None
        if remaining_count:
            total_count = offset + len(datasets) + remaining_count
        elif has_more and (total_count or 0) <= offset + len(datasets):
            total_count = None
        return _Page(rows, len(datasets), has_more or response.status_code == HTTPStatus.PARTIAL_CONTENT, total_count)

    def _check_filters_were_applied(self, warning: str) -> None:
        if not _UNSUPPORTED.search(warning):
            return
        for name, value in self.query.items():
            if name.lower() in warning.lower() and value != "false":
                raise PacsError(f"The PACS at {self.transport.root} warns that it ignores {name}; remove that filter")
