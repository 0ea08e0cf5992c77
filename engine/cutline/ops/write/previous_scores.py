"""Checks `previous` scores against an untracked board's summary, which only a client can decode."""

from collections import Counter
from collections.abc import Sequence

from cutline.model.values import Score
from cutline.ops.core.handle import BoardView
from cutline.ops.core.requests import execute_requests
from cutline.storage import scripts
from cutline.storage.rows import WriteRows
from cutline.transport.effects import Op

_PAST_MAX_SORT_VALUE = 2.0**54


def flag_unmatched_previous(
    view: BoardView, shard: int, rows: WriteRows, periods: Sequence[str] | None
) -> Op[None]:
    """Add a column to `rows` with the periods whose summary has no count for a row's `previous` score.

    The script rejects such a row when it reaches it, unless the player has a record.
    """
    columns, absent = rows.columns, [False] * len(rows)
    routes = [
        periods or view.get_write_periods(None if at is False else at) for at in columns.get("times", absent)
    ]
    previous, sort_values = columns["previous"], columns.get("sort_values", absent)
    columns["unfounded"] = unmatched = list[dict[str, bool] | bool](absent)
    for period in dict.fromkeys(name for route in routes for name in route):
        period_shard = view.handle.shards[shard].get_period_shard(period)
        (neighbours,) = yield from execute_requests(
            view.handle, [scripts.build_neighbours_request(period_shard, (_PAST_MAX_SORT_VALUE, b""), 0)]
        )
        (cutoff, _), counts = neighbours.cutoff, neighbours.shard_counts.counts
        count_deltas, seen_ids = Counter[Score](), set[bytes]()
        for row in (row for row, route in enumerate(routes) if period in route):
            encoded_id, sort_value = columns["encoded_ids"][row], previous[row]
            # The counts cover neither the exact tier nor the effect of a player's earlier rows.
            if sort_value is not False and sort_value > cutoff and encoded_id not in seen_ids:
                better_min, _, _, _, _, not_worse_max = counts.count_around(sort_value)
                if not_worse_max - better_min + count_deltas[sort_value] < 1:
                    unmatched[row] = {period: True}
                    continue
                # A row with an idempotency key may be a duplicate, which removes no count.
                count_deltas[sort_value] -= not columns.get("keys", absent)[row]
            seen_ids.add(encoded_id)
            count_deltas[sort_values[row]] += sort_values[row] is not False
