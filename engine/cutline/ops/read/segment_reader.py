"""Updates the client's copies of some segments from every shard of a period."""

from collections.abc import Collection, Sequence

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.revisions import build_contention_error
from cutline.ops.period_tasks import locks, retention
from cutline.ops.read import read_requests
from cutline.ops.segments.segment_read import SegmentRead
from cutline.storage import scripts
from cutline.storage.period_state import is_state_readable
from cutline.transport.effects import Op

#: Limits a read of many segments, so that no reply blocks Redis for long.
SEGMENTS_PER_ROUND_TRIP = 24


def create_segment_reads(handle: BoardHandle, period: str, encoded_ids: list[bytes]) -> list[SegmentRead]:
    """Return a read for each shard, which also fetches the records of its players among `encoded_ids`."""
    players_by_shard = read_requests.group_by_period_shard(handle, period, encoded_ids)
    return [
        SegmentRead(handle.definition, period_shard, *players_by_shard.get(period_shard, ([], [])))
        for period_shard in [shard.get_period_shard(period) for shard in handle.shards]
    ]


def _is_blocked(handle: BoardHandle, segment_read: SegmentRead) -> bool:
    """Return whether the handle is stale, or the period is in a state that only a script can resolve."""
    if segment_read.revision != handle.revision:
        return True
    if is_state_readable(segment_read.state):
        return False
    state = period_states.parse_state(segment_read.period_shard, segment_read.state)
    restoring = state.lock_owner.startswith(locks.RESTORE_OWNER_PREFIX)
    is_unmigrated = (
        state.is_migrating and not state.is_dropping and segment_read.record_read.has_missing_pages
    )
    return (
        state.needs_migration
        or is_unmigrated
        or state.repairing
        or restoring
        or state.committed_drop_plan is not None
    )


def _resolve_reads(
    segment_reads: Sequence[SegmentRead], requested: set[bytes], add_player_segments: bool
) -> list[SegmentRead]:
    """Return the reads that need another call. `add_player_segments` extends `requested` in place."""
    if add_player_segments:
        requested.update(*[segment_read.list_player_segments() for segment_read in segment_reads])
    while True:
        unresolved, requested_count = (
            [segment_read for segment_read in segment_reads if not segment_read.try_resolve(requested)],
            len(requested),
        )
        if add_player_segments:
            # The log may have shown that a player has moved since their record was read.
            requested.update(*[segment_read.list_player_segments() for segment_read in segment_reads])
        if len(requested) == requested_count:
            return unresolved


def run_segment_reads(
    handle: BoardHandle, segment_reads: Sequence[SegmentRead], segments: Collection[bytes] | None
) -> Op[None]:
    """Run the reads until they have `segments`, or with None their players'. Each shard is atomic."""
    requested, deadline = set(segments or ()), None
    pending = [segment_read for segment_read in segment_reads if not segment_read.attempt_count]
    while True:
        if pending:
            replies = yield from handle.executor.execute_all(
                [segment_read.build_call(requested) for segment_read in pending]
            )
            for segment_read, reply in zip(pending, replies, strict=True):
                segment_read.parse_replies(reply)
        if blocked := [segment_read for segment_read in segment_reads if _is_blocked(handle, segment_read)]:
            yield from read_requests.execute_reads(
                handle,
                [
                    scripts.build_lookup_request(each.period_shard, each.encoded_ids, each.hashes, False)
                    for each in blocked
                ],
            )
            pending = list(segment_reads)
        elif not (pending := _resolve_reads(segment_reads, requested, segments is None)):
            break
        deadline = deadline or handle.session.start_deadline()
        if deadline.has_expired():
            raise build_contention_error(handle)
    if not is_state_readable(segment_reads[0].state):
        yield from retention.check_retained(handle, [segment_reads[0].period_shard])
