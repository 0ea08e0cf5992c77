"""Writes older scores into a live period without overwriting newer ones."""

from cutline.errors import PlayerBanned
from cutline.model.options import Options
from cutline.model.values import Score
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardView
from cutline.ops.period_tasks import drops, promoter
from cutline.ops.read import ban_list
from cutline.ops.read.record_scan import build_period_dropped_error
from cutline.ops.write import batches
from cutline.storage.codec.values import decode_id
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import WriteAction, WriteMode
from cutline.transport.effects import Op


def is_within_limits(options: Options, score: Score) -> bool:
    low, high = options.score_range
    return low <= score <= high


def merge_rows(target: BoardView, rows: WriteRows, *, action: WriteAction | None = None) -> Op[None]:
    """Write `rows`. A `best` board keeps the better score, and any other board keeps an existing one."""
    action = action or ("submit" if target.handle.options.keep == "best" else "insert")
    while True:
        try:
            yield from batches.load_internal_rows(target, [rows], WriteMode(action, copied=True))
            return
        except PlayerBanned:
            # The player was banned after the caller's check. Resending the earlier rows is idempotent.
            players = list(map(decode_id, rows.columns["encoded_ids"]))
            banned = yield from ban_list.select_banned(target.handle, players)
            rows = rows.take([row for row, player in enumerate(players) if player not in banned])


def prepare_period(target: BoardView, player_count: int) -> Op[list[int | None]]:
    """Reserve buckets for a period on every shard. Return its incarnations, for `check_not_dropped`."""
    handle, period = target.handle, target.get_read_period()
    yield from drops.recover_period_drop(handle, period)
    if player_count:
        yield from promoter.run_promoter_step(
            handle, period_states.get_period_shards(handle, period), reserve=0
        )
        yield from promoter.reserve_capacity(target, player_count)
    incarnations = [
        each.incarnation for each in (yield from period_states.read_period_states(handle, period))
    ]
    if player_count and None in incarnations:
        raise build_period_dropped_error(handle, period)
    return incarnations


def check_not_dropped(target: BoardView, incarnations: list[int | None]) -> Op[None]:
    states = yield from period_states.read_period_states(target.handle, target.get_read_period())
    if any(
        incarnation not in (None, now.incarnation)
        for incarnation, now in zip(incarnations, states, strict=True)
    ):
        raise build_period_dropped_error(target.handle, target.get_read_period())
