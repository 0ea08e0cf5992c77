"""Clears banned and erased players from every period in bounded steps. See lua/regions/player_removal.lua."""

from collections.abc import Sequence
from itertools import batched

from cutline.ops.core import period_states
from cutline.ops.core.requests import execute_requests
from cutline.ops.period_tasks import promoter
from cutline.ops.write.period_routes import MAX_PERIODS_PER_CALL
from cutline.regions.replicas import RegionReplica
from cutline.storage.keys import Shard
from cutline.storage.outboxes import OVERRIDE_ENCODED_ID, OVERRIDE_KIND, OutboxEntry
from cutline.storage.scripts import regions

#: One script looks up at most this many pairs of a player and a period.
MAX_LOOKUPS_PER_CALL = 250


def clear_players(
    target: RegionReplica, shard: Shard, entries: Sequence[OutboxEntry]
) -> dict[bytes, set[bytes]]:
    """Prepare `shard` for the bans and erasures in `entries`.

    Return, by encoded id, the periods that the player has entered during the call, which remain to be
    cleared.
    """
    overrides = [x for entry in entries for x in entry.overrides if x[OVERRIDE_KIND] in (b"ban", b"erase")]
    entered_periods: dict[bytes, set[bytes]] = {}
    for group in batched(overrides, MAX_LOOKUPS_PER_CALL, strict=False):
        target.run(execute_requests(target.handle, [regions.clear_players(shard, group, [], b"", b"")]))
        # Listed after the first step, because from then on the shard records each period that a player
        # enters.
        periods = sorted(target.run(period_states.list_stored_periods(target.handle)), key=str.encode)
        period_count = min(MAX_PERIODS_PER_CALL, MAX_LOOKUPS_PER_CALL // len(group))
        steps = list(batched(periods, period_count, strict=False)) or [()]
        cursors = [b"", *(step[-1].encode() for step in steps[:-1]), regions.END_OF_PERIODS]
        for step, after, up_to in zip(steps, cursors, cursors[1:], strict=False):
            request = regions.clear_players(shard, group, step, after, up_to)
            (cleared,) = target.run(execute_requests(target.handle, [request]))
            target.run(promoter.run_inline_maintenance(target.handle, request.period_shards, False))
        for override, names in zip(group, cleared, strict=True):
            entered_periods.setdefault(override[OVERRIDE_ENCODED_ID], set()).update(names)
    return entered_periods
