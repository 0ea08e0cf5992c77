"""Write locks on a period or a board, for archives and restores. See lua/maintenance/update_lock.lua."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from cutline.errors import Conflict
from cutline.ops.core import leases, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.ops.period_tasks import drops
from cutline.storage import scripts
from cutline.storage.keys import Shard
from cutline.storage.period_state import PeriodState
from cutline.storage.scripts import ScriptRequest
from cutline.transport.effects import Op, build_command

#: A lock owner's name is one of these prefixes and an archive's id. The owner's lease has the same name.
ARCHIVE_OWNER_PREFIX, RESTORE_OWNER_PREFIX = "archive:", "restore:"
#: The field of a shard's `writers` hash that has the owner of the board lock.
_BOARD_LOCK_FIELD = "sealed"


class PeriodLockStatus(NamedTuple):
    """The lock state of one period, combined over its shards."""

    player_count: int
    #: Whether the period is closed. A lock alone does not set this.
    closed: bool
    is_dropping: bool
    #: The lock owner on each shard, with "" for an unlocked shard.
    lock_owners: set[str]
    #: The lock owners whose restores have finished loading the period.
    restored_by: set[str]


def read_lock_status(handle: BoardHandle, period: str) -> Op[PeriodLockStatus]:
    return _to_lock_status(
        (yield from period_states.read_states(handle, period_states.get_period_shards(handle, period)))
    )


def _to_lock_status(states: Sequence[PeriodState]) -> PeriodLockStatus:
    return PeriodLockStatus(
        sum(each.player_count for each in states),
        any(each.closed for each in states),
        any(each.is_dropping for each in states),
        {each.lock_owner for each in states},
        {each.restored_by for each in states if each.restored_by},
    )


def require_not_restoring(handle: BoardHandle, period: str, states: Sequence[PeriodState]) -> None:
    if any(each.lock_owner.startswith(RESTORE_OWNER_PREFIX) for each in states):
        raise Conflict(f"period {period!r} of board {handle.name!r} is half restored")


def _execute_on_all_shards(
    handle: BoardHandle, build_request: Callable[[Shard], ScriptRequest[bool]]
) -> Op[bool]:
    return all((yield from execute_requests(handle, list(map(build_request, handle.shards)))))


def lock_period(
    handle: BoardHandle, period: str, lock_owner: str, *, require_empty: bool = False
) -> Op[bool]:
    """Return whether every shard is now locked. `require_empty` skips the shards that have players."""
    handle.require_no_regions("delete or restore a period", "Use retain, and restore under another name")
    return _execute_on_all_shards(
        handle,
        lambda shard: scripts.build_lock_request(
            shard, "lock_period", lock_owner, period, require_empty=require_empty
        ),
    )


def unlock_period(
    handle: BoardHandle, period: str, lock_owner: str, *, restored: bool = False, close: bool = False
) -> Op[bool]:
    """Release a lock. `restored` queues the banned players for eviction by `bans.recover_bans`."""
    # If the owner's drop has begun on some shards, the others must not accept writes before it reaches them.
    yield from drops.recover_period_drop(handle, period)
    close_sequence = (yield from period_states.read_next_close_sequence(handle, period)) if close else None
    build_request = partial(
        scripts.build_lock_request,
        action="unlock_period",
        lock_owner=lock_owner,
        period=period,
        restored=restored,
        close_sequence=close_sequence,
    )
    return (yield from _execute_on_all_shards(handle, build_request))


def lock_board(handle: BoardHandle, lock_owner: str) -> Op[bool]:
    """Make the board refuse every change except an erasure."""
    return _execute_on_all_shards(
        handle, lambda shard: scripts.build_lock_request(shard, "lock_board", lock_owner)
    )


def unlock_board(handle: BoardHandle, lock_owner: str) -> Op[bool]:
    return _execute_on_all_shards(
        handle, lambda shard: scripts.build_lock_request(shard, "unlock_board", lock_owner)
    )


def read_board_lock_owners(handle: BoardHandle) -> Op[set[str]]:
    """Return the owner of the board lock on each shard, with "" for an unlocked shard."""
    replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "HGET", s.writers_key, _BOARD_LOCK_FIELD) for s in handle.shards]
    )
    return {(reply or b"").decode() for reply in replies}


def release_abandoned_locks(
    handle: BoardHandle, states: Mapping[str, Sequence[PeriodState]], *, wait: bool = False
) -> Op[int]:
    """Release the locks on the board and on the periods in `states` whose leases have expired.

    A period that a restore has loaded only in part is dropped. Return the number of lock owners.
    """
    periods = {name: _to_lock_status(each) for name, each in states.items()}
    board_lock_owners = (yield from read_board_lock_owners(handle)) - {""}
    lock_owners = board_lock_owners.union(*(status.lock_owners for status in periods.values())) - {""}
    expired = yield from leases.find_expired_leases(handle.session, lock_owners, wait=wait)
    for lock_owner in expired & board_lock_owners:
        yield from unlock_board(handle, lock_owner)
    for name in periods:
        for lock_owner in expired & periods[name].lock_owners:
            # The owner may have made progress while its lease was being watched.
            is_restored = lock_owner in (yield from read_lock_status(handle, name)).restored_by
            if lock_owner.startswith(RESTORE_OWNER_PREFIX) and not is_restored:
                yield from drops.drop_period(handle, name, lock_owner=lock_owner, require_all_locked=False)
            else:
                yield from unlock_period(handle, name, lock_owner, restored=is_restored)
    return len(expired)
