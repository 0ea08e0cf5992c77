"""Wrappers of the scripts that replicate one region's changes to another."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cutline.storage.codec.packed_ids import pack_ids
from cutline.storage.codec.values import hash_ids
from cutline.storage.definition import pack_msgpack
from cutline.storage.keys import PeriodShard, Shard
from cutline.storage.outboxes import (
    OVERRIDE_ENCODED_ID,
    OVERRIDE_EXEMPT_PERIODS,
    OVERRIDE_KIND,
    OutboxEntry,
    OutboxPosition,
)
from cutline.storage.scripts.script import LuaScript, ScriptPayload, ScriptRequest

_OUTBOX_RANGE_ARGUMENTS = (
    "source",
    "from",
    "to",
    "tokens",
    "other_regions",
    "acknowledgement",
    "grace_us",
    "heartbeat",
    "forced",
)
APPLY_CHANGES = LuaScript("regions/apply_changes")
# The script trims the outbox, so it must work at `maxmemory`. It is safe to resend after a lost reply.
READ_OUTBOX = LuaScript("regions/read_outbox", "allow-oom")
CLEAR_PLAYERS = LuaScript("regions/clear_players")
#: Sorts after the name of every period. It is `END` in lua/regions/player_removal.lua.
END_OF_PERIODS = b"\xff"

#: By period: the encoded ids and the hashes of its players.
type PlayersByPeriod = Mapping[str, tuple[list[bytes], list[int]]]


class Acknowledgement(NamedTuple):
    """Lower bounds for every change that a region makes after some position of its outbox."""

    #: The change is not older than this second, by that region's clock.
    time_s: int
    #: By region, the outbox position that the change has seen.
    positions: Mapping[bytes, int]


class OutboxPage(NamedTuple):
    head: OutboxPosition
    entries: list[OutboxEntry]
    #: As of `head`.
    acknowledgement: Acknowledgement


class OutboxRange(NamedTuple):
    """The source of the changes in a call. lua/regions/apply_changes.lua explains each field."""

    source: str
    start: OutboxPosition
    end: OutboxPosition
    tokens: Mapping[int, int]
    other_regions: Sequence[str]
    acknowledgement: Acknowledgement | None
    grace_us: int
    heartbeat: bool
    forced: bool


class ReplicationBatch(NamedTuple):
    """Changes in the form of lua/regions/apply_changes.lua, with the receiver's own codes."""

    parts: list[list[Any]]
    players: PlayersByPeriod
    #: The segment of each label that the records use.
    labels: Mapping[bytes, bytes]
    #: The receiver's revision under which `labels` are valid.
    codes_revision: bytes
    epoch_us: int
    #: By the encoded id of a banned or erased player, the periods that are left to clear.
    entered_periods: Mapping[bytes, Collection[bytes]]


class ApplyResult(NamedTuple):
    cleanup_due: bool
    has_pending_moves: bool
    #: Whether more acknowledged overrides can be pruned.
    has_settled_overrides: bool
    #: The position reached in the source's outbox. The script may have stopped before the last entry.
    position: OutboxPosition


def build_read_outbox_request(
    shard: Shard, region: str, offset: int, limit: int, other_regions: Sequence[str]
) -> ScriptRequest[OutboxPage]:
    def parse_payload(payload: ScriptPayload) -> OutboxPage:

        offset, token, entries, time_s, positions = payload
        acknowledgement = Acknowledgement(time_s, dict(positions))
        return OutboxPage(
            OutboxPosition(offset, token), list(map(OutboxEntry.from_bytes, entries)), acknowledgement
        )

    arguments = {"region": region, "position": offset, "limit": limit, "other_regions": other_regions}
    return ScriptRequest(
        READ_OUTBOX,
        shard,
        [],
        [shard.revision_key, shard.regions_key, shard.outbox_key],
        arguments,
        parse_payload,
    )


def _declare_periods(
    shard: Shard, players: PlayersByPeriod
) -> tuple[list[bytes], list[PeriodShard], dict[str, object]]:
    """Return the keys, period shards and arguments for `open_periods` in lua/regions/replica.lua."""
    keys = [*shard.write_keys, *shard.region_keys, shard.journal_key]
    spare_splits = max((len(encoded_ids) for encoded_ids, _ in players.values()), default=0) // 16
    period_shards, assumptions = list(map(shard.get_period_shard, players)), []
    for period_shard, (_, hashes) in zip(period_shards, players.values(), strict=True):
        assumptions.append(period_shard.declare_keys(keys, hashes, spare_splits, by_row=False))
        keys.append(period_shard.segment_log_key)
    # A change that closes or reopens a period has an empty id.
    distinct_ids = list({x for encoded_ids, _ in players.values() for x in encoded_ids if x})
    arguments: dict[str, object] = {
        "periods": assumptions,
        "hashes": [hashes for _, hashes in players.values()],
        "spare_splits": spare_splits,
        "packed_ids": (distinct_ids, *pack_ids(distinct_ids)),
    }
    return keys, period_shards, arguments


def build_apply_changes_request(
    shard: Shard, batch: ReplicationBatch, outbox_range: OutboxRange | None
) -> ScriptRequest[ApplyResult]:
    keys, period_shards, arguments = _declare_periods(shard, batch.players)
    keys += (
        shard.idempotency_key,
        *shard.value_keys,
        shard.pending_moves_key,
        shard.evictions_key,
        shard.inherited_bans_key,
    )
    arguments |= {
        "epoch_us": batch.epoch_us,
        "codes_revision": batch.codes_revision,
        "labels": list(batch.labels),
        "segments_named": list(batch.labels.values()),
        "entered_periods": {
            encoded_id: dict.fromkeys(names, True) for encoded_id, names in batch.entered_periods.items()
        },
    }
    if outbox_range:
        arguments |= dict(zip(_OUTBOX_RANGE_ARGUMENTS, outbox_range, strict=True))

    def parse_payload(payload: ScriptPayload) -> ApplyResult:
        cleanup_due, (pending_moves, has_more_to_prune, position) = payload
        return ApplyResult(cleanup_due, pending_moves, has_more_to_prune, OutboxPosition(*position))

    request = ScriptRequest(
        APPLY_CHANGES,
        shard,
        period_shards,
        keys,
        arguments,
        parse_payload,
        extra_arguments=(b"submit", pack_msgpack(batch.parts)),
    )
    request.rebuild = lambda: build_apply_changes_request(shard, batch, outbox_range)
    return request


def clear_players(
    shard: Shard, overrides: Sequence[list[Any]], periods: Sequence[str], after: bytes, up_to: bytes
) -> ScriptRequest[list[Collection[bytes]]]:
    """Build one removal step for `overrides`. Its result has the periods that each player has entered."""
    encoded_ids = [override[OVERRIDE_ENCODED_ID] for override in overrides]
    hashes, step_overrides = hash_ids(encoded_ids), []
    for override, encoded_id, hashed in zip(overrides, encoded_ids, hashes, strict=True):
        exempt_periods = override[OVERRIDE_EXEMPT_PERIODS] if override[OVERRIDE_KIND] == b"ban" else ()
        names = [name for name in periods if name.encode() not in exempt_periods]
        step_overrides.append([*override[:2], encoded_id, hashed, names])
    keys, period_shards, arguments = _declare_periods(shard, dict.fromkeys(periods, (encoded_ids, hashes)))
    arguments |= {"overrides": step_overrides, "after": after, "up_to": up_to}

    def parse_payload(payload: ScriptPayload) -> list[Collection[bytes]]:
        _cleanup_due, entered_periods = payload
        return list(entered_periods)

    request = ScriptRequest(CLEAR_PLAYERS, shard, period_shards, keys, arguments, parse_payload)
    request.rebuild = lambda: clear_players(shard, overrides, periods, after, up_to)
    return request
