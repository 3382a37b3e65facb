"""Match the file names in a label table to source paths.

Two paths match if one is a suffix of the other, component by component. So `IM1` and `D:\\PACS\\p10\\IM1` match the
file `p10/IM1`, and `p77/IM1` does not.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from monai_ppe.core.class_names import normalize_text

_EXTENSION = re.compile(r"(?<=[^/])\.(nii\.gz|[a-z][a-z0-9]{1,4})$")


class MatchScore(NamedTuple):
    """How well a name matches a file, compared field by field. A name refers to its highest-scoring files."""

    has_same_extension: bool = True
    common_part_count: int = 0
    is_full_path: bool = True


class PathIndex:
    """The file names in a label table, normalized by `normalize_path` and indexed by suffix."""

    def __init__(self, names: Iterable[str], source_name: str) -> None:
        self._names_by_suffix: dict[str, list[str]] = defaultdict(list)
        self._names_by_full_path: dict[str, list[str]] = defaultdict(list)
        for name in names:
            stem = _EXTENSION.sub("", name)
            for variant in {name, stem}:
                self._names_by_full_path[variant].append(name)
            for suffix in _list_path_suffixes(stem)[1:]:
                self._names_by_suffix[suffix].append(name)
        self._source_name = normalize_path(source_name)
        self._includes_source_name = False

    @property
    def has_directories(self) -> bool:
        return bool(self._names_by_suffix)

    def detect_source_prefix(self, relative_path: str) -> None:
        """If any name includes the source directory's own name, `find_matches` compares that component too."""
        stem = _EXTENSION.sub("", normalize_path(relative_path))
        prefixed_path = f"{self._source_name}/{stem}"
        if prefixed_path in self._names_by_full_path or prefixed_path in self._names_by_suffix:
            self._includes_source_name = True

    def find_matches(self, relative_path: str) -> Iterator[tuple[str, MatchScore]]:
        path = normalize_path(relative_path)
        stem = _EXTENSION.sub("", path)
        extension = path.removeprefix(stem)
        suffixes = _list_path_suffixes(stem)

        # Names that are no longer than the path.
        for dropped_part_count, suffix in enumerate(suffixes):
            names = {*self._names_by_full_path.get(suffix, ()), *self._names_by_full_path.get(suffix + extension, ())}
            for name in names:
                yield (
                    name,
                    MatchScore(
                        name == suffix + extension,
                        len(suffixes) - dropped_part_count,
                        is_full_path=dropped_part_count == 0,
                    ),
                )

        # Names that start above the source directory.
        for name in self._names_by_suffix.get(stem, ()):
            parent_path = _EXTENSION.sub("", name).removesuffix(f"/{stem}")
            if not self._includes_source_name or parent_path.rpartition("/")[2] == self._source_name:
                yield name, MatchScore(name.endswith(path), len(suffixes))


def normalize_path(name: str) -> str:
    parts = normalize_text(name).casefold().replace("\\", "/").split("/")
    return "/".join([part for part in parts if part not in ("", ".", "..")])


def _list_path_suffixes(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`."""
    suffixes = [path]
    while "/" in suffixes[-1]:
        suffixes.append(suffixes[-1].partition("/")[2])
    return suffixes
