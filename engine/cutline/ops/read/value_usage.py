"""Finds out which segment values a board's stored data still refers to."""

from collections.abc import Callable, Iterable, Sequence

from msgpack import unpackb

from cutline.ops.core import cursors, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.leases import Lease
from cutline.ops.read.record_scan import RecordScanner
from cutline.ops.segments.parts import SegmentIndexEntry
from cutline.ops.segments.segment_log_cache import SegmentLogCache
from cutline.storage import log_cache, outboxes
from cutline.storage.codec.records import get_segment_codes
from cutline.storage.codec.segment_codes import decode_segments
from cutline.storage.keys import PeriodShard, Shard
from cutline.transport.effects import CommandArgument, Op, build_command, build_transaction

_ENTRIES_PER_CALL = 200


class UsageSearch:
    """Each search removes the segments that it finds from `unused`, and stops once that is empty."""

    def __init__(self, handle: BoardHandle, candidates: set[bytes], leases: list[Lease]) -> None:
        self._handle, self.unused, self.leases = handle, candidates, leases
        #: Whether a candidate was kept only for a transient reason: a stream, a seed or a repair.
        self.is_deferred = False

    def renew_leases(self) -> Op[None]:
        for lease in self.leases:
            yield from lease.acquire_or_renew()

    def search_everything(self) -> Op[None]:
        """Search all stored data. Sources precede their copies, so a code that moves is still found."""
        handle, shards = self._handle, self._handle.shards
        in_overrides = set[bytes]()
        for shard in shards if handle.options.regions else ():
            in_overrides |= yield from self._read_overrides(shard)
        if handle.assignment_periods:
            yield from self.search_periods(handle.assignment_periods[1:])
            yield from self._search_assignments()
        yield from self.search_periods()
        unused_by_records = len(self.unused)
        self.unused -= in_overrides
        for shard in shards:
            if handle.options.journal:
                yield from self._search_stream(shard, shard.journal_key, _list_journal_codes)
            if handle.options.regions:
                yield from self._search_stream(shard, shard.outbox_key, _list_outbox_codes)
                # A seed translates records some time after it has read them.
                if (
                    yield from handle.executor.execute(
                        build_command(shard.slot, "HEXISTS", shard.regions_key, "imaging")
                    )
                ):
                    self.unused.clear()
        self.is_deferred |= len(self.unused) < unused_by_records

    def search_periods(self, periods: Sequence[str] | None = None) -> Op[None]:
        """Search `periods`, or by default all, starting with those that likely have the most values."""
        if periods is None:
            stored = yield from period_states.list_stored_periods(self._handle)
            periods = sorted(stored, key=lambda name: name == "all")[::-1]
        for period in periods:
            for period_shard in period_states.get_period_shards(self._handle, period):
                if not self.unused:
                    return
                yield from self.renew_leases()
                yield from self._search_period_shard(period_shard)

    def _search_period_shard(self, period_shard: PeriodShard) -> Op[None]:
        """Find the segments that have players: those in the index entry plus the log's net change."""
        by_dimension: dict[int, list[bytes]] = {}
        for segment in self.unused:
            by_dimension.setdefault(segment[0], []).append(segment)
        reads: list[tuple[CommandArgument, ...]] = [
            ("HMGET", period_shard.get_segment_index_key(n), *(x[1:] for x in segments))
            for n, segments in by_dimension.items()
        ]
        stored_state, log, *indexes = yield from self._handle.executor.execute(
            build_transaction(
                period_shard.shard.slot,
                [("GET", period_shard.state_key), ("GET", period_shard.segment_log_key), *reads],
            )
        )
        if period_states.parse_state(period_shard, stored_state).repairing:
            self.unused.clear()
            self.is_deferred = True
            return
        try:
            changes = SegmentLogCache(log or b"").changes
            for segments, entries in zip(by_dimension.values(), indexes, strict=True):
                for segment, entry in zip(segments, entries, strict=True):
                    net_change = sum(bool(new) - bool(old) for *_, old, new in changes.get(segment, ()))
                    if SegmentIndexEntry.decode(entry).player_count + net_change:
                        self.unused.remove(segment)
        except ValueError as error:
            raise log_cache.build_corruption_error(period_shard) from error

    def _discard_codes(self, codes: Iterable[bytes]) -> None:
        self.unused -= {segment for each in set(codes) for segment in decode_segments(each)}

    def _search_assignments(self) -> Op[None]:
        scanner = yield from RecordScanner.for_assignments(self._handle)
        while self.unused and (batch := (yield from scanner.read_next_pages())):
            self.unused -= batch.labels.keys()
            yield from self.renew_leases()

    def _read_overrides(self, shard: Shard) -> Op[set[bytes]]:
        flat_reply = yield from cursors.scan_all(
            self._handle.executor, shard.slot, "HSCAN", shard.pending_overrides_key
        )
        records = (
            row[index]
            for x in flat_reply[1::2]
            for row, index in outboxes.locate_records([], outboxes.unpack_msgpack(x))
        )
        return {segment for record in records for segment in decode_segments(get_segment_codes(record))}

    def _search_stream(
        self, shard: Shard, key: bytes, list_codes: Callable[[bytes], list[bytes]]
    ) -> Op[None]:
        """Search a stream's current entries. Later ones are of searched records or of unmarked values."""
        executor, start = self._handle.executor, b"-"
        last = yield from executor.execute(build_command(shard.slot, "XREVRANGE", key, "+", "-", "COUNT", 1))
        while last and self.unused:
            yield from self.renew_leases()
            arguments = key, start, last[0][0], "COUNT", _ENTRIES_PER_CALL
            entries = yield from executor.execute(build_command(shard.slot, "XRANGE", *arguments))
            self._discard_codes(codes for _, (_, content) in entries for codes in list_codes(content))
            if len(entries) < _ENTRIES_PER_CALL:
                return
            start = b"(" + entries[-1][0]


def _list_journal_codes(content: bytes) -> list[bytes]:
    return [codes for codes in unpackb(content, raw=True)[6:7] if codes]


def _list_outbox_codes(content: bytes) -> list[bytes]:
    entry = outboxes.OutboxEntry.from_bytes(content)
    return [
        get_segment_codes(row[index]) for row, index in outboxes.locate_records(entry.writes, entry.overrides)
    ]
