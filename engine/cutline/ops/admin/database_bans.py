"""Bans players from every board.

The catalog has the authoritative list, and each board has a copy. See lua/catalog/record_ban.lua.
"""

from collections.abc import Callable
from functools import partial

from cutline.errors import Conflict
from cutline.model.values import Player, Score
from cutline.ops.admin import bans, catalog
from cutline.ops.core import cursors, leases
from cutline.ops.core.handle import BoardHandle
from cutline.storage import scripts
from cutline.storage.codec.values import compute_digest, decode_id, encode_id
from cutline.storage.keys import CatalogKeys
from cutline.transport.effects import Op, build_command
from cutline.transport.session import Session

type BoardFilter = Callable[[BoardHandle], bool]


def add_database_ban(session: Session, player: Player) -> Op[dict[str, dict[str, Score]]]:
    return (yield from _change_ban(session, encode_id(player), b"ban"))[1]


def remove_database_ban(session: Session, player: Player) -> Op[bool]:
    """Remove this database's ban, and those of regions that no longer share a board with it."""
    encoded_id = encode_id(player)
    changed, _ = yield from _change_ban(session, encoded_id, b"unban")
    if regions := (yield from bans.get_database_ban(session, encoded_id)).remote_regions:
        shared_regions = {
            name for board in (yield from catalog.list_definitions(session)) for name in board.options.regions
        }
        for region in regions - shared_regions:
            changed |= (yield from _change_ban(session, encoded_id, b"unban", region))[0]
        if not changed:
            raise Conflict(
                f"{decode_id(encoded_id)!r} is banned from every board by region {min(regions)!r}. "
                "Lift the ban there"
            )
    return changed


def change_remote_ban(
    session: Session, encoded_id: bytes, region: str, is_banned: bool, includes_board: BoardFilter
) -> Op[None]:
    """Apply another region's `db.ban` or `db.unban` to the boards that `includes_board` selects."""
    yield from _change_ban(session, encoded_id, b"ban" if is_banned else b"unban", region, includes_board)


def list_database_bans(session: Session) -> Op[list[str]]:
    encoded_ids = (yield from list_own_bans(session)).union((yield from bans.read_remote_bans(session)))
    return sorted(map(decode_id, encoded_ids))


def list_own_bans(session: Session) -> Op[set[bytes]]:
    keys = CatalogKeys(session.prefix)
    yield from session.ensure_ready()
    return set((yield from cursors.scan_all(session.executor, keys.slot, "SSCAN", keys.bans)))


def list_remote_bans(session: Session, region: str) -> Op[set[bytes]]:
    return {
        encoded_id
        for encoded_id, regions in (yield from bans.read_remote_bans(session)).items()
        if region in regions
    }


def get_version(session: Session) -> Op[bytes]:
    """Return the sequence number of the last change to the database's bans, or b"" if there is none."""
    keys = CatalogKeys(session.prefix)
    return (
        yield from session.executor.execute(build_command(keys.slot, "HGET", keys.pending_bans, b""))
    ) or b""


def _get_lease_name(encoded_id: bytes) -> str:
    return f"ban:all:{compute_digest(encoded_id).hex()}"


def _change_ban(
    session: Session,
    encoded_id: bytes,
    action: bytes,
    region: str = "",
    includes_board: BoardFilter | None = None,
) -> Op[tuple[bool, dict[str, dict[str, Score]]]]:
    yield from session.ensure_ready()
    lease = leases.Lease(session, _get_lease_name(encoded_id), leases.SHORT_LEASE_S)
    yield from lease.acquire_or_renew()
    changed = yield from scripts.record_ban(session, encoded_id, action, region)
    scores = yield from _propagate_ban(session, encoded_id, lease, includes_board)
    yield from lease.release()
    return changed, scores


def _apply_to_board(
    encoded_id: bytes, state: bans.DatabaseBan, lease: leases.Lease | None, handle: BoardHandle
) -> Op[dict[str, Score]]:
    if lease:
        yield from lease.acquire_or_renew()
    if state.applies_to(handle):
        return (yield from bans.ban_encoded_id(handle, encoded_id, "database"))
    if not state.remote_regions:
        yield from bans.remove_ban(handle, encoded_id, "disinherit")
    return {}


def _propagate_ban(
    session: Session,
    encoded_id: bytes,
    lease: leases.Lease | None = None,
    includes_board: BoardFilter | None = None,
) -> Op[dict[str, dict[str, Score]]]:
    """Apply the catalog's ban state for a player to every board, until that state stops changing."""
    keys, scores, applied = CatalogKeys(session.prefix), dict[str, dict[str, Score]](), None
    version = yield from session.executor.execute(
        build_command(keys.slot, "HGET", keys.pending_bans, encoded_id)
    )
    while (state := (yield from bans.get_database_ban(session, encoded_id))) != applied:
        removed, failures = yield from catalog.run_on_every_board(
            session, partial(_apply_to_board, encoded_id, state, lease), includes_board
        )
        if failures:
            raise failures[0]
        scores, applied = removed | scores, state
    if version:
        yield from scripts.record_ban(session, encoded_id, version)
    return scores


def recover_database_bans(session: Session, *, wait: bool) -> Op[int]:
    """Finish the database bans and unbans whose leases have expired, and return their number."""
    keys = CatalogKeys(session.prefix)
    flat_reply = yield from cursors.scan_all(session.executor, keys.slot, "HSCAN", keys.pending_bans)
    ids_by_lease = {_get_lease_name(encoded_id): encoded_id for encoded_id in flat_reply[::2] if encoded_id}
    expired = yield from leases.find_expired_leases(session, ids_by_lease, wait=wait)
    for name in expired:
        yield from _propagate_ban(session, ids_by_lease[name])
    return len(expired)


def apply_pending_database_bans(handle: BoardHandle) -> Op[int]:
    """Apply to one board the bans that are still being propagated, and return their number."""
    session, keys = handle.session, CatalogKeys(handle.session.prefix)
    flat_reply = yield from cursors.scan_all(session.executor, keys.slot, "HSCAN", keys.pending_bans)
    ban_count = 0
    for encoded_id in filter(None, flat_reply[::2]):
        if (yield from bans.get_database_ban(session, encoded_id)).applies_to(handle):
            yield from bans.ban_encoded_id(handle, encoded_id, "database")
            ban_count += 1
    return ban_count
