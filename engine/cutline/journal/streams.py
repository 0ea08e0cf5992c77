"""The Redis side of the journal: each shard's stream of changes, and its checkpoint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, assert_never

import msgpack
import msgspec

from cutline.errors import PeriodClosed, PeriodDropped
from cutline.journal.journal_store import escape_player
from cutline.journal.sql import SqlRow
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import locks
from cutline.ops.read import ban_list
from cutline.ops.read.record_scan import RecordScanner
from cutline.ops.segments import segment_values
from cutline.ops.transfer.restore import JOURNAL_FIELD, JOURNAL_PARENT_FIELD
from cutline.storage import scripts
from cutline.storage.codec.assignment_times import decode_times
from cutline.storage.codec.segment_codes import Labels, decode_labels
from cutline.storage.codec.values import compute_digest, decode_id, unpack_tiebreak
from cutline.storage.key_registry import DATASETS, Dataset
from cutline.storage.keys import ASSIGNMENTS_PERIOD
from cutline.transport.effects import Emit, Op, StreamOp, build_command

#: The columns from `score` on, of a change that has none of them.
_NO_SCORE = (None,) * 5


class StreamCursor(NamedTuple):
    """The position up to which one shard's stream is stored in SQL."""

    #: The highest entry id ever stored. After Redis has lost writes, new entries can have lower ids.
    highest_id: str
    #: The id of the last entry stored, and the SHA-1 of its content.
    last_id: str
    digest: str


def parse_entry_id(entry_id: str) -> tuple[int, int]:
    milliseconds, _, number = entry_id.partition("-")
    return int(milliseconds), int(number)


def build_cursor(entry: Any, highest: str) -> StreamCursor:
    entry_id, (_, content) = entry[0].decode(), entry[1]
    return StreamCursor(max(highest, entry_id, key=parse_entry_id), entry_id, compute_digest(content).hex())


def read_entries(handle: BoardHandle, count: int) -> Op[list[list[Any]]]:
    """Return the oldest `count` entries of each shard."""
    return handle.executor.execute_all(
        [build_command(s.slot, "XRANGE", s.journal_key, "-", "+", "COUNT", count) for s in handle.shards]
    )


def read_checkpoints(handle: BoardHandle) -> Op[list[list[bytes | None]]]:
    """Return each shard's journal checkpoint, and the id of the board that this one replaces."""
    return handle.executor.execute_all(
        [
            build_command(s.slot, "HMGET", s.metadata_key, JOURNAL_FIELD, JOURNAL_PARENT_FIELD)
            for s in handle.shards
        ]
    )


def write_checkpoint(handle: BoardHandle, checkpoint: str) -> Op[list[int]]:
    return handle.executor.execute_all(
        [
            build_command(s.slot, "HSET", s.metadata_key, JOURNAL_FIELD, checkpoint, writes=True)
            for s in handle.shards
        ]
    )


def trim_streams(handle: BoardHandle, cursors: Mapping[int, StreamCursor], checkpoint: str) -> Op[bool]:
    """Trim each stream up to its cursor, and return whether every cursor's entry still existed."""
    last_entries = {
        handle.shards[index]: (cursor.last_id, cursor.digest) for index, cursor in cursors.items()
    }
    return scripts.trim_journal(handle.session, last_entries, checkpoint)


def confirm_durable(handle: BoardHandle, cursors: Mapping[int, StreamCursor]) -> Op[bool]:
    """Return whether the entries up to `cursors` are as durable as the connection's own writes."""
    settings = handle.session.settings
    return not (settings.wait_replicas or settings.wait_aof) or (yield from trim_streams(handle, cursors, ""))


def _encode_segment_values(labels: Labels) -> str | None:
    return msgspec.json.encode(decode_labels(labels)).decode() if labels else None


def _encode_times(
    handle: BoardHandle, codes: bytes, packed_times: bytes, timestamp_us: int, is_assignments_period: bool
) -> str | None:
    if not (codes or packed_times):
        return None
    return msgspec.json.encode(
        decode_times(handle.definition, codes, packed_times, timestamp_us, is_assignments_period)
    ).decode()


def decode_changes(handle: BoardHandle, shard: int, entries: Sequence[Any]) -> Op[list[SqlRow]]:
    """Convert stream entries to rows for `cutline_changes`."""
    sign, tiebreak_sign, rows = handle.sign, handle.tiebreak_sign, list[SqlRow]()
    packed = b"\xdd" + len(entries).to_bytes(4) + b"".join([fields[1] for _, fields in entries])
    changes = msgpack.unpackb(packed, raw=True, use_list=False)
    all_codes = [codes for change in changes for codes in change[6:7] if codes]
    if all_codes:
        # This updates a stale handle, whose cache may have earlier meanings of these codes. They cannot be
        # freed while their entries are in the stream.
        yield from period_states.read_states(
            handle, [handle.shards[shard].get_period_shard(ASSIGNMENTS_PERIOD)]
        )
    labels = yield from segment_values.resolve_codes(handle, all_codes)
    for (entry_id, _), change in zip(entries, changes, strict=True):
        # An entry of version 0.2.0 has no assignment times.
        kind, period, encoded_id, sort_value, tiebreak, timestamp_us, *assignment = change
        codes, packed_times = (item or b"" for item in [*assignment, b"", b""][:2])
        milliseconds, _, number = entry_id.partition(b"-")
        scored = sort_value is not False
        rows.append(
            (
                shard,
                int(milliseconds),
                int(number),
                kind.decode(),
                period.decode() if period else "",
                escape_player(decode_id(encoded_id)) if encoded_id else "",
                sort_value * sign + 0.0 if scored else None,
                float(unpack_tiebreak(tiebreak, tiebreak_sign)) if scored and tiebreak else None,
                timestamp_us if scored and timestamp_us is not False else None,
                _encode_segment_values(labels.get(codes, ())),
                _encode_times(
                    handle, codes, packed_times, timestamp_us, period == ASSIGNMENTS_PERIOD.encode()
                ),
            )
        )
    return rows


def scan_board_rows(handle: BoardHandle) -> StreamOp[list[SqlRow]]:
    """Emit the whole board as batches of rows for `cutline_changes`.

    The scan need not be a snapshot: each concurrent change is also in the stream, and is stored after it.
    """
    now_ms = handle.session.get_server_time_us() // 1000
    for dataset in DATASETS:
        match dataset:
            case Dataset.SCORES:
                for period in (yield from period_states.list_stored_periods(handle)):
                    yield from _scan_period_rows(handle, period, now_ms)
            case Dataset.ASSIGNMENTS:
                if handle.assignment_periods:
                    yield from _scan_period_rows(handle, ASSIGNMENTS_PERIOD, now_ms)
            case Dataset.BANS:
                banned = yield from ban_list.list_bans(BoardView(handle))
                yield Emit([[(0, now_ms, 0, "ban", "", escape_player(x), *_NO_SCORE) for x in banned]])
            case Dataset.IMPORT_HISTORY:
                pass  # It has a table of its own, which `HistoryUpdate` writes with every batch.
            case _:
                assert_never(dataset)


def _scan_period_rows(handle: BoardHandle, period: str, now_ms: int) -> StreamOp[list[SqlRow]]:
    is_closed = (yield from locks.read_lock_status(handle, period)).closed
    period_shards = period_states.get_period_shards(handle, period)
    for index, state in enumerate((yield from period_states.read_period_states(handle, period))):
        scanner = RecordScanner(handle, [period_shards[index]], [state], allow_restoring=True)
        common_columns = index, now_ms, 0, "copy", period
        with suppress(PeriodDropped, PeriodClosed):
            while batch := (yield from scanner.read_next_pages()):
                rows: list[SqlRow] = [
                    (
                        *common_columns,
                        escape_player(str(entry.player)),
                        float(entry.score),
                        None if entry.tiebreak is None else float(entry.tiebreak),
                        timestamp_us if handle.options.has_timestamps else None,
                        msgspec.json.encode(entry.segments).decode() if entry.segments else None,
                        msgspec.json.encode(times).decode() if times else None,
                    )
                    for entry, timestamp_us, times in zip(
                        batch.build_entries(),
                        batch.columns.timestamps_us.tolist(),
                        batch.list_assignment_times(),
                        strict=True,
                    )
                ]
                yield Emit([rows])
        if is_closed:
            yield Emit([[(index, now_ms, 0, "close", period, "", *_NO_SCORE)]])
