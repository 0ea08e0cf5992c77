"""Bans players from one board, and evicts them from its open periods. See lua/lib/bans.lua."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from cutline.errors import Conflict
from cutline.model.keywords import format_call
from cutline.model.values import Player, Score
from cutline.ops.core import cursors, leases, period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.requests import execute_requests
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.period_tasks import locks
from cutline.ops.write.fan_out import write_to_periods
from cutline.ops.write.period_routes import MAX_PERIODS_PER_CALL
from cutline.storage import scripts
from cutline.storage.codec.values import compute_digest, decode_id, encode_id, encode_ids, to_score
from cutline.storage.keys import CatalogKeys
from cutline.storage.scripts import BanOrigin, ErasureScope, WriteAction, WriteMode
from cutline.transport.effects import Op, build_command
from cutline.transport.session import Session

_PLAYERS_PER_STEP = 500


class DatabaseBan(NamedTuple):
    """The regions that have banned one player with `db.ban`: this one, and others."""

    is_own: bool
    remote_regions: frozenset[str]

    def applies_to(self, handle: BoardHandle) -> bool:
        """Ignore the board's own regions, whose bans arrive as replicated changes to the board."""
        return self.is_own or bool(self.remote_regions.difference(handle.options.regions))


def moderate_player(
    handle: BoardHandle, action: Literal["unban", "disinherit", "erase"], encoded_id: bytes
) -> Op[bool]:
    (owner_shard,) = rows_from_ids(handle, [encoded_id]).group_by_shard()
    (changed,) = yield from execute_requests(
        handle, [scripts.build_moderate_player_request(handle.shards[owner_shard], action, encoded_id)]
    )
    return changed


def remove_from_periods(
    handle: BoardHandle,
    encoded_ids: list[bytes],
    action: WriteAction,
    periods: Sequence[str],
    lease: leases.Lease | None = None,
    origin: BanOrigin | None = None,
    scope: ErasureScope | None = None,
) -> Op[dict[str, Score]]:
    """Apply a removing `action` of write_rows.lua. For a single player, return their scores by period."""
    outcomes = yield from write_to_periods(
        handle,
        rows_from_ids(handle, encoded_ids),
        WriteMode(action, origin=origin, scope=scope),
        periods,
        lease,
    )
    return {
        period: to_score(sort_value, handle.sign) for each in outcomes for period, sort_value in each.removed
    }


def _get_lease_name(handle: BoardHandle, encoded_id: bytes) -> str:
    return f"ban:{handle.definition.id}:{compute_digest(encoded_id).hex()}"


def ban_player(view: BoardView, player: Player) -> Op[dict[str, Score]]:
    return ban_encoded_id(view.handle, encode_id(player))


def ban_encoded_id(
    handle: BoardHandle, encoded_id: bytes, origin: BanOrigin | None = None
) -> Op[dict[str, Score]]:
    stored = yield from period_states.list_stored_periods(handle)
    # One script covers a limited number of periods. The current ones have the most readers, so they are among
    # those that change atomically with the ban.
    current = BoardView(handle).get_write_periods()
    atomic_periods = sorted(stored, key=current.__contains__)[-MAX_PERIODS_PER_CALL:]
    lease = None
    if len(stored) > MAX_PERIODS_PER_CALL:
        lease = leases.Lease(handle.session, _get_lease_name(handle, encoded_id), leases.SHORT_LEASE_S)
    scores = yield from remove_from_periods(handle, [encoded_id], "ban", atomic_periods, lease, origin)
    scores |= yield from _evict_players(handle, [encoded_id], atomic_periods, lease)
    if lease:
        yield from lease.release()
    return {name: scores[name] for name in sorted(scores, key=handle.calendar.get_sort_key)}


def ban_players(handle: BoardHandle, players: Sequence[str], origin: BanOrigin | None = None) -> Op[None]:
    yield from _add_bans(handle, encode_ids(players), origin)
    yield from recover_bans(handle)


def _add_bans(handle: BoardHandle, encoded_ids: list[bytes], origin: BanOrigin | None) -> Op[None]:
    for first in range(0, len(encoded_ids), _PLAYERS_PER_STEP):
        yield from remove_from_periods(
            handle, encoded_ids[first : first + _PLAYERS_PER_STEP], "ban", [], origin=origin
        )


def inherit_database_bans(handle: BoardHandle) -> Op[bytes]:
    """Copy the database's bans to a board that is not in the catalog yet, and return their version."""
    catalog, executor = CatalogKeys(handle.session.prefix), handle.executor
    if version := (
        yield from executor.execute(build_command(catalog.slot, "HGET", catalog.pending_bans, b""))
    ):
        encoded_ids = yield from cursors.scan_all(executor, catalog.slot, "SSCAN", catalog.bans)
        for encoded_id, regions in (yield from read_remote_bans(handle.session)).items():
            if DatabaseBan(False, regions).applies_to(handle):
                encoded_ids.append(encoded_id)
        yield from _add_bans(handle, encoded_ids, "database")
        yield from executor.execute_all(
            [build_command(s.slot, "UNLINK", s.evictions_key, writes=True) for s in handle.shards]
        )
    return version or b""


def get_database_ban(session: Session, encoded_id: bytes) -> Op[DatabaseBan]:
    catalog = CatalogKeys(session.prefix)
    is_own, regions = yield from session.executor.execute_all(
        [
            build_command(catalog.slot, "SISMEMBER", catalog.bans, encoded_id),
            build_command(catalog.slot, "HGET", catalog.remote_bans, encoded_id),
        ]
    )
    return DatabaseBan(bool(is_own), frozenset((regions or b"").decode().split()))


def read_remote_bans(session: Session) -> Op[dict[bytes, frozenset[str]]]:
    """Return, by encoded id, the other regions that have banned the player with `db.ban`."""
    catalog = CatalogKeys(session.prefix)
    flat_reply = yield from cursors.scan_all(session.executor, catalog.slot, "HSCAN", catalog.remote_bans)
    return {
        encoded_id: frozenset(x.decode().split())
        for encoded_id, x in zip(flat_reply[::2], flat_reply[1::2], strict=True)
    }


def _evict_players(
    handle: BoardHandle,
    encoded_ids: list[bytes],
    evicted_periods: Sequence[str] = (),
    lease: leases.Lease | None = None,
) -> Op[dict[str, Score]]:
    # The periods are listed after the ban is stored, so the players cannot enter any other.
    periods = [
        name for name in (yield from period_states.list_stored_periods(handle)) if name not in evicted_periods
    ]
    scores = yield from remove_from_periods(handle, encoded_ids, "evict", periods, lease)
    ids_by_shard = {
        handle.shards[i]: rows.columns["encoded_ids"]
        for i, rows in rows_from_ids(handle, encoded_ids).group_by_shard().items()
    }
    yield from handle.executor.execute_all(
        [build_command(s.slot, "SREM", s.evictions_key, *ids_by_shard[s], writes=True) for s in ids_by_shard]
    )
    return scores


def list_pending_evictions(handle: BoardHandle) -> Op[list[bytes]]:
    """Return the encoded ids of the banned players who may still be in an open period."""
    sizes = yield from handle.executor.execute_all(
        [build_command(s.slot, "SCARD", s.evictions_key) for s in handle.shards]
    )
    encoded_ids: list[bytes] = []
    for shard, size in zip(handle.shards, sizes, strict=True):
        if size:
            encoded_ids += yield from cursors.scan_all(
                handle.executor, shard.slot, "SSCAN", shard.evictions_key
            )
    return list(dict.fromkeys(encoded_ids))


def recover_bans(handle: BoardHandle, *, wait: bool = True) -> Op[int]:
    """Finish the bans whose callers hold no lease, and return their number."""
    ids_by_lease = {
        _get_lease_name(handle, encoded_id): encoded_id
        for encoded_id in (yield from list_pending_evictions(handle))
    }
    encoded_ids = [
        ids_by_lease[name]
        for name in (yield from leases.find_expired_leases(handle.session, ids_by_lease, wait=wait))
    ]
    for first in range(0, len(encoded_ids), _PLAYERS_PER_STEP):
        yield from _evict_players(handle, encoded_ids[first : first + _PLAYERS_PER_STEP])
    return len(encoded_ids)


def unban_player(view: BoardView, player: Player) -> Op[bool]:
    encoded_id = encode_id(player)
    if (yield from get_database_ban(view.handle.session, encoded_id)).applies_to(view.handle):
        raise Conflict(
            f"{decode_id(encoded_id)!r} is banned from every board. "
            f"Lift that ban first, with {format_call('db.unban()')}"
        )
    return (yield from remove_ban(view.handle, encoded_id, "unban"))


def remove_ban(handle: BoardHandle, encoded_id: bytes, action: Literal["unban", "disinherit"]) -> Op[bool]:
    yield from locks.release_abandoned_locks(handle, {})
    if encoded_id in (yield from list_pending_evictions(handle)):
        yield from _evict_players(handle, [encoded_id])
    return (yield from moderate_player(handle, action, encoded_id))


def clear_bans(handle: BoardHandle) -> Op[list[int]]:
    """Delete the bans of a draft board, which is about to receive those of another board."""
    return handle.executor.execute_all(
        [
            build_command(s.slot, "UNLINK", s.bans_key, s.inherited_bans_key, writes=True)
            for s in handle.shards
        ]
    )
