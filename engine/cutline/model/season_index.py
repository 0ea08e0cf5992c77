"""Logarithmic lookups among a board's seasons, which may overlap."""

from bisect import bisect_right
from collections.abc import Mapping


class SeasonIndex:
    """An interval tree over `spans`, which maps each name to `(start_us, end_us)`. An end is exclusive.

    The tree is implicit: the root of each range of the list sorted by start is its middle element.
    """

    def __init__(self, spans: Mapping[str, tuple[int, int]]) -> None:
        self._by_start = sorted((*span, name) for name, span in spans.items())
        self._by_end = sorted((end_us, name) for name, (_, end_us) in spans.items())
        self._boundaries_us = sorted(boundary for span in spans.values() for boundary in span)
        #: By index in `_by_start`, the latest end in the subtree that has this root.
        self._max_end_us = [0] * len(spans)
        if spans:
            self._build_subtree(0, len(spans))

    def _build_subtree(self, low: int, high: int) -> int:
        root = (low + high) // 2
        children = [
            self._build_subtree(*child) for child in ((low, root), (root + 1, high)) if child[0] < child[1]
        ]
        self._max_end_us[root] = max([self._by_start[root][1], *children])
        return self._max_end_us[root]

    def find_running(self, time_us: int) -> list[str]:
        """Return the seasons that contain `time_us`, in no particular order."""
        names, ranges = [], [(0, len(self._by_start))]
        while ranges:
            low, high = ranges.pop()
            root = (low + high) // 2
            if low == high or self._max_end_us[root] <= time_us:
                continue
            start_us, end_us, name = self._by_start[root]
            ranges.append((low, root))
            if start_us <= time_us:
                ranges.append((root + 1, high))
                if time_us < end_us:
                    names.append(name)
        return names

    def has_boundary_between(self, after_us: int, until_us: int) -> bool:
        """Return whether a season starts or ends in the interval `(after_us, until_us]`."""
        return bisect_right(self._boundaries_us, after_us) < bisect_right(self._boundaries_us, until_us)

    def count_ended(self, time_us: int) -> int:
        return bisect_right(self._by_end, time_us, key=lambda season: season[0])

    def count_earlier(self, name: str, end_us: int) -> int:
        """Return the number of seasons that precede this one, ordered by end and then by name."""
        return bisect_right(self._by_end, (end_us, name)) - 1

    def get_name(self, index: int) -> str:
        """Return the season at `index`, ordered by end and then by name."""
        return self._by_end[index][1]
