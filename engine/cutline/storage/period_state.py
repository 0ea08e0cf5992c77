"""The state of one period on one shard, as lua/lib/period.lua stores it. See docs/storage.md."""

import math
import struct
from typing import NamedTuple

import msgspec
from msgpack import unpackb

from cutline.storage.definition import FORMAT_VERSION
from cutline.storage.migrations import old_state

#: As in lua/lib/header.lua: format, flag, player_count, fraction_count, log_bytes, change_count,
#: log_checksum, bucket_count, tier_size, stride, admission_cutoff, exact_cutoff and top_cutoff.
STATE_HEADER = struct.Struct("<BBIIId8sIIIddd")
#: If `flag >= MIN_UNREADABLE_FLAG`, a read must also decode the state map.
MIN_UNREADABLE_FLAG = 2
#: The keys under which format 1 stored the header's fields in the state map.
_HEADER_FIELDS = (
    b"player_count",
    b"fraction_count",
    b"log_bytes",
    b"change_count",
    b"log_checksum",
    b"bucket_count",
    b"tier_size",
    b"stride",
    b"admission_cutoff",
    b"exact_cutoff",
    b"top_cutoff",
)


class DropPlan(NamedTuple):
    """A period's two-phase drop, as each of its shards stores it. See lua/maintenance/drop_period.lua."""

    token: bytes
    #: The index of the shard whose drop is the commit.
    leader: int
    #: The deadline for the leader's commit, after which the drop is aborted. None if there is no other shard.
    until_us: int | None
    lock_owner: str | None
    expired: bool


class PeriodState(msgspec.Struct, frozen=True):
    """The fields that clients need."""

    player_count: int = 0
    #: The number of scores that are not integers.
    fraction_count: int = 0
    #: Players in the sorted set.
    tier_size: int = 0
    bucket_count: int = 1
    #: Increases with every change, and `top_version` with every change to the best 100 ranks.
    change_count: int = 0
    top_version: int = 0
    #: When the tier may last have changed.
    touched_us: int = 0
    #: Every player with a lower sort value is in the tier.
    exact_cutoff: float = math.inf
    #: Among the players whose sort value equals `exact_cutoff`, those with a lower member are in the tier.
    exact_member: bytes = b""
    #: The sample has the players outside the tier whose hash is a multiple of this. 0 if there is no sample.
    sample_stride: int = 0
    #: Distinguishes this period from others of the same name. None if it is absent or being dropped.
    incarnation: int | None = None
    #: No player with a greater sort value is in the tier.
    admission_cutoff: float = math.inf
    log_bytes: int = 0
    log_checksum: bytes = b""
    #: The summary's bands, and the most players that their bounds span.
    band_count: int = 0
    max_bounds_width: int = 0
    #: Whether a compaction has created the module sketches.
    has_sketches: bool = False
    #: Whether it still has the sketches of format 1.
    needs_migration: bool = False
    #: Whether some buckets may still be hashes, as in formats 1 and 2.
    is_migrating: bool = False
    rebuilding: bool = False
    repairing: bool = False
    miscounted: bool = False
    #: The cursor of the scan that refills segments. It stays set until the partitioning after that scan.
    segment_refill_cursor: int | None = None
    closed: bool = False
    #: The number of the last closing or reopening.
    close_sequence: int = 0
    #: On a board with regions, the region and the number of the override that closed or reopened it.
    close_override: tuple[str, int] | None = None
    #: The archive or restore that has locked it, and the restore that has filled it. Empty for none.
    lock_owner: str = ""
    restored_by: str = ""
    archived: bool = False
    #: The cursor of the deletion of its records, once a drop has begun.
    drop_cursor: int | None = None
    #: A drop that has prepared this shard, or that is committed here and may not have reached the others.
    drop_plan: DropPlan | None = None

    @property
    def is_closed_or_locked(self) -> bool:
        return self.closed or bool(self.lock_owner)

    @property
    def is_dropping(self) -> bool:
        return self.drop_cursor is not None

    @property
    def has_pending_drop(self) -> bool:
        return self.drop_cursor is not None or self.drop_plan is not None

    @property
    def committed_drop_plan(self) -> DropPlan | None:
        return self.drop_plan if self.drop_cursor is not None else None


ABSENT_STATE = PeriodState()


def is_state_readable(stored: bytes | None) -> bool:
    """Return whether `stored` is in the current format, and no task is running that blocks reads."""
    return (
        stored is not None
        and len(stored) > STATE_HEADER.size
        and stored[0] == FORMAT_VERSION
        and stored[1] < MIN_UNREADABLE_FLAG
    )


def decode_state(stored: bytes) -> PeriodState:
    """Return the decoded state, or raise `ValueError` if `stored` is not a valid state."""
    try:
        if stored[0] <= FORMAT_VERSION:
            state = unpackb(stored[STATE_HEADER.size :], raw=True)
            state = state if stored[0] == FORMAT_VERSION else old_state.rename_fields(state)
            state.update(zip(_HEADER_FIELDS, STATE_HEADER.unpack_from(stored)[2:], strict=True))
        else:
            state = old_state.decode_format_1_state(stored)
        get, live, plan = state.get, state.get(b"live", {}), state.get(b"drop_plan")
        return PeriodState(
            player_count=state[b"player_count"],
            fraction_count=state[b"fraction_count"],
            tier_size=state[b"tier_size"],
            bucket_count=state[b"bucket_count"],
            change_count=int(state[b"change_count"]),
            top_version=state[b"top_version"],
            touched_us=get(b"touched_us", 0),
            exact_cutoff=state[b"exact_cutoff"],
            exact_member=get(b"exact_member", b""),
            sample_stride=live.get(b"stride", 0),
            incarnation=None if b"drop_cursor" in state else get(b"incarnation", 0),
            admission_cutoff=state[b"admission_cutoff"],
            log_bytes=get(b"log_bytes", 0),
            log_checksum=get(b"log_checksum", b""),
            band_count=live.get(b"band_count", 0),
            max_bounds_width=live.get(b"max_bounds_width", 0),
            has_sketches=b"width" in live,
            needs_migration=get(b"needs_migration", False),
            is_migrating=stored[0] != FORMAT_VERSION or b"migration_cursor" in state,
            rebuilding=b"rebuild_cursor" in state,
            repairing=b"repairing" in state,
            miscounted=b"miscounted" in state,
            segment_refill_cursor=get(b"segment_refill_cursor"),
            closed=get(b"closed") is True,
            close_sequence=get(b"close_sequence", 0),
            close_override=(override[0].decode(), override[1])
            if (override := get(b"close_override"))
            else None,
            lock_owner=get(b"lock_owner", b"").decode(),
            restored_by=get(b"restored_by", b"").decode(),
            archived=b"archived" in state,
            drop_cursor=get(b"drop_cursor"),
            drop_plan=plan
            and DropPlan(
                plan[b"token"],
                plan[b"leader"],
                plan[b"until_us"],
                plan.get(b"lock_owner", b"").decode() or None,
                bool(plan.get(b"expired")),
            ),
        )
    except (AttributeError, KeyError, TypeError, struct.error) as error:
        raise ValueError("a field is missing") from error
