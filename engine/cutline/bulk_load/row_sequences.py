"""Hashes the parsed rows of staged files, so that equal rows are found whatever the file format.

A row's hash covers its player, score and event time. A checksum is the sum of `hash[i] * BASE**i` modulo
2**64, so the difference of two prefix checksums gives the checksum of any range, at any offset.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutline.formats.staged_table import Staged, StagedFile
from cutline.storage.import_records import RowRange, RowSketch

#: The length of a window, and of a sketch's head and tail.
WINDOW_ROWS = 64
SAMPLE_SIZE, MAX_SAMPLE_COUNT = 128, 255
_MAX_WINDOWS, _MAX_GAPS, _CHUNK_ROWS = 128, 500, 500_000
#: A window with fewer changes from one row to the next is a burst of equal rows, which other files have too.
_MIN_WINDOW_CHANGES = 24
#: See `RowSequence.is_distinctive`.
_MIN_DISTINCTIVE_ROWS, _ROWS_EXAMINED = 10, 10_000
_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64

type Hashes = NDArray[np.uint64]
type Mask = NDArray[np.bool]


def shift_checksum(checksum: int, offset: int) -> int:
    """Return the checksum that the same rows have `offset` rows later."""
    return checksum * pow(_BASE, offset, _MODULUS) % _MODULUS


def _get_powers(base: int, start: int, count: int) -> Hashes:
    factors = np.full(count, base, np.uint64)
    factors[:1] = pow(base, start, _MODULUS)
    return np.cumprod(factors, dtype=np.uint64)


def _mix_bits(values: Hashes) -> Hashes:
    """Apply the finalizer of SplitMix64."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def iter_chunks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _CHUNK_ROWS, count)) for start in range(0, count, _CHUNK_ROWS))


def compute_checksum(hashes: Hashes, start: int = 0) -> int:
    return int((hashes * _get_powers(_BASE, start, len(hashes))).sum())


def find_ranges(mask: Mask) -> list[RowRange]:
    """Return the maximal ranges in which `mask` is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def get_window_starts(row_count: int) -> list[int]:
    last_start, stride = row_count - WINDOW_ROWS, max(WINDOW_ROWS, -(-row_count // _MAX_WINDOWS))
    return [*range(0, last_start, stride), last_start] if last_start >= 0 else []


@dataclass(frozen=True)
class RowSequence:
    """The rows of one file that change a board. On a `sum` board those exclude the scores of zero."""

    hashes: Hashes
    #: Each row's index in the file.
    indexes: NDArray[np.int64]
    #: At `i`, the checksum of the first `i` rows.
    prefix_checksums: Hashes
    #: By index in the file, whether a row has a score.
    is_scored: Mask
    #: Whether enough rows differ from the commonest score, or repeat a player, to rule out a coincidence.
    #: Two attendance lists of the same players are equal, for example, and yet they are two files.
    is_distinctive: bool
    #: Whether at least half of the first rows have distinct event times, so that a time identifies an event.
    has_precise_times: bool

    def __len__(self) -> int:
        return len(self.hashes)

    def get_short_hashes(self, rows: slice) -> NDArray[np.uint32]:
        return self.hashes[rows].astype("<u4")

    def get_window_hashes(self, starts: slice) -> Hashes:
        end_counts = slice(starts.start + WINDOW_ROWS, starts.stop + WINDOW_ROWS)
        inverses = _get_powers(pow(_BASE, -1, _MODULUS), starts.start, starts.stop - starts.start)
        return (self.prefix_checksums[end_counts] - self.prefix_checksums[starts]) * inverses

    def get_checksum(self, start_index: int, stop_index: int) -> int:
        """Return the checksum that this range of row indexes would have as a file of its own."""
        start, stop = np.searchsorted(self.indexes, (start_index, stop_index)).tolist()
        return shift_checksum(int(self.prefix_checksums[stop]) - int(self.prefix_checksums[start]), -start)

    def find_uncounted_ranges(self, counted: Mask) -> list[RowRange]:
        """Return ranges that cover the scored rows outside `counted`. Only a counted row splits a range."""
        is_new = self.is_scored & ~counted
        separators = self.is_scored & counted
        if not separators.any():
            return [(0, len(counted))]
        scored_indexes = np.flatnonzero(self.is_scored)
        runs = find_ranges(is_new[scored_indexes])
        return [(int(scored_indexes[start]), int(scored_indexes[stop - 1]) + 1) for start, stop in runs]

    def build_sketch(self, layout: str, line_checksums: list[int]) -> RowSketch:
        starts, window_hashes = get_window_starts(len(self)), list[int]()
        for start in starts:
            change_count = np.count_nonzero(np.diff(self.hashes[start : start + WINDOW_ROWS]))
            window_hash = int(self.get_window_hashes(slice(start, start + 1))[0])
            window_hashes.append(window_hash if change_count >= _MIN_WINDOW_CHANGES else 0)
        sample_hashes, sample_counts = self.draw_sample()
        has_few_gaps = np.count_nonzero(np.diff(self.is_scored)) <= 2 * _MAX_GAPS
        return RowSketch(
            row_count=len(self),
            head=self.get_short_hashes(slice(WINDOW_ROWS)).tobytes(),
            tail=self.get_short_hashes(slice(-WINDOW_ROWS, None)).tobytes(),
            window_hashes=np.array(window_hashes, "<u8").tobytes(),
            prefix_checksums=self.prefix_checksums[starts].astype("<u8").tobytes(),
            checksum=int(self.prefix_checksums[-1]),
            sample_hashes=sample_hashes.astype("<u4").tobytes(),
            sample_counts=np.minimum(sample_counts, MAX_SAMPLE_COUNT).astype(np.uint8).tobytes(),
            gaps=find_ranges(~self.is_scored) if has_few_gaps else None,
            is_distinctive=self.is_distinctive,
            layout=layout,
            line_checksums=np.unique(np.array(line_checksums, "<u4")).tobytes(),
        )

    def draw_sample(self) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        """Return the `SAMPLE_SIZE` smallest distinct 32-bit row hashes, and how often each occurs."""
        sample, counts = np.empty(0, np.uint32), np.empty(0, np.int64)
        for chunk in iter_chunks(len(self)):
            hashes = self.get_short_hashes(chunk)
            hashes = hashes[hashes <= sample[-1]] if len(sample) == SAMPLE_SIZE else hashes
            distinct, own_counts = (x[:SAMPLE_SIZE] for x in np.unique(hashes, return_counts=True))
            sample, inverse = np.unique(np.concatenate([sample, distinct]), return_inverse=True)
            counts = np.bincount(inverse, np.concatenate([counts, own_counts])).astype(np.int64)
            sample, counts = sample[:SAMPLE_SIZE], counts[:SAMPLE_SIZE]
        return sample, counts


def read_sequences(staged: Staged, *, skip_zeros: bool) -> list[RowSequence]:
    """Return one sequence for each file. The arrays are memory-mapped, so they can exceed memory."""
    capacity = sum(file.parsed.row_span + 1 for file in staged.files)
    path = staged.space.directory / "row-hashes"
    with path.open("wb") as stream:
        # A write to a sparse mapping would raise SIGBUS on a full disk, where this raises OSError.
        for chunk in iter_chunks(capacity):
            stream.write(bytes(3 * 8 * (chunk.stop - chunk.start)))
    storage = np.asarray(np.memmap(path, np.uint64, "r+", shape=(3, capacity)))
    sequences = []
    offset = 0
    for file in staged.files:
        sequences.append(_read_sequence(staged, file, storage[:, offset:], skip_zeros))
        offset += file.parsed.row_span + 1
    return sequences


def _read_sequence(staged: Staged, file: StagedFile, storage: Hashes, skip_zeros: bool) -> RowSequence:
    hashes, indexes, checksums = storage[0], storage[1].view(np.int64), storage[2]
    is_scored, count, is_distinctive = np.zeros(file.parsed.row_span, bool), 0, False
    has_precise_times = False
    for chunk in iter_chunks(file.parsed.row_span):
        # DuckDB's own `hash` may change between its versions, and these hashes are stored.
        columns: dict[str, Any] = staged.space.sql.execute(
            f"SELECT row - {file.first_row} AS index, md5_number_lower(player) AS player, score, "
            "coalesce(time_us, 0) AS time_us FROM every WHERE score IS NOT NULL "
            f"AND row >= {file.first_row + chunk.start} AND row < {file.first_row + chunk.stop} ORDER BY row"
        ).fetchnumpy()
        is_scored[columns["index"]] = True
        if skip_zeros:
            is_kept = columns["score"] != 0
            columns = {name: column[is_kept] for name, column in columns.items()}
        players, scores = columns["player"].view(np.uint64), columns["score"] + 0.0
        rows = slice(count, count := count + len(scores))
        hashes[rows] = _mix_bits(
            _mix_bits(players ^ scores.view(np.uint64)) ^ columns["time_us"].view(np.uint64)
        )
        indexes[rows] = columns["index"]
        terms = hashes[rows] * _get_powers(_BASE, rows.start, len(scores))
        checksums[rows.start + 1 : rows.stop + 1] = np.cumsum(terms) + checksums[rows.start]
        is_distinctive = is_distinctive or _is_distinctive(players[:_ROWS_EXAMINED], scores[:_ROWS_EXAMINED])
        if rows.start == 0 and staged.timed:
            times = columns["time_us"][:_ROWS_EXAMINED]
            has_precise_times = 2 * len(np.unique(times)) >= len(times)
    return RowSequence(
        hashes[:count], indexes[:count], checksums[: count + 1], is_scored, is_distinctive, has_precise_times
    )


def _is_distinctive(players: Hashes, scores: NDArray[np.float64]) -> bool:
    uncommon_scores = len(scores) - int(np.unique_counts(scores).counts.max(initial=0))
    return max(uncommon_scores, len(players) - len(np.unique(players))) >= _MIN_DISTINCTIVE_ROWS
