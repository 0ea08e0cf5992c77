"""Routes reads to a period's shards, and runs read scripts, first finishing any repair that blocks them."""

from collections.abc import Callable, Sequence

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import RepairInProgress, try_execute_request, try_execute_requests
from cutline.ops.period_tasks import promoter, retention
from cutline.storage.codec.values import compute_digests, digests_to_hashes, get_shard_index, hash_ids
from cutline.storage.keys import PeriodShard
from cutline.storage.scripts import ScriptRequest
from cutline.transport.effects import Op
from cutline.transport.executor import raise_first_error

#: The encoded ids of some players of one shard, and their hashes.
type ShardPlayers = tuple[list[bytes], list[int]]
NO_PLAYERS: ShardPlayers = ([], [])


def group_by_period_shard(
    handle: BoardHandle, period: str, encoded_ids: list[bytes]
) -> dict[PeriodShard, ShardPlayers]:
    if not handle.sharded:
        return {handle.shards[0].get_period_shard(period): (encoded_ids, hash_ids(encoded_ids))}
    digests, shard_count = compute_digests(encoded_ids), len(handle.shards)
    groups: dict[int, ShardPlayers] = {}
    for encoded_id, digest, id_hash in zip(encoded_ids, digests, digests_to_hashes(digests), strict=True):
        shard_ids, hashes = groups.setdefault(get_shard_index(digest, shard_count), ([], []))
        shard_ids.append(encoded_id)
        hashes.append(id_hash)
    return {handle.shards[index].get_period_shard(period): players for index, players in groups.items()}


def execute_reads[R](
    handle: BoardHandle, requests: Sequence[ScriptRequest[R]], while_waiting: Callable[[], None] | None = None
) -> Op[list[R]]:
    """Return the replies to read scripts on one period, or raise if `retain` has dropped the period."""
    if not requests:
        return []
    if len(requests) == 1 and while_waiting is None:
        replies = [(yield from try_execute_request(handle, requests[0]))]
    else:
        replies = yield from try_execute_requests(handle, requests, while_waiting)
    first, deadline = requests[0].period_shards[0], None
    while RepairInProgress in map(type, replies):
        deadline = deadline or handle.session.start_deadline()
        period_shards = period_states.get_period_shards(handle, first.period)
        yield from promoter.finish_blocking_tasks(handle, period_shards, deadline, always_check_deadline=True)
        replies = yield from try_execute_requests(handle, [each.rebuild_for_retry() for each in requests])
    results = raise_first_error(replies)
    if first.is_empty:
        yield from retention.check_retained(handle, [request.period_shards[0] for request in requests])
    return results
