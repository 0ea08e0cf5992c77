"""Streams the top rows of a board whenever they change."""

from cutline.errors import InvalidInput
from cutline.model.results import Standings
from cutline.model.values import check_count, check_score
from cutline.ops.core.handle import BoardView
from cutline.ops.read import listings
from cutline.ops.read.profiles import ProfileOption, attach_profiles
from cutline.storage.definition import WATCHED_TOP_SIZE
from cutline.transport.effects import AwaitMessage, Emit, Sleep, StreamOp

# Polling detects changes that publish no message: a new period, a dropped board, a lost subscription.
_POLL_S = 1.0
_MAX_INTERVAL_S = 86_400


def watch_top(
    view: BoardView, n: int | None = None, *, interval: float = 0.05, profiles: ProfileOption = False
) -> StreamOp[Standings]:
    handle = view.handle
    n = None if n is None else check_count(n, "n", 1, WATCHED_TOP_SIZE)
    if not 0 <= check_score(interval, "interval") <= _MAX_INTERVAL_S:
        raise InvalidInput(f"interval must be 0 to {_MAX_INTERVAL_S} seconds, not {interval}", "interval")
    sleep = Sleep(float(interval))
    await_message = AwaitMessage(
        handle.shards[0].slot, handle.definition.get_channel(handle.session.prefix), _POLL_S
    )
    previous = None
    while True:
        rows = yield from listings.read_top(view, n)
        current = [(row.period, row.player, row.score, row.tiebreak, row.rank) for row in rows]
        if current != previous:
            previous = current
            yield Emit([(yield from attach_profiles(handle.session, rows, profiles))])
        yield sleep
        yield await_message
