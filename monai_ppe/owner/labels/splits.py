"""Stratified group splitting into training, validation and test. A stored split never changes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple, Protocol

from monai_ppe.core.manifest import SPLITS
from monai_ppe.owner.common.file_status import FileStatus, Problem

TRAINING, VALIDATION, TEST = SPLITS

_GROUPS_PER_QUERY = 64


class SplitStore(Protocol):
    """The split of each patient, study and image, by lookup key."""

    def read_splits(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the split of each of `keys` that has one."""

    def write_splits(self, splits: Iterable[tuple[str, str]]) -> None:
        """Store pairs of a key and a split."""


class _SplitCache:
    """Reads and writes the keys of many groups at once. A key must be loaded before it is used."""

    def __init__(self, store: SplitStore) -> None:
        self._store = store
        self.splits: dict[str, str] = {}
        self._new_splits: list[tuple[str, str]] = []

    def load_keys(self, keys: set[str]) -> None:
        self.splits |= self._store.read_splits(keys)

    def flush(self) -> None:
        self._store.write_splits(self._new_splits)
        self.splits.clear()
        self._new_splits.clear()

    def get_splits(self, keys: Iterable[str]) -> set[str]:
        return {self.splits[key] for key in self.splits.keys() & keys}

    def store_split(self, keys: Iterable[str], split: str) -> None:
        """A key that already has a split keeps it."""
        for key in keys:
            if key not in self.splits:
                self.splits[key] = split
                self._new_splits.append((key, split))


class GroupItem(NamedTuple):
    """One image of a group."""

    row_id: int
    labels: tuple[str, ...]
    predefined_split: str | None
    content_keys: tuple[str, ...]  # bind this image's content to a split
    legacy_keys: tuple[str, ...]  # do the same if an older release exported it
    stored_keys: tuple[str, ...]  # as in `GroupKeys`
    lookup_keys: tuple[str, ...]
    origin_key: str  # its source location, used only if no other key has a split


class SplitGroup(NamedTuple):
    """Images that must share a split, such as those of one patient."""

    name: str
    items: Sequence[GroupItem]

    def list_keys(self) -> list[str]:
        """Return every key, besides its name, that `Splitter` may look up or store for this group."""
        keys: list[str] = []
        for item in self.items:
            keys += (*item.content_keys, *item.legacy_keys, item.origin_key)
            keys += (*item.stored_keys, *item.lookup_keys)
        return keys


class SplitAssignment(NamedTuple):
    """The split of an image's group, and the problem that excludes the image from it, if any."""

    row_id: int
    group: str
    split: str
    problem: Problem | None


class Splitter:
    """Assigns each group to one split.

    Args:
        store: the assignments of previous runs. This run's are added to it.
        fractions: the target fraction of each class in each split, for groups whose split is not fixed.
        common_keys: keys that many groups share, such as a logo's, which are ignored.
        class_counts: images per class; a group with several labels is stratified by the rarest.
    """

    def __init__(
        self, store: SplitStore, fractions: dict[str, float], common_keys: set[str], class_counts: Counter[str]
    ) -> None:
        self._cache = _SplitCache(store)
        self._fractions = fractions
        self._common_keys = common_keys
        self._class_counts = class_counts

    def assign_splits(self, iter_groups: Callable[[], Iterable[SplitGroup]]) -> Iterator[SplitAssignment]:
        """`iter_groups` returns a new iterator on each call, in a pseudorandom order derived from the secret key."""
        split_sizes: dict[str, Counter[str]] = defaultdict(Counter)
        pending_counts = Counter[str]()
        for group in self._load_groups(iter_groups(), unassigned_only=True):
            stratum = self._get_stratum(group)
            if split := self._find_fixed_split(group):
                split_sizes[stratum][split] += _count_images(group)
                self._cache.store_split([group.name], split)
            else:
                pending_counts[stratum] += 1

        for group in self._load_groups(iter_groups(), unassigned_only=False):
            split = self._cache.splits.get(group.name)
            if split is None:
                stratum = self._get_stratum(group)
                image_count = _count_images(group)
                # The group may share an image or a study with one that was assigned earlier in this loop.
                split = self._find_fixed_split(group) or self._choose_underfilled_split(
                    split_sizes[stratum], image_count, pending_counts[stratum]
                )
                split_sizes[stratum][split] += image_count
                pending_counts[stratum] -= 1
            yield from self._commit_group(group, split)

    def _load_groups(self, groups: Iterable[SplitGroup], *, unassigned_only: bool) -> Iterator[SplitGroup]:
        """Yield each group with its keys in the cache. With `unassigned_only`, one that has a split gets only that."""
        for page in batched(groups, _GROUPS_PER_QUERY, strict=False):
            self._cache.load_keys({group.name for group in page})
            needed = [group for group in page if not (unassigned_only and group.name in self._cache.splits)]
            self._cache.load_keys({key for group in needed for key in group.list_keys()})
            yield from page
            self._cache.flush()

    def _find_fixed_split(self, group: SplitGroup) -> str | None:
        """Return the split that `group` must have, or None if it is unconstrained."""
        if own_split := self._cache.splits.get(group.name):
            return own_split
        keys: set[str] = set()
        for item in group.items:
            keys.update(item.content_keys, item.legacy_keys, item.lookup_keys)
        if stored_splits := self._cache.get_splits(keys - self._common_keys):
            return min(stored_splits, key=SPLITS.index)  # a training image must never reach the test split

        predefined_splits = [item.predefined_split for item in group.items if item.predefined_split]
        majority_split = max(SPLITS, key=predefined_splits.count) if predefined_splits else None
        origin_splits = self._cache.get_splits(item.origin_key for item in group.items)
        for split in SPLITS:
            if split in origin_splits and self._is_split_allowed(majority_split, split):
                return split
        if majority_split == TRAINING and self._is_split_allowed(TRAINING, VALIDATION):
            return None
        return majority_split

    def _is_split_allowed(self, predefined_split: str | None, split: str) -> bool:
        """If no validation split is predefined, one is taken from training."""
        if predefined_split in (None, split):
            return True
        return predefined_split == TRAINING and split == VALIDATION and VALIDATION in self._fractions

    def _get_stratum(self, group: SplitGroup) -> str:
        labels = {label for item in group.items for label in item.labels}
        if len(labels) == 1:
            return labels.pop()
        return min(labels, key=lambda label: (self._class_counts[label], label), default="")

    def _choose_underfilled_split(self, split_sizes: Counter[str], image_count: int, pending_count: int) -> str:
        empty_splits = [split for split in self._fractions if not split_sizes[split]]
        if empty_splits and pending_count <= len(empty_splits):
            return empty_splits[0]
        total = image_count + sum(split_sizes[split] for split in self._fractions)
        return max(self._fractions, key=lambda split: self._fractions[split] * total - split_sizes[split])

    def _commit_group(self, group: SplitGroup, split: str) -> Iterator[SplitAssignment]:
        keys = {group.name}
        for item in group.items:
            problem = self._find_conflict(item, split)
            if problem is None:
                self._cache.store_split([*item.content_keys, item.origin_key], split)
                keys.update(set(item.stored_keys) - self._common_keys)
            yield SplitAssignment(item.row_id, group.name, split, problem)
        self._cache.store_split(keys, split)

    def _find_conflict(self, item: GroupItem, split: str) -> Problem | None:
        if other_splits := self._cache.get_splits(item.content_keys + item.legacy_keys) - {split}:
            return Problem(
                FileStatus.EXCLUDED,
                cause="an equal image in another split",
                reason=f"the patient belongs in {split}, but this image or its equal is in {min(other_splits)}",
                remedy="Check whose image it is. No image ever changes split under one key.",
                withdraws=True,
            )
        if not self._is_split_allowed(item.predefined_split, split):
            return Problem(
                FileStatus.EXCLUDED,
                cause="a given split that contradicts the patient's",
                reason=f"the image is given as {item.predefined_split}, but it or its patient is in {split}",
                remedy="Give it that split. A patient stays in one split for good, under one key.",
            )
        return None


def get_split_fractions(predefined_splits: set[str], is_labeled: bool) -> dict[str, float]:
    """Return the target fractions for groups that have no split yet."""
    if VALIDATION in predefined_splits:
        return {TRAINING: 1.0}
    if predefined_splits:
        return {TRAINING: 8 / 9, VALIDATION: 1 / 9}
    if not is_labeled:
        return {TEST: 1.0}
    return {TRAINING: 0.8, VALIDATION: 0.1, TEST: 0.1}


def _count_images(group: SplitGroup) -> int:
    return len({item.content_keys[0] for item in group.items})
