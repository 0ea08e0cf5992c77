"""The scripts that change scores."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cutline.model.values import Score
from cutline.storage.codec.packed_ids import pack_ids
from cutline.storage.codec.segment_codes import SegmentEncoder
from cutline.storage.codec.values import compute_digests
from cutline.storage.definition import pack_msgpack, pack_sequence
from cutline.storage.keys import PeriodShard, Shard
from cutline.storage.log_cache import LogCache, get_log_cache
from cutline.storage.rows import WriteRows
from cutline.storage.scripts.reports import RowReport, parse_row_reports
from cutline.storage.scripts.script import LuaScript, ScriptPayload, ScriptRequest
from cutline.transport.session import WriteId

WRITE = LuaScript("write/write_rows")
REPLICATED_WRITE = LuaScript("write/write_rows", eager_module="append_outbox")
# A removal frees memory and settling stores no score, so both are allowed on a full server.
REMOVE = LuaScript("write/write_rows", "allow-oom")
SETTLE = LuaScript("write/settle_write", "allow-oom")
# A lost reply leaves no score in doubt, because the score has not been sent yet.
CHECK_RATE_LIMIT = LuaScript("write/check_rate_limit", writes=False)

type WriteAction = Literal["submit", "set", "insert", "restore", "remove", "erase", "ban", "evict", "move"]
type ReportLevel = Literal[False, "sort_value", "rank_counts", "members"]
type BanOrigin = Literal["database", "stored"]
_OPTIONAL_COLUMNS = frozenset(("tiebreaks", "times", "timestamps_us", "previous", "unfounded", "keys"))
_NO_SKIPS: Mapping[int, tuple[str, ...]] = {}


class ErasureScope(NamedTuple):
    """What an erasure sends to the other regions of a board, besides the player's id."""

    #: The regions that the erasure has passed through before it came to this one.
    visited_regions: Sequence[str] = ()
    #: The key of a further profile to delete, or empty.
    profile_key: bytes = b""


class WriteMode(NamedTuple):
    """What to do with rows. lua/write/write_rows.lua explains each field."""

    action: WriteAction
    independent: bool = False
    report: ReportLevel = False
    copied: bool = False
    origin: BanOrigin | None = None
    forced: bool = False
    scope: ErasureScope | None = None


class Checkpoint(NamedTuple):
    job: str
    #: The number of the job's rows that the shard has processed.
    position: int


class PeriodRouting(NamedTuple):
    """The periods of rows that do not all go to the same ones."""

    #: The hashes of each period's rows.
    hashes: Mapping[str, list[int]]
    #: Lists of periods, by their index in `hashes`, and each row's list. Both count from 1.
    routes: list[list[int]]
    route_by_row: list[int]


@dataclass(slots=True)
class WritePreconditions:
    """The results of the checks that a shard has required before it accepts a write."""

    #: The periods that are older than `retain` keeps. None until a shard has asked.
    expired: Collection[str] | None = None
    #: Whether the board's locks are known to have live owners.
    locks_checked: bool = False


class Prefetch(NamedTuple):
    """What the client has derived from a shard's pages before a write. See ops/write/prefetch.py."""

    revision: bytes
    #: The rows to send, with the further columns `templates` and `suffixes`.
    rows: WriteRows
    #: By period, the stored state and two columns. write_rows.lua describes them.
    entries: Mapping[str, tuple[bytes | None, list[int], list[bytes | int]]]
    #: The number, from 1, of each of `rows` among all rows of the write.
    row_numbers: list[int]
    omitted_ids: list[bytes]


class RejectedRow(NamedTuple):
    row: int
    reason: str
    period: str | None


class ShardWriteResult(NamedTuple):
    """What one shard did with its rows, which count from 0."""

    #: The number of rows processed. The script stops at its work budget, or at a rejection in a batch.
    processed_count: int
    rejected: Sequence[RejectedRow]
    #: The period and the sort value of each score that was removed.
    removed: Sequence[tuple[str, Score]]
    #: By row, the closed or expired periods that did not accept it.
    skipped: Mapping[int, tuple[str, ...]]
    #: Rows that an earlier run of the same load had applied.
    duplicate_count: int
    #: One for each row, if a report was requested.
    reports: Sequence[RowReport]
    #: Whether old periods or idempotency keys may be due for deletion.
    cleanup_due: bool
    #: Whether players may be waiting to be moved to other segments in periods that the write did not reach.
    has_pending_moves: bool
    #: Whether a move has found its player.
    player_found: bool


class SegmentContext(NamedTuple):
    """What a write needs on a board with segments, or if its rows name some."""

    #: The assignments period and perhaps the all-time period, which store players' segment values.
    assignment_periods: Sequence[str]
    #: Has the codes of the rows' labels. None if those are from an earlier revision.
    encoder: SegmentEncoder | None
    #: By name, the last microsecond of each of the write's periods that has ended.
    ended: Mapping[str, int]


def build_write_request(
    shard: Shard,
    rows: WriteRows,
    mode: WriteMode,
    write_id: WriteId,
    periods: Sequence[str] | PeriodRouting,
    *,
    journal: bool,
    regions: bool,
    ended_periods: Collection[str],
    preconditions: WritePreconditions | None,
    checkpoint: Checkpoint | None,
    segment_context: SegmentContext | None,
    known_logs: Sequence[LogCache] = (),
    prefetch: Prefetch | None = None,
) -> ScriptRequest[ShardWriteResult]:
    """Return the request that applies `rows` to `periods`. `retain` may have expired `ended_periods`."""
    columns, keys = (prefetch.rows if prefetch else rows).columns, shard.write_keys.copy()
    action, independent, report, copied, origin, forced, scope = mode
    encoded_ids, hashes = columns["encoded_ids"], columns["hashes"]
    # Also declare the buckets that concurrent splits may create, or a large call would often be rejected.
    spare_splits = len(encoded_ids) // 16
    arguments: dict[str, object] = {}
    if not _OPTIONAL_COLUMNS.isdisjoint(columns):
        arguments = {name: columns[name] for name in _OPTIONAL_COLUMNS.intersection(columns)}
    if spare_splits or independent or copied:
        arguments |= {"spare_splits": spare_splits, "independent": independent, "copied": copied}
    period_shards: list[PeriodShard] = []
    log_caches: list[LogCache] = []
    assumptions: list[object] = []
    routing, names = (periods, periods.hashes) if isinstance(periods, PeriodRouting) else (None, periods)
    for name in names:
        period_shards.append(period_shard := shard.get_period_shard(name))
        assumed = period_shard.declare_keys(
            keys,
            routing.hashes[period_shard.period] if routing else hashes,
            spare_splits,
            not routing,
        )
        if report:
            log_cache = known_logs[len(log_caches)] if known_logs else get_log_cache(period_shard)
            log_caches.append(log_cache)
            assumptions.append((*assumed, log_cache.log_bytes, log_cache.log_checksum))
        else:
            assumptions.append(assumed)
    if routing:
        arguments["routes"], arguments["route_by_row"] = routing.routes, routing.route_by_row
    if prefetch:
        arguments["prefetched"] = prefetch.entries
        if prefetch.omitted_ids:
            arguments["row_numbers"] = pack_msgpack(prefetch.row_numbers)
            arguments["omitted_ids"] = pack_msgpack(prefetch.omitted_ids)
    if journal:
        keys.append(shard.journal_key)
    if regions:
        keys += shard.region_keys
    if "keys" in columns:
        keys.append(shard.idempotency_key)
    if action == "ban":
        keys += shard.evictions_key, shard.inherited_bans_key
        arguments["origin"] = origin
    if scope:
        arguments["scope"] = scope
    if forced:
        arguments["forced"] = True
    if checkpoint:
        keys += [shard.metadata_key, *(period_shard.checkpoints_key for period_shard in period_shards)]
        arguments["checkpoint"] = checkpoint
    if preconditions and preconditions.expired is not None:
        arguments["expired"] = dict.fromkeys(preconditions.expired, True)
    elif ended_periods:
        arguments["ended_periods"] = dict.fromkeys(ended_periods, True)
    if preconditions:
        arguments["locks_checked"] = preconditions.locks_checked

    assignment_shards: list[PeriodShard] = []
    if segment_context:
        keys += (
            *shard.value_keys,
            shard.pending_moves_key,
            *(period_shard.segment_log_key for period_shard in period_shards),
        )
        assignment_shards = list(map(shard.get_period_shard, segment_context.assignment_periods))
        arguments["assignment_periods"] = [
            assignment_shard.declare_keys(keys, hashes, spare_splits)
            for assignment_shard in assignment_shards
        ]
        if segment_context.ended:
            arguments["ended"] = segment_context.ended
        if "assignment_times" in columns:
            arguments["assignment_times"] = columns["assignment_times"]
        if "segments" in columns:
            encoder = segment_context.encoder
            arguments |= (
                encoder.build_arguments(columns["segments"])
                if encoder
                else {"stale_codes": True, "segments": []}
            )

    def parse_payload(payload: ScriptPayload) -> ShardWriteResult:
        result, cleanup_due, raw_report, has_pending_moves, old_values = payload
        reports = (
            parse_row_reports(
                raw_report, old_values, period_shards, log_caches, encoded_ids, report == "sort_value"
            )
            if raw_report
            else ()
        )
        if type(result) is int:
            return tuple.__new__(
                ShardWriteResult,
                (result, (), (), _NO_SKIPS, 0, reports, cleanup_due, has_pending_moves, False),
            )
        processed_count, rejected, removed, _, skips, duplicate_count, *player_found = result
        skipped: dict[int, tuple[str, ...]] = {}
        for row, period in skips:
            skipped[row - 1] = (*skipped.get(row - 1, ()), period.decode())
        removed = [(period.decode(), sort_value) for _, period, sort_value in removed]
        return ShardWriteResult(
            processed_count,
            _parse_rejected_rows(rejected),
            removed,
            skipped,
            duplicate_count,
            reports,
            cleanup_due,
            has_pending_moves,
            any(player_found),
        )

    sort_values = columns.get("sort_values", False)
    packed_ids: Sequence[Sequence[bytes]]
    if prefetch:
        packed_ids = columns["templates"], columns["suffixes"]
    else:
        # The row with an empty id, which only advances a checkpoint, is never looked up.
        packed_ids = pack_ids(x or b"0" for x in encoded_ids) if checkpoint else pack_ids(encoded_ids)
    extra_arguments = (
        action.encode(),
        pack_sequence((*write_id, report, assumptions, encoded_ids, hashes, sort_values, *packed_ids)),
    )
    return ScriptRequest(
        (REPLICATED_WRITE if regions else WRITE) if sort_values else REMOVE,
        shard,
        period_shards + assignment_shards,
        keys,
        arguments,
        parse_payload,
        None,
        None,
        extra_arguments,
    )


def _parse_rejected_rows(rejected: ScriptPayload) -> list[RejectedRow]:
    return [
        RejectedRow(row - 1, reason.decode(), period.decode() if period else None)
        for row, reason, period in rejected
    ]


def build_settle_request(shard: Shard, write_id: WriteId) -> ScriptRequest[list[int]]:
    """Return the request that cancels a write unless it has been applied. Its result is the applied rows."""
    return ScriptRequest(SETTLE, shard, [], shard.write_keys, write_id._asdict(), _parse_applied_rows)


def _parse_applied_rows(payload: ScriptPayload) -> list[int]:
    processed_count, rejected, *_ = payload if isinstance(payload, list) else (payload or 0, [])
    return sorted(set(range(processed_count)) - {each.row for each in _parse_rejected_rows(rejected)})


def build_rate_limit_request(
    shard: Shard, rows: WriteRows, *, writes: int, seconds: int
) -> ScriptRequest[list[int | None]]:
    """Return the request that counts `rows`. Its result has the wait in ms of each row over the limit."""
    # Named by digest, so that a player who is erased leaves no id behind.
    counters = [
        b"%srate:%s" % (shard.key_prefix, x.hex().encode())
        for x in compute_digests(rows.columns["encoded_ids"])
    ]
    arguments = {
        "writes": writes,
        "seconds": seconds,
        "keys": rows.columns.get("keys") or [False] * len(rows),
    }
    return ScriptRequest(
        CHECK_RATE_LIMIT,
        shard,
        [],
        [shard.revision_key, shard.idempotency_key, *counters],
        arguments,
        _parse_wait_times,
    )


def _parse_wait_times(payload: ScriptPayload) -> list[int | None]:
    return [None if left_ms is False else left_ms for left_ms in payload]
