"""Selects the periods of rows that carry an event time."""

from cutline.ops.core.handle import BoardView
from cutline.storage.rows import WriteRows
from cutline.storage.scripts import PeriodRouting

#: Loading and saving each period takes script time, so one call writes to at most this many.
MAX_PERIODS_PER_CALL = 24


def route_by_time(view: BoardView, rows: WriteRows) -> PeriodRouting:
    """Return the routing of the longest prefix of `rows` that stays within `MAX_PERIODS_PER_CALL`."""
    hashes: dict[str, list[int]] = {}
    routes: dict[tuple[str, ...], int] = {}
    route_by_row = []
    for at_us, id_hash in zip(rows.columns["times"], rows.columns["hashes"], strict=True):
        names = view.get_write_periods(None if at_us is False else at_us)
        if names not in routes and routes and len(hashes.keys() | set(names)) > MAX_PERIODS_PER_CALL:
            break
        route_by_row.append(routes.setdefault(names, len(routes) + 1))
        for name in names:
            hashes.setdefault(name, []).append(id_hash)
    index_by_name = {name: number for number, name in enumerate(hashes, 1)}
    return PeriodRouting(hashes, [[index_by_name[name] for name in names] for names in routes], route_by_row)
