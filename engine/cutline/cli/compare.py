"""The command that compares distributions."""

from itertools import pairwise
from typing import TYPE_CHECKING

import click

import cutline
from cutline.cli.arguments import json_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import print_json
from cutline.cli.sources import (
    SourceLoader,
    board_option,
    filter_boards,
    plot_option,
    print_sections,
    quantiles_option,
    segments_option,
    sources_argument,
    title_option,
)
from cutline.client.backend import get_backend

if TYPE_CHECKING:
    from cutline_sketches import Snapshot

_TREND_PERIODS = 30
#: A longer run of empty periods is drawn as this many.
_MAX_GAP_PERIODS = 60


def _get_latest_periods(board: cutline.Board, kind: str | None, count: int) -> list[str]:
    """Return the newest periods of `kind` that have data, oldest first. None means the board's first kind."""
    handle = get_backend(board).handle
    names = handle.calendar.select_newest(
        [info.name for info in board.periods()], kind, count, handle.get_time_us()
    )
    if not names:
        raise click.ClickException(
            f"board {board.name!r} has no {kind + ' ' if kind else ''}period with data"
        )
    return names


def _insert_gap_snapshots(
    board: cutline.Board, names: list[str], snapshots: "list[Snapshot]"
) -> "list[Snapshot]":
    """Return `snapshots` with an empty one for each missing period, so that a plot has a gap there."""
    from cutline_sketches import Snapshot

    calendar, filled = get_backend(board).handle.calendar, snapshots[:1]
    for (older, newer), snapshot in zip(pairwise(names), snapshots[1:], strict=True):
        for name in calendar.list_between(older, newer, _MAX_GAP_PERIODS):
            label = name.join(snapshot.label.rsplit(newer, 1))
            filled.append(
                Snapshot.from_shards([], order=snapshot.order, badges=(), label=label, rules=snapshot.rules)
            )
        filled.append(snapshot)
    return filled


@click.command("compare")
@sources_argument
@board_option
@click.option(
    "--period", "periods", multiple=True, help="Use this period of each board. Repeat it for several."
)
@segments_option
@click.option(
    "--last",
    type=click.IntRange(1),
    metavar="N",
    help="Compare the newest N periods of the kind that --period names.",
)
@click.option("--trend", is_flag=True, help="Show quantiles over a sequence of periods or sources.")
@quantiles_option
@plot_option
@title_option
@json_option
@with_target
def compare_distributions(
    target: ConnectionTarget,
    sources: tuple[str, ...],
    boards: tuple[str, ...],
    periods: tuple[str, ...],
    segments: tuple[tuple[str, str], ...],
    last: int | None,
    trend: bool,
    quantiles: list[float] | None,
    plot: str | None,
    title: str | None,
    as_json: bool,
) -> None:
    """Compare periods, boards, segments or saved snapshots.

    A SOURCE is a board or a .snap file, and the first is the baseline. One board alone is compared over
    its newest two periods, or with --trend its newest 30. One segment alone is compared with its board.
    """
    from cutline_sketches import Comparison, Trend, display

    opened = SourceLoader(target).load(sources, boards, segments)
    is_single_board = filter_boards(opened, bool(periods or last)) and len(opened) == 1
    if is_single_board and segments and not (periods or last or trend):
        # A single segment is compared with its whole board.
        opened, is_single_board = [*SourceLoader(target).load(sources, boards, ()), *opened], False
    if (
        is_single_board
        and len(periods) < 2
        and all(map(get_backend(filter_boards(opened, True)[0]).handle.calendar.is_alias, periods))
    ):
        last = last or (_TREND_PERIODS if trend else 2)
    if last and len(periods) > 1:
        raise click.UsageError("--last takes one --period, such as weekly.")
    snapshots, period_names = [], list[str]()
    for source in opened:
        if not isinstance(source, cutline.Board):
            snapshots.append(source)
            continue
        period_names = _get_latest_periods(source, next(iter(periods), None), last) if last else list(periods)
        snapshots += [source.period(name).snapshot() for name in period_names or [source.period_name]]
    if len(snapshots) == 1 and not trend:
        raise click.UsageError(
            f"There is nothing to compare {snapshots[0].label!r} with. Name a second source."
        )
    result_type = Trend if trend else Comparison
    result = result_type(snapshots, quantiles) if quantiles else result_type(snapshots)
    if plot:
        plotted = (
            Trend(
                _insert_gap_snapshots(filter_boards(opened, True)[0], period_names, snapshots),
                result.quantiles,
            )
            if is_single_board and last and trend
            else result
        )
        plotted.plot(plot, title=title)
    entries = result.summary()
    if as_json:
        return print_json(entries)
    return print_sections(
        [display.build_trend_section(entries, snapshots[0].formatter)]
        if trend
        else display.build_comparison_sections(entries, snapshots[0].formatter)
    )
