"""Validated rows in columns, the input of the write script."""

from collections.abc import Sequence
from typing import Any, Self


class WriteRows:
    """Columns with one value per row. In an optional column, False means no value.

    `encoded_ids` and `hashes` are always present. The others are `sort_values` (absent in a removal),
    `shards` (on a sharded board), `numbers` (the caller's row numbers), `tiebreaks`, `times` (event times in
    microseconds), `timestamps_us` (arrival timestamps), `previous` (sort values), `keys` (idempotency
    entries), `segments` (tuples of labels) and `assignment_times` (lists by dimension of the times at which
    the values in `segments` were assigned).
    """

    __slots__ = ("columns",)

    def __init__(self, **columns: list[Any]) -> None:
        self.columns = columns or {"encoded_ids": [], "hashes": []}

    def __len__(self) -> int:
        return len(self.columns["encoded_ids"])

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.columns.items()})

    def take(self, indexes: Sequence[int]) -> Self:
        return type(self)(**{name: [column[i] for i in indexes] for name, column in self.columns.items()})

    def discard_first(self, count: int) -> None:
        for column in self.columns.values():
            del column[:count]

    def extend(self, other: Self) -> None:
        old_count, added_count = len(self), len(other)
        for name in self.columns.keys() | other.columns.keys():
            if name not in self.columns:
                self.columns[name] = [False] * old_count
            self.columns[name] += other.columns.get(name) or [False] * added_count

    @classmethod
    def concatenate(cls, singles: Sequence[Self]) -> Self:
        """Combine batches of one row each into one batch."""
        tables = [single.columns for single in singles]
        names = {"encoded_ids", "hashes"}.union(*tables)
        return cls(**{name: [t[name][0] if name in t else False for t in tables] for name in names})

    def group_by_shard(self) -> dict[int, Self]:
        shards = self.columns.get("shards")
        if shards is None or len(shards) == 1:
            return {shards[0] if shards else 0: self}
        indexes: dict[int, list[int]] = {}
        for index, shard in enumerate(shards):
            indexes.setdefault(shard, []).append(index)
        return {shard: self.take(group) for shard, group in indexes.items()}
