"""The command that shows one distribution: of boards, of periods, or of snapshots saved earlier."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import cutline
from cutline.cli.arguments import ago_option, json_option
from cutline.cli.connection import ConnectionTarget, select_period, with_target
from cutline.cli.output import print_json
from cutline.cli.sources import (
    SNAPSHOT_SUFFIX,
    SourceLoader,
    board_option,
    filter_boards,
    make_suffix_parser,
    plot_option,
    print_sections,
    quantiles_option,
    segments_option,
    sources_argument,
    title_option,
)

if TYPE_CHECKING:
    from cutline_sketches import Snapshot


def parse_bins(text: str) -> int | list[float]:
    return [float(item) for item in text.split(",")] if "," in text else int(text)


def _take_snapshots(board: cutline.Board, periods: Sequence[str]) -> "list[Snapshot]":
    """Return a snapshot of each period. One that is named twice, as by alias and by date, counts once."""
    names = dict.fromkeys(select_period(board, period).period_name for period in (*periods,) or (None,))
    return [board.period(name).snapshot() for name in names]


@click.command("stats")
@sources_argument
@board_option
@click.option(
    "--period", "periods", multiple=True, help="Use this period of each board. Several periods are merged."
)
@ago_option
@segments_option
@click.option("--by", metavar="DIMENSION", help="Print a row for each value of this dimension.")
@quantiles_option
@click.option(
    "--bins",
    type=parse_bins,
    default="24",
    metavar="N|LIST",
    help="Use at most N histogram bins, or these bin edges.",
)
@click.option(
    "--scale",
    type=click.Choice(["auto", "linear", "log"]),
    default="auto",
    help="Choose the scale of the histogram bins.",
)
@plot_option
@title_option
@click.option("--save", type=make_suffix_parser(SNAPSHOT_SUFFIX), help="Save the snapshot as a .snap file.")
@click.option("--kll", metavar="FILE", help="Write an Apache DataSketches KLL sketch.")
@click.option("--tdigest", metavar="FILE", help="Write an Apache DataSketches t-digest.")
@json_option
@with_target
def show_statistics(
    target: ConnectionTarget,
    sources: tuple[str, ...],
    boards: tuple[str, ...],
    periods: tuple[str, ...],
    segments: tuple[tuple[str, str], ...],
    by: str | None,
    quantiles: list[float] | None,
    bins: int | list[float],
    scale: str,
    plot: str | None,
    title: str | None,
    save: str | None,
    kll: str | None,
    tdigest: str | None,
    as_json: bool,
) -> None:
    """Summarise a board's scores.

    A SOURCE is a board, or a .snap file from --save, which needs no Redis. Several are merged.
    """
    from cutline_sketches import Snapshot, display, storage
    from cutline_sketches.histogram import build_histogram_section
    from cutline_sketches.summary import DEFAULT_QUANTILES

    opened = SourceLoader(target).load(sources, boards, segments)
    live_boards = filter_boards(opened, bool(periods))
    if by is not None:
        if len(opened) > 1 or not live_boards or len(periods) > 1 or segments or save or kll or tdigest:
            raise click.UsageError(
                "--by takes one board, and only --period, --quantiles, --plot, --title and --json."
            )
        breakdown = select_period(live_boards[0], next(iter(periods), None)).breakdown(by, quantiles)
        if plot:
            breakdown.plot(plot, title=title)
        return print_json(breakdown.summary()) if as_json else print_sections([breakdown.section()])
    if len({dimension for dimension, _ in segments}) > 1:
        raise click.UsageError("Segments of two dimensions can share players, so they cannot be merged.")
    snapshot = Snapshot.merge(
        part
        for source in opened
        for part in (_take_snapshots(source, periods) if isinstance(source, cutline.Board) else [source])
    )
    sketches = list(dict.fromkeys(sketch for board in live_boards for sketch in board.options.sketches))
    summary = snapshot.summary(quantiles or DEFAULT_QUANTILES)
    histogram = snapshot.histogram(bins, scale) if snapshot.total else None
    if plot:
        snapshot.plot(plot, bins=bins, scale=scale, title=title)
    for path, encode in ((save, snapshot.to_bytes), (kll, snapshot.to_kll), (tdigest, snapshot.to_tdigest)):
        if path:
            storage.write_file(path, encode())
    if as_json:
        return print_json(
            summary | {"sketches": sketches, "histogram": histogram.rows() if histogram else []}
        )
    first, *rest = display.build_overview_sections(
        snapshot, summary, build_histogram_section(histogram) if histogram else None
    )
    note = f"\nSketches: {', '.join(sketches)}" if live_boards else ""
    return print_sections([first._replace(title=first.title + note), *rest])
