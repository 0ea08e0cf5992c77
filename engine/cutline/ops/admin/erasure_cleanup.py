"""Removes erased players' ids and segment values from the keys that outlast their records."""

from collections.abc import Sequence
from itertools import batched

from cutline.ops.core import leases, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.ops.period_tasks import drops
from cutline.ops.segments import log_partition
from cutline.ops.write import unused_values
from cutline.storage import scripts
from cutline.storage.keys import Shard
from cutline.transport.effects import Op, build_command

_STATES_PER_COMMAND = 256


def scrub_shard(
    handle: BoardHandle, shard: Shard, encoded_ids: Sequence[bytes], lease: leases.Lease | None = None
) -> Op[None]:
    """Scrub every period of `shard`, which must be the owner shard of `encoded_ids`."""
    period_shards = list(map(shard.get_period_shard, (yield from period_states.list_stored_periods(handle))))
    for batch in batched(period_shards, _STATES_PER_COMMAND, strict=False):
        states = yield from handle.executor.execute(
            build_command(shard.slot, "MGET", *(x.state_key for x in batch))
        )
        for period_shard, state in zip(batch, states, strict=True):
            if lease:
                yield from lease.acquire_or_renew()
            if period_states.parse_state(period_shard, state).has_pending_drop:
                # The write script skips such a period, although its records still exist.
                yield from drops.recover_period_drop(handle, period_shard.period)
            for encoded_id in encoded_ids:
                if state and encoded_id in state:
                    yield from execute_requests(
                        handle, [scripts.build_scrub_cutoffs_request(period_shard, encoded_id)]
                    )
            if handle.options.segments:
                yield from log_partition.scrub_segments(handle, period_shard)
    yield from unused_values.free_unused(handle, must_complete=True, caller_lease=lease)
