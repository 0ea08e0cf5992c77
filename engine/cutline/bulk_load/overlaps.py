"""Finds the rows that a file shares with another file's sketch, and rules out coincidences.

Two days of a log ordinarily share single rows and short runs, and the more so the more files are compared.
Weak evidence therefore counts only against a *recent* file: the last one imported, and the last one with
the same path. docs/files.md states the rules.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cutline.bulk_load.row_sequences import (
    MAX_SAMPLE_COUNT,
    SAMPLE_SIZE,
    WINDOW_ROWS,
    Mask,
    RowSequence,
    compute_checksum,
    get_window_starts,
    iter_chunks,
    shift_checksum,
)
from cutline.storage.import_records import RowSketch

#: From this many equal rows, a match counts against a file that is not recent.
_MIN_RUN_ROWS = 8
#: The share of a sketch's sample that an edited or reordered file has.
_MIN_SHARE, _MIN_RECENT_SHARE = 0.95, 0.8
#: How many sampled rows prove an overlap: of rows with precise event times, and of a subset without times.
_MIN_SHARED_EVENTS, _MIN_UNTIMED_SUBSET_ROWS = 4, 32
_ROWS_SEARCHED_FOR_REPEATS, _FILTER_SIZE = 10_000, 2**22


class Candidate(NamedTuple):
    """An earlier file, as the new file relates to it."""

    sketch: RowSketch
    #: Its row count, including the rows without a score.
    row_span: int
    is_recent: bool
    #: Whether it is the last file with this path, or is recent and one of the two has no path.
    may_be_same_file: bool


@dataclass(frozen=True)
class Overlap:
    #: By index in the new file, the shared rows. Unless `is_exact`, these are only some of them.
    rows: Mask
    is_exact: bool
    #: Whether the earlier file's rows have the same indexes, so that other rows fill its gaps.
    fills_gaps: bool = False
    #: Whether precise event times rule out a coincidence.
    has_same_events: bool = False


class _KeyIndex:
    """The keys of many sketches, to be looked up in one pass over a file."""

    def __init__(self, keys_by_sketch: Sequence[NDArray[Any]]) -> None:
        sizes = [len(keys) for keys in keys_by_sketch]
        self.bounds, self.owners = np.cumsum([0, *sizes]), np.repeat(np.arange(len(sizes)), sizes)
        self._keys, self._inverse = np.unique(np.concatenate(keys_by_sketch), return_inverse=True)
        self._filter = np.zeros(_FILTER_SIZE, bool)
        self._filter[self._keys % _FILTER_SIZE] = True

    def look_up(self, chunks: Iterator[tuple[int, NDArray[Any]]]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return, for each key of each sketch, its count in `chunks` and its first position there."""
        counts, positions = np.zeros(len(self._keys), np.int64), np.zeros(len(self._keys), np.int64)
        for start, values in chunks:
            hits = np.flatnonzero(self._filter[values % _FILTER_SIZE])
            slots = np.searchsorted(self._keys, values[hits]).clip(max=len(self._keys) - 1)
            is_equal = self._keys[slots] == values[hits]
            slots, firsts, own_counts = np.unique(slots[is_equal], return_index=True, return_counts=True)
            positions[slots] = np.where(counts[slots], positions[slots], start + hits[is_equal][firsts])
            counts[slots] += own_counts
        return counts[self._inverse], positions[self._inverse]


class SketchIndex:
    """Selects the few sketches that a file must be compared with, so that the cost is not their product."""

    def __init__(self, sketches: Sequence[RowSketch], *, is_timed: bool) -> None:
        self.is_timed = is_timed
        self.windows = _KeyIndex([np.frombuffer(each.window_hashes, "<u8") for each in sketches])
        self.samples = _KeyIndex([np.frombuffer(each.sample_hashes, "<u4") for each in sketches])
        self.sample_counts = np.frombuffer(b"".join(each.sample_counts for each in sketches), np.uint8)
        #: By the hashes of its first or last few rows, and by each shorter prefix, the sketches' indexes.
        self.by_edge, self.by_prefix = (
            defaultdict[bytes, list[int]](list),
            defaultdict[bytes, list[int]](list),
        )
        edge_bytes = 4 * (1 if is_timed else _MIN_RUN_ROWS)
        for index, sketch in enumerate(sketches):
            for edge in {sketch.head[:edge_bytes], sketch.tail[-edge_bytes:]}:
                self.by_edge[edge].append(index)
            for size in range(4, min(edge_bytes, len(sketch.head) + 1), 4):
                self.by_prefix[sketch.head[:size]].append(index)


class OverlapSearch:
    """Compares one file, which must have some rows, with the sketches of an index."""

    def __init__(self, index: SketchIndex, sequence: RowSequence) -> None:
        self._index, self._sequence, count = index, sequence, len(sequence)
        self._head = sequence.get_short_hashes(slice(WINDOW_ROWS))
        self._tail = sequence.get_short_hashes(slice(-WINDOW_ROWS, None))
        self._window_counts, self._window_positions = index.windows.look_up(
            (x.start, sequence.get_window_hashes(x)) for x in iter_chunks(count - WINDOW_ROWS + 1)
        )
        sample_counts, self._sample_positions = index.samples.look_up(
            (x.start, sequence.get_short_hashes(x)) for x in iter_chunks(count)
        )
        # In logs with few distinct rows every row occurs every day, but not equally often.
        self._is_sampled = (sample_counts == index.sample_counts) & (sample_counts < MAX_SAMPLE_COUNT)
        # The expected number of 32-bit hash collisions with a sample grows with the row count.
        self._min_shared_events = _MIN_SHARED_EVENTS + 8 * count * SAMPLE_SIZE // 2**32

    def select_sketches(self) -> set[int]:
        """Return the indexes of the sketches that can overlap the file without being recent."""
        index, sizes = self._index, np.diff(self._index.samples.bounds)
        shared = np.bincount(index.samples.owners[self._is_sampled], minlength=len(sizes))
        required = _MIN_SHARED_EVENTS if index.is_timed else np.maximum(_MIN_SHARE * sizes, _MIN_RUN_ROWS)
        selected = set(np.flatnonzero(shared >= required).tolist())
        selected.update(index.windows.owners[self._window_counts > 0].tolist())
        selected.update(index.by_prefix.get(self._head.tobytes(), ()))
        for data in (self._head.tobytes(), self._tail.tobytes()):
            starts, sizes_in_bytes = range(0, len(data), 4), range(4, 4 * _MIN_RUN_ROWS + 1, 4)
            for edge in {data[start : start + size] for start in starts for size in sizes_in_bytes}:
                selected.update(index.by_edge.get(edge, ()))
        return selected

    def find_overlap(self, sketch_index: int, candidate: Candidate) -> Overlap | None:
        if (rows := self._match_indexes(candidate)) is not None:
            return Overlap(rows, True, fills_gaps=bool(candidate.sketch.gaps))
        window_slice = slice(*self._index.windows.bounds[sketch_index : sketch_index + 2])
        is_found = self._window_counts[window_slice] > 0
        positions = self._window_positions[window_slice][is_found]
        starts = np.array(get_window_starts(candidate.sketch.row_count), np.int64)[is_found]
        if (rows := self._match_run(candidate, set((positions - starts).tolist()))) is not None:
            return Overlap(rows, True)
        if len(positions):
            return Overlap(self._build_mask((positions[:, None] + np.arange(WINDOW_ROWS)).ravel()), False)
        return self._match_sample(sketch_index, candidate)

    def _build_mask(self, positions: NDArray[Any]) -> Mask:
        mask = np.zeros(len(self._sequence.is_scored), bool)
        mask[self._sequence.indexes[positions]] = True
        return mask

    def _match_indexes(self, candidate: Candidate) -> Mask | None:
        """Return the earlier file's rows if all have the same indexes here, as in a corrected file."""
        sequence, sketch = self._sequence, candidate.sketch
        if sketch.gaps is None or len(sequence) < sketch.row_count:
            return None
        mask = np.zeros(len(sequence.is_scored), bool)
        mask[: candidate.row_span] = True
        for start, stop in sketch.gaps:
            mask[start:stop] = False
        count = checksum = 0
        for chunk in iter_chunks(int(np.searchsorted(sequence.indexes, candidate.row_span))):
            hashes = sequence.hashes[chunk][mask[sequence.indexes[chunk]]]
            count, checksum = count + len(hashes), checksum + compute_checksum(hashes, count)
        return mask if (count, shift_checksum(checksum, 0)) == (sketch.row_count, sketch.checksum) else None

    def _match_run(self, candidate: Candidate, offsets: set[int]) -> Mask | None:
        """Return the longest run that continues to an end of one of the two files in each direction.

        Row `i` of the earlier file is row `i + offset` of this one.
        """
        sequence, sketch, count = self._sequence, candidate.sketch, len(self._sequence)
        head, tail = np.frombuffer(sketch.head, "<u4"), np.frombuffer(sketch.tail, "<u4")
        for old_start, old in ((0, head), (sketch.row_count - len(tail), tail)):
            for new_start, new in ((0, self._head), (count - len(self._tail), self._tail)):
                old_rows, new_rows = np.nonzero(old[:, None] == new)
                old_rows, new_rows = old_rows + old_start, new_rows + new_start
                is_first = (old_rows == 0) | (new_rows == 0)
                is_last = (old_rows == sketch.row_count - 1) | (new_rows == count - 1)
                offsets.update((new_rows - old_rows)[is_first | is_last].tolist())
        runs = [(max(0, offset), min(count, sketch.row_count + offset), offset) for offset in offsets]
        for start, stop, offset in sorted(runs, key=lambda run: (run[0] - run[1], run[0])):
            verified_count = self._verify_run(sketch, start, stop, offset)
            if verified_count and self._is_significant(candidate, start, stop, offset, verified_count):
                mask = np.zeros(len(sequence.is_scored), bool)
                mask[sequence.indexes[start] : sequence.indexes[stop - 1] + 1] = True
                return mask
        return None

    def _verify_run(self, sketch: RowSketch, start: int, stop: int, offset: int) -> int:
        """Return a lower bound on the run's rows that the sketch confirms, or 0 if it contradicts the run."""
        sequence, verified_count = self._sequence, 0
        for old_start, data in ((0, sketch.head), (sketch.row_count - len(sketch.tail) // 4, sketch.tail)):
            first = old_start + offset
            low, high = max(start, first), min(stop, first + len(data) // 4)
            if low < high:
                expected = data[4 * (low - first) : 4 * (high - first)]
                if sequence.get_short_hashes(slice(low, high)).tobytes() != expected:
                    return 0
                verified_count = max(verified_count, high - low)
        stored = np.frombuffer(sketch.prefix_checksums, "<u8").tolist()
        checksums = dict(zip(get_window_starts(sketch.row_count), stored, strict=True))
        checksums[sketch.row_count] = sketch.checksum
        if checksum_rows := [row for row in checksums if start <= row + offset <= stop]:
            low, high = checksum_rows[0], checksum_rows[-1]
            actual = int(sequence.prefix_checksums[high + offset]) - int(
                sequence.prefix_checksums[low + offset]
            )
            if shift_checksum(actual, -offset) != shift_checksum(checksums[high] - checksums[low], 0):
                return 0
            verified_count = max(verified_count, high - low)
        windows = dict(zip(checksums, np.frombuffer(sketch.window_hashes, "<u8").tolist(), strict=False))
        # With fewer than two checksums inside the run, only a window can confirm it.
        for row in (
            row for row in checksum_rows[:1] if windows.get(row) and row + offset + WINDOW_ROWS <= stop
        ):
            if int(sequence.get_window_hashes(slice(row + offset, row + offset + 1))[0]) != windows[row]:
                return 0
            verified_count = max(verified_count, WINDOW_ROWS)
        return verified_count

    def _is_significant(
        self, candidate: Candidate, start: int, stop: int, offset: int, verified_count: int
    ) -> bool:
        old_count, new_count = candidate.sketch.row_count, len(self._sequence)
        if offset == 0:
            return True
        # A short run that lies strictly inside one of the two files could have matched at any of its rows.
        is_inner = (start > 0 and stop < new_count) or (offset < 0 and stop < old_count + offset)
        compared_count = max(old_count, new_count) if is_inner else min(old_count, new_count)
        if candidate.is_recent and 2 * verified_count >= compared_count:
            return True
        if self._index.is_timed:
            return True
        is_trimmed = candidate.may_be_same_file and not is_inner
        return (verified_count >= _MIN_RUN_ROWS or is_trimmed) and not self._is_repeated(start, stop)

    def _is_repeated(self, start: int, stop: int) -> bool:
        """Return whether this short run also occurs elsewhere in the file, so that a match is no evidence."""
        if stop - start >= WINDOW_ROWS:
            return False
        first = max(0, stop - _ROWS_SEARCHED_FOR_REPEATS)
        hashes = self._sequence.hashes
        runs = sliding_window_view(hashes[first : first + _ROWS_SEARCHED_FOR_REPEATS], stop - start)
        return int((runs == hashes[start:stop]).all(axis=1).sum()) > 1

    def _match_sample(self, sketch_index: int, candidate: Candidate) -> Overlap | None:
        """Detect an edited, reordered or filtered file by its rows in the sketch's sample."""
        sample_slice = slice(*self._index.samples.bounds[sketch_index : sketch_index + 2])
        positions = self._sample_positions[sample_slice][self._is_sampled[sample_slice]]
        sample_size = sample_slice.stop - sample_slice.start
        if self._sequence.has_precise_times and len(positions) >= self._min_shared_events:
            return Overlap(self._build_mask(positions), False, has_same_events=True)
        if self._is_subset(candidate, len(positions)):
            return Overlap(self._build_mask(positions), False)
        required = sample_size * (_MIN_RECENT_SHARE if candidate.is_recent else _MIN_SHARE)
        if candidate.may_be_same_file:
            required = min(required, max(1, sample_size - 1))
        is_comparable = candidate.is_recent and len(self._sequence) <= 2 * candidate.sketch.row_count
        if len(positions) >= required and (len(positions) >= _MIN_RUN_ROWS or is_comparable):
            return Overlap(self._build_mask(positions), False)
        return None

    @cached_property
    def _own_sample(self) -> NDArray[np.uint32]:
        return self._sequence.draw_sample()[0]

    def _is_subset(self, candidate: Candidate, shared_count: int) -> bool:
        """Return whether the earlier file has every row of this one in its sample's hash range."""
        is_timed = self._index.is_timed
        if not self._sequence.is_distinctive or not (is_timed or candidate.is_recent):
            return False
        if shared_count < (_MIN_RUN_ROWS if is_timed else _MIN_UNTIMED_SUBSET_ROWS):
            return False
        sample, comparable = np.frombuffer(candidate.sketch.sample_hashes, "<u4"), self._own_sample
        if len(sample) == SAMPLE_SIZE:
            comparable = comparable[comparable <= sample[-1]]
        return shared_count == len(comparable) and bool(np.isin(comparable, sample).all())
