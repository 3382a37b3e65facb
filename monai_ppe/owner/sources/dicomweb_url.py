"""Parse a DICOMweb URL into its root and its study searches (PS3.18 8.3.4)."""

import math
import re
from itertools import product
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.sources.dicomweb_credentials import PASSWORD_VARIABLE, USER_VARIABLE
from monai_ppe.owner.sources.tag_filter import resolve_keyword

MAX_QUERIES = 1000
MATCHING_OPTIONS = ("fuzzymatching", "emptyvaluematching", "multiplevaluematching")

_OPEN_RANGE = re.compile(r"-[\d.]+|[\d.]+-")

type Query = dict[str, str]


class DicomwebUrl(NamedTuple):
    root: str
    queries: list[Query]  # a study is selected if it matches any of them


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def parse_url(url: str) -> DicomwebUrl:
    if "@" in url.partition("?")[0]:
        raise PPEError(
            f"A URL must not hold a password, which would be logged; set {USER_VARIABLE} and {PASSWORD_VARIABLE}."
        )
    if "#" in url:
        raise PPEError("The URL contains `#`, and what follows would not be sent; write that character as %23.")
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise PPEError("The URL has no valid host and port; give one such as https://pacs:8443/dicom-web.")
    root = f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")
    return DicomwebUrl(root, _parse_queries(parts.query))


def _parse_queries(query_string: str) -> list[Query]:
    """Servers disagree on what a repeated filter means, so each combination of values becomes its own query."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in parse_qsl(query_string, keep_blank_values=True):
        option = name.lower()
        if option in ("limit", "offset"):
            raise PPEError(f"The URL sets {option}, but every match is fetched; narrow the search with a filter.")
        if option in MATCHING_OPTIONS:
            if value.lower() not in ("true", "false"):
                raise PPEError(f"The URL sets {option} to {value!r}; give true or false.")
            values_by_name[option] = [value.lower()]
        elif option != "includefield":  # it selects no study
            values_by_name.setdefault(_resolve_attribute(name), []).append(value)

    for name, values in values_by_name.items():
        if len(values) > 1 and any(_OPEN_RANGE.fullmatch(value) for value in values):
            raise PPEError(f"The URL repeats {name} with an open range; give one range, as {name}=FIRST-LAST.")
    query_count = math.prod(map(len, values_by_name.values()))
    if query_count > MAX_QUERIES:
        raise PPEError(f"The URL's repeated filters make {query_count:,} searches; the limit is {MAX_QUERIES:,}.")
    return [dict(zip(values_by_name, values)) for values in product(*values_by_name.values())]


def _resolve_attribute(name: str) -> str:
    """`name` is a keyword or a hexadecimal tag, or several separated by dots for an attribute in a sequence."""
    from pydicom.datadict import keyword_for_tag

    components = []
    for component in name.split("."):
        if re.fullmatch("[0-9A-Fa-f]{8}", component):
            components.append(keyword_for_tag(int(component, 16)) or component.upper())
        else:
            components.append(resolve_keyword(component, "The URL"))
    return ".".join(components)
