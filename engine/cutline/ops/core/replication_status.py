"""The replication progress between a board's regions, as the local region knows it."""

from cutline.model.health import RegionInfo
from cutline.ops.core.handle import BoardHandle
from cutline.storage.outboxes import OutboxEntry, ReplicationState
from cutline.transport.effects import Op, build_command


def read_replication_states(handle: BoardHandle) -> Op[list[ReplicationState]]:
    """Return each shard's replication state."""
    flat_replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "HGETALL", s.regions_key) for s in handle.shards]
    )
    return [
        ReplicationState(dict(zip(flat_reply[::2], flat_reply[1::2], strict=True)))
        for flat_reply in flat_replies
    ]


def describe_regions(handle: BoardHandle) -> Op[list[RegionInfo]]:
    """Return, for each other region, the backlog of this region's changes that it has not acknowledged."""
    if not handle.options.regions:
        return []
    shards, infos = list(zip(handle.shards, (yield from read_replication_states(handle)), strict=True)), []
    for region in handle.definition.other_regions:
        offsets = [
            (shard, state.get_acknowledged_offset(region), state.head.offset) for shard, state in shards
        ]
        lagging = [(shard, offset) for shard, offset, head in offsets if offset < head]
        replies = yield from handle.executor.execute_all(
            [
                build_command(shard.slot, "XRANGE", shard.outbox_key, offset + 1, "+", "COUNT", 1)
                for shard, offset in lagging
            ]
        )
        oldest = [OutboxEntry.from_bytes(reply[0][1][1]) if reply else None for reply in replies]
        since_us = min((entry.end.token for entry in oldest if entry), default=None)
        gap = any(
            not entry or entry.start.offset != offset
            for entry, (_, offset) in zip(oldest, lagging, strict=True)
        )
        lag_s = 0.0 if since_us is None else max(0, handle.session.get_server_time_us() - since_us) / 1e6
        backlog = sum(max(0, head - offset) for _, offset, head in offsets)
        infos.append(
            RegionInfo(
                region, backlog, round(lag_s, 3), gap or any(offset > head for _, offset, head in offsets)
            )
        )
    return infos
