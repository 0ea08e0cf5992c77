"""Sets whether a period is closed, on all of its shards. See lua/maintenance/update_status.lua."""

from collections.abc import Sequence
from typing import Literal

from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.storage import scripts
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import Op


def set_period_status(
    handle: BoardHandle, period: str, action: Literal["close", "reopen"], close_sequence: int | None = None
) -> Op[None]:
    """Close or reopen a period on every shard, whether or not it has ended."""
    period_shards = period_states.get_period_shards(handle, period)
    if close_sequence is None:
        close_sequence = yield from period_states.read_next_close_sequence(handle, period)
    yield from execute_requests(
        handle,
        [
            scripts.build_moderate_period_request(period_shard, action, close_sequence)
            for period_shard in period_shards
        ],
    )


def recover_period_status(handle: BoardHandle, period: str, states: Sequence[PeriodState]) -> Op[int]:
    """Apply a close or reopen that reached only some shards to the others. Return 1 if there was one."""
    close_states = [(each.close_sequence, each.closed) for each in states]
    if len({closed for _, closed in close_states}) == 1 or any(each.has_pending_drop for each in states):
        return 0
    close_sequence, closed = max(close_states)
    yield from set_period_status(handle, period, "close" if closed else "reopen", close_sequence)
    return 1
