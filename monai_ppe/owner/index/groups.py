"""The split groups of one run's candidates, in a temporary table."""

import json
import marshal
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from monai_ppe.owner.index.database import Index
from monai_ppe.owner.labels.splits import TRAINING, GroupItem, SplitGroup

_TABLES = """
CREATE TEMP TABLE group_items (family TEXT, rank TEXT, is_training INTEGER, names TEXT, item BLOB);
CREATE INDEX temp.group_items_by_family ON group_items (family);
"""


class GroupMember(NamedTuple):
    group: str
    sort_key: str
    item: GroupItem


class GroupTable:
    def __init__(self, index: Index, members: Iterable[GroupMember]) -> None:
        self._db = index.db
        self._db.executescript(_TABLES)
        self._db.executemany("INSERT INTO group_items VALUES (?, ?, ?, ?, ?)", map(_serialize_member, members))

    def find_common_keys(self, group_count: int) -> set[str]:
        """Return the content keys and the stored keys that more than `group_count` groups have."""
        query = "SELECT value FROM group_items, json_each(names) GROUP BY value HAVING count(DISTINCT family) > ?"
        return {row["value"] for row in self._db.execute(query, (group_count,))}

    def list_groups(self) -> Iterator[SplitGroup]:
        """Yield the groups in sort key order. Those predefined as training come first."""
        rows = self._db.execute(
            """SELECT family, item FROM (
                SELECT family, max(is_training) AS has_training, min(rank) AS first_rank
                FROM group_items GROUP BY family)
            CROSS JOIN group_items USING (family) ORDER BY has_training DESC, first_rank, family, group_items.rowid"""
        )
        for name, group_rows in groupby(rows, key=itemgetter(0)):
            yield SplitGroup(name, [GroupItem._make(marshal.loads(item)) for _, item in group_rows])


def _serialize_member(member: GroupMember) -> tuple[object, ...]:
    item = member.item
    keys = json.dumps(item.content_keys + item.stored_keys)
    return member.group, member.sort_key, item.predefined_split == TRAINING, keys, marshal.dumps(tuple(item))
