"""Decodes many pages at once into numpy columns. pages.py describes a page, and lua/lib/record.lua a record.

The block headers of all pages are walked in lockstep. Each field of all entries is then read with one gather.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cutline.storage.codec.assignment_times import NEVER, TIME_BYTES
from cutline.storage.codec.id_columns import BUFFER_PADDING_BYTES, PackedIds
from cutline.storage.codec.pages import RUN_HEADER_BYTES, TEMPLATE_MARKER, DamagedPage, check_page_size
from cutline.storage.codec.records import DOUBLE_TAG, TAG_BITS
from cutline.storage.definition import BoardDefinition

_TIEBREAK_BYTES, _CODE_BYTES = 8, 2


@dataclass(frozen=True, slots=True)
class RecordColumns:
    """The records of some pages, with one row per player."""

    ids: PackedIds
    sort_values: NDArray[np.float64]
    #: The second metric, signed so that lower is better. It is 0 on a board that has none.
    tiebreaks: NDArray[np.float64]
    #: On a board that stores no timestamps, this is the board's creation time.
    timestamps_us: NDArray[np.int64]
    #: One column per dimension. The code 0 means that the player has no value.
    codes: NDArray[np.uint16]
    #: One column per dimension, in microseconds, or `NEVER`.
    assignment_times: NDArray[np.float64]

    def take_rows(self, rows: NDArray[Any]) -> Self:
        """Return the rows that a mask or an array of indexes selects."""
        return type(self)(
            self.ids.take_rows(rows),
            self.sort_values[rows],
            self.tiebreaks[rows],
            self.timestamps_us[rows],
            self.codes[rows],
            self.assignment_times[rows],
        )


class _Runs(NamedTuple):
    """The offset of each run's header in the buffer, and of the template block that applies to it."""

    offsets: NDArray[np.int64]
    template_offsets: NDArray[np.int64]


def _require(is_valid: NDArray[np.bool_], problem: str) -> None:
    if not is_valid.all():
        raise DamagedPage(problem)


def _find_runs(buffer: NDArray[np.uint8], pages: Sequence[bytes]) -> _Runs:
    sizes = np.fromiter(map(len, pages), np.int64, len(pages))
    for size in set(sizes.tolist()):
        check_page_size(size)
    ends = sizes.cumsum()
    offsets, templates = ends - sizes, np.full(len(pages), -1)
    unpadded_ends = offsets + np.fromiter((len(page.rstrip(b"\0")) for page in pages), np.int64, len(pages))
    # One read gives the four bytes of a run's header.
    headers = _view_unaligned(buffer, "<u4")
    runs = [_Runs(offsets[:0], offsets[:0])]
    while (is_unfinished := offsets < unpadded_ends).any():
        offsets, templates = offsets[is_unfinished], templates[is_unfinished]
        ends, unpadded_ends = ends[is_unfinished], unpadded_ends[is_unfinished]
        header = headers[offsets].astype(np.int64)
        counts, lengths = header & 255, header >> 8 & 255
        _require(counts > 0, "the padding is not all zero")
        is_run = counts != TEMPLATE_MARKER
        templates = np.where(is_run, templates, offsets)
        runs.append(_Runs(offsets[is_run], templates[is_run]))
        run_bytes = RUN_HEADER_BYTES + counts * (lengths + 1 + (header >> 24))
        offsets = offsets + np.where(is_run, run_bytes, 2 + lengths)
        _require(offsets <= ends, "a block extends past the page")
        _require(is_run | (offsets < unpadded_ends), "a template has no run")
    found = _Runs(*map(np.concatenate, zip(*runs, strict=True)))
    _require(found.template_offsets >= 0, "a run has no template")
    return found


def _view_unaligned(buffer: NDArray[np.uint8], dtype: str) -> NDArray[Any]:
    """Return a view whose item `i` is the number that starts at byte `i` of `buffer`."""
    return np.ndarray(len(buffer) - 8, dtype, buffer, strides=(1,))


def _read_integers(buffer: NDArray[np.uint8], offsets: NDArray[Any], widths: NDArray[Any]) -> NDArray[Any]:
    """Return the signed little-endian integers of `widths` bytes at `offsets`."""
    unused_bits = 64 - 8 * widths
    integers: NDArray[np.int64] = _view_unaligned(buffer, "<i8")[offsets] << unused_bits >> unused_bits
    return integers


def decode_pages(
    definition: BoardDefinition, pages: Sequence[bytes], *, is_assignments_period: bool = False
) -> RecordColumns:
    """Return the records of `pages` in no particular order, or raise `DamagedPage`."""
    options, dimension_count = definition.options, len(definition.options.segments)
    buffer = np.frombuffer(b"".join([*pages, bytes(BUFFER_PADDING_BYTES)]), np.uint8)
    runs = _find_runs(buffer, pages)
    counts, suffix_bytes, tags, payload_bytes = (
        buffer[runs.offsets + index].astype(np.int64) for index in range(RUN_HEADER_BYTES)
    )
    suffix_bytes += 1
    value_tags, code_counts = tags & TAG_BITS, tags >> 4
    value_bytes = np.where(value_tags > DOUBLE_TAG, value_tags - DOUBLE_TAG, value_tags)
    tiebreak_bytes = _TIEBREAK_BYTES if options.tiebreak else 0
    time_counts, timestamp_bytes = np.divmod(
        payload_bytes - value_bytes - tiebreak_bytes - _CODE_BYTES * code_counts, TIME_BYTES
    )
    _require((value_tags > 0) & (code_counts <= dimension_count), "a run's tag is not valid for the board")
    _require(
        (time_counts >= 0)
        & (time_counts <= (dimension_count and max(2, dimension_count)))
        & ((timestamp_bytes > 0) == options.has_timestamps),
        "a run's payload length is not valid for the board",
    )

    widths, first_rows = suffix_bytes + payload_bytes, counts.cumsum() - counts
    entry_offsets = (runs.offsets + RUN_HEADER_BYTES - first_rows * widths).repeat(counts)
    entry_offsets += np.arange(len(entry_offsets)) * widths.repeat(counts)
    ids = PackedIds.from_runs(buffer, runs.template_offsets, suffix_bytes, counts, entry_offsets)

    offsets, value_bytes = entry_offsets + suffix_bytes.repeat(counts), value_bytes.repeat(counts)
    sort_values = _decode_sort_values(_read_integers(buffer, offsets, value_bytes), value_tags.repeat(counts))
    offsets += value_bytes
    tiebreaks = _decode_tiebreaks(buffer, offsets) if options.tiebreak else np.zeros(len(offsets))
    offsets += tiebreak_bytes
    timestamps_us = np.full(len(offsets), definition.created_us)
    if options.has_timestamps:
        timestamp_bytes = timestamp_bytes.repeat(counts)
        timestamps_us += _read_integers(buffer, offsets, timestamp_bytes)
        offsets += timestamp_bytes
    codes, times = np.zeros((len(offsets), 0), np.uint16), np.zeros((len(offsets), 0))
    if dimension_count:
        # A record in the assignments period that has no times is from version 0.2.0, and is undated.
        default_times = np.full(len(offsets), NEVER) if is_assignments_period else timestamps_us
        field_counts = time_counts.repeat(counts), code_counts.repeat(counts)
        codes, times = _decode_segment_fields(buffer, offsets, *field_counts, default_times, dimension_count)
    return RecordColumns(ids, sort_values, tiebreaks, timestamps_us, codes, times)


def _decode_sort_values(integers: NDArray[np.int64], tags: NDArray[np.int64]) -> NDArray[np.float64]:
    sort_values = integers / np.where(tags > DOUBLE_TAG, 1000, 1)
    np.copyto(sort_values, integers.view(np.float64), where=tags == DOUBLE_TAG)
    _require(np.isfinite(sort_values), "a score is not finite")
    return sort_values + 0.0


def _decode_tiebreaks(buffer: NDArray[np.uint8], offsets: NDArray[np.int64]) -> NDArray[np.float64]:
    """Invert `values.pack_tiebreak`."""
    bits = _view_unaligned(buffer, ">i8")[offsets].astype(np.int64)
    tiebreaks: NDArray[np.float64] = (bits ^ (~bits >> 63 | np.int64(-(2**63)))).view(np.float64)
    _require(np.isfinite(tiebreaks), "a second metric is not finite")
    return tiebreaks + 0.0


def _decode_segment_fields(
    buffer: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    time_counts: NDArray[np.int64],
    code_counts: NDArray[np.int64],
    default_times: NDArray[Any],
    dimension_count: int,
) -> tuple[NDArray[np.uint16], NDArray[np.float64]]:
    """Return the codes and the assignment times. lua/segments/assignment_times.lua describes the latter."""
    dimensions, offsets, time_counts = np.arange(dimension_count), offsets[:, None], time_counts[:, None]
    codes = _view_unaligned(buffer, ">u2")[offsets + TIME_BYTES * time_counts + _CODE_BYTES * dimensions]
    codes = np.where(dimensions < code_counts[:, None], codes, 0).astype(np.uint16)
    stored = np.where(
        dimensions < time_counts, _view_unaligned(buffer, "<f8")[offsets + TIME_BYTES * dimensions], NEVER
    )
    _require((stored == NEVER) | (np.abs(stored) < 2**62), "an assignment time is not valid")
    common_times = np.where(time_counts == 1, stored[:, :1], default_times[:, None])
    return codes, np.where(time_counts > 1, stored, np.where(codes > 0, common_times, NEVER))
