"""Adds standings to a user's data frame."""

import reprlib
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from cutline.errors import InvalidInput
from cutline.model.keywords import format_keyword
from cutline.model.results import RANK_FIELDS
from cutline.model.values import MAX_SCORE, Player
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardView
from cutline.ops.read import snapshots, standings
from cutline.transport.effects import Op, RunInThread
from cutline_base.frames import build_series, to_narwhals

if TYPE_CHECKING:
    from cutline_sketches import Snapshot

_COLUMN_TYPES = dict(zip(RANK_FIELDS, (int, int, int, float, float, float, str), strict=True))


def annotate_frame(
    view: BoardView, frame: Any, player: str | None, score: str | None, prefix: str
) -> Op[Any]:
    wrapped = to_narwhals(frame)
    if (player is None) == (score is None):
        raise InvalidInput(
            f"name one column, with either {format_keyword('player')} or {format_keyword('score')}", "player"
        )
    role, name = ("score", score) if player is None else ("player", player)
    if name not in wrapped.columns:
        raise InvalidInput(f"the frame has no column {name!r}. It has {reprlib.repr(wrapped.columns)}", role)
    if conflicts := [prefix + each for each in RANK_FIELDS if prefix + each in wrapped.columns]:
        raise InvalidInput(
            f"the frame has a column {conflicts[0]!r} already. Pass {format_keyword('prefix', 'board_')}",
            "prefix",
        )
    view = BoardView(view.handle, (yield from period_states.resolve_period(view)))
    column = wrapped.get_column(name)
    if player is None:
        scores = _to_score_array(column)
        snapshot = yield from snapshots.read_snapshot(view, max_age=view.resolve_max_age(None))
        table = yield RunInThread(partial(_rank_scores, snapshot, scores))
    else:
        table = yield from _rank_players(view, _to_player_ids(column))
    new_columns = (
        build_series(prefix + each, table[each], wrapped.implementation, _COLUMN_TYPES[each])
        for each in RANK_FIELDS
    )
    return wrapped.with_columns(*new_columns).to_native()


def _to_player_ids(column: Any) -> list[Player | None]:
    """Return a column's ids. pandas turns integer ids into floats when one is missing: undo that."""
    players: list[Player | None] = []
    for value, is_missing in zip(column.to_list(), column.is_null().to_list(), strict=True):
        if is_missing or value != value or value == "":
            value = None
        elif isinstance(value, float):
            if not value.is_integer() or abs(value) >= MAX_SCORE:
                raise InvalidInput(
                    f"column {column.name!r} has the float {value!r}, which is no exact id", "player"
                )
            value = int(value)
        players.append(value)
    return players


def _rank_players(view: BoardView, players: list[Player | None]) -> Op[dict[str, list[Any]]]:
    table: dict[str, list[Any]] = {name: [] for name in RANK_FIELDS}
    for first in range(0, len(players), standings.PLAYERS_PER_ROUND_TRIP):
        chunk = players[first : first + standings.PLAYERS_PER_ROUND_TRIP]
        unique_players = [player for player in dict.fromkeys(chunk) if player is not None]
        by_player = dict(
            zip(
                unique_players,
                (yield from standings.read_standings(view, unique_players, view.resolve_max_age(None))),
                strict=True,
            )
        )
        # An import strips whitespace from ids, so try again without it.
        padded = [
            x for x in unique_players if not by_player[x] and isinstance(x, str) and x.strip() not in (x, "")
        ]
        by_player |= zip(
            padded,
            (yield from standings.read_standings(view, map(str.strip, padded), view.resolve_max_age(None))),
            strict=True,
        )
        rows = [None if player is None else by_player[player] for player in chunk]
        for name, column in table.items():
            column += [row and getattr(row, name) for row in rows]
    return table


def _to_score_array(column: Any) -> Any:
    """Return a column as doubles, with NaN for a missing value. A duration is converted to seconds."""
    import narwhals

    if column.dtype == narwhals.Duration:
        return column.dt.total_microseconds().cast(narwhals.Float64).to_numpy() / 1e6
    if column.null_count() == len(column):
        return [float("nan")] * len(column)
    if column.dtype == narwhals.Float32:
        # Convert through the shortest decimal form, as an import does: 9.58, and not 9.579999923.
        return column.to_numpy().astype(str).astype(float)
    if column.dtype == narwhals.Object and all(isinstance(x, Decimal) for x in column.drop_nulls().to_list()):
        return [float("nan") if x is None else float(x) for x in column.to_list()]
    if not column.dtype.is_numeric():
        raise InvalidInput(
            f"column {column.name!r} holds {column.dtype}, and not numbers or durations", "score"
        )
    return column.cast(narwhals.Float64).to_numpy()


def _rank_scores(snapshot: "Snapshot", scores: Any) -> dict[str, list[Any]]:
    import numpy as np

    scores = np.asarray(scores, float)
    is_present = ~np.isnan(scores)
    better, present_scores = snapshot.estimate_better(scores[is_present]), scores[is_present]
    rank = np.clip(np.floor(better.value + 0.5), better.low, better.high)
    counts = (each.astype(np.int64) + 1 for each in (rank, better.low, better.high))
    columns = (
        *counts,
        snapshot.top_percent(present_scores),
        *snapshot.top_percent_bounds(present_scores),
        snapshot.badge(present_scores),
    )
    table = {name: np.full(len(scores), None) for name in RANK_FIELDS}
    for name, column in zip(RANK_FIELDS, columns, strict=True):
        table[name][is_present] = column
    return {name: column.tolist() for name, column in table.items()}
