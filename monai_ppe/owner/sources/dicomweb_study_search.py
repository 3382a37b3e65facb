"""Find every study that matches a query, on a server that may cap its results without saying so.

A result that no count confirms is checked by repeating the search over smaller ranges. If those return a study that
the first search did not, the server has a cap, and the ranges are split until each is below it.
"""

import string
from collections.abc import Iterator
from http import HTTPStatus
from itertools import takewhile

from monai_ppe.owner.sources.dicomweb_errors import PacsError, RequestError
from monai_ppe.owner.sources.dicomweb_json import get_text
from monai_ppe.owner.sources.dicomweb_paging import PAGE_SIZE, Listing, PagedSearch, Rows
from monai_ppe.owner.sources.dicomweb_ranges import split_date_range, split_time_range
from monai_ppe.owner.sources.dicomweb_transport import Transport
from monai_ppe.owner.sources.dicomweb_url import Query

_RANGE_SPLITTERS = {"StudyDate": split_date_range, "StudyTime": split_time_range}
_WILDCARD_KEYWORDS = ("PatientID", "AccessionNumber")
_UNSUPPORTED_QUERY_STATUS_CODES = (400, 422, 501)


class StudySearch:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._max_row_count = 0  # of any listing so far, so any cap is at least this
        self._silent_cap: int | None = None

    def find_all(self, query: Query) -> Rows:
        """Raises `PacsError` if the result is incomplete and cannot be narrowed."""
        listing = self._fetch_listing(query)
        return self._complete_listing(query, listing)

    def _complete_listing(self, query: Query, listing: Listing) -> Rows:
        row_count = len(listing.rows)
        is_below_cap = row_count < max(self._max_row_count, 2)
        if listing.is_confirmed or (is_below_cap and not listing.is_incomplete):
            return listing.rows

        is_incomplete = listing.is_incomplete or row_count == self._silent_cap
        for keyword in _RANGE_SPLITTERS:
            parts = self._list_ranges(query, listing.rows, keyword)
            if not is_incomplete and any(part.rows.keys() - listing.rows.keys() for _, part in parts):
                self._silent_cap = row_count
                is_incomplete = True
            if not parts:
                continue

            found: Rows = {}
            for part_query, part in parts:
                found |= self._complete_listing(part_query, part)
            rows = listing.rows | found
            if listing.total_count is not None:
                is_complete = len(rows) + listing.duplicate_count >= listing.total_count
            elif is_incomplete:  # no range matches a study that lacks the attribute
                is_complete = len(found) == len(rows) and (
                    keyword in query or not self._has_unlisted_study(query, rows)
                )
            else:
                is_complete = len(found) == len(rows) or not self._has_unlisted_study(query, rows)
            if not is_complete:
                raise self._create_incomplete_error(len(rows), listing.total_count)
            return rows

        if is_incomplete or (not self._can_list_more_than(row_count) and self._has_unlisted_study(query, listing.rows)):
            raise self._create_incomplete_error(row_count, listing.total_count)
        return listing.rows

    def _fetch_listing(self, query: Query) -> Listing:
        listing = self._create_search(query).list_all()
        self._max_row_count = max(self._max_row_count, len(listing.rows))
        return listing

    def _list_ranges(self, query: Query, rows: Rows, keyword: str) -> list[tuple[Query, Listing]]:
        """Empty if the range of `keyword` cannot be split, or the server does not match by range."""
        values = [get_text(row, keyword) for row in rows.values()]
        if rows and not any(values):
            return []
        queries = [query | {keyword: part} for part in _RANGE_SPLITTERS[keyword](query.get(keyword, ""), values)]
        parts = []
        for part_query in queries:
            try:
                parts.append((part_query, self._fetch_listing(part_query)))
            except RequestError as error:
                if error.status_code in _UNSUPPORTED_QUERY_STATUS_CODES:
                    return []
                if error.status_code != HTTPStatus.NOT_FOUND:  # some servers' answer to no matches
                    raise
        is_filter_ignored = len(parts) > 1 and all(part.rows.keys() == rows.keys() for _, part in parts)
        return [] if rows and is_filter_ignored else parts

    def _can_list_more_than(self, row_count: int) -> bool:
        """Whether the unfiltered search goes past `row_count`, which shows that no cap applies there."""
        search = self._create_search({})
        try:
            rows_at_offset = search.fetch_rows(offset=row_count, limit=1)
            return bool(rows_at_offset) and rows_at_offset.keys() != search.fetch_rows(offset=0, limit=1).keys()
        except RequestError:
            return False

    def _has_unlisted_study(self, query: Query, rows: Rows) -> bool:
        """A spot check by identifier prefixes, for studies that no range separates."""
        for keyword in _WILDCARD_KEYWORDS:
            if query.get(keyword):
                continue
            for prefix in _generate_prefixes([get_text(row, keyword) for row in rows.values()]):
                try:
                    found = self._create_search(query | {keyword: f"{prefix}*"}).fetch_rows(0, PAGE_SIZE)
                except RequestError as error:
                    if error.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.CONTENT_TOO_LARGE):
                        continue
                    if error.status_code in _UNSUPPORTED_QUERY_STATUS_CODES:
                        break
                    raise
                if found.keys() - rows.keys():
                    return True
                if not all(get_text(row, keyword).upper().startswith(prefix.upper()) for row in found.values()):
                    break  # the server ignores this filter
        return False

    def _create_search(self, query: Query) -> PagedSearch:
        return PagedSearch(self._transport, "studies", query, ["StudyInstanceUID"])

    def _create_incomplete_error(self, row_count: int, total_count: int | None) -> PacsError:
        return PacsError(
            f"The PACS at {self._transport.root} lists only {row_count} of {total_count or 'all'} matching studies, "
            "even by date and time; raise its result limit, or add filters to the URL"
        )


def _generate_prefixes(identifiers: list[str]) -> Iterator[str]:
    """Every first character, and every continuation near the end of the identifiers' common prefix."""
    identifiers = [identifier for identifier in identifiers if identifier]
    if not identifiers:
        return
    common_prefix = "".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*identifiers)))
    for length in sorted({0, max(0, len(common_prefix) - 1), len(common_prefix)}):
        known_characters = {identifier[length : length + 1] for identifier in identifiers} - {""}
        alphabet = set(string.digits) | known_characters
        if not alphabet <= set(string.digits):
            alphabet |= set(string.ascii_uppercase)
        for character in sorted(alphabet):
            yield common_prefix[:length] + character
