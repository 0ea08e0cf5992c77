"""Prints the demo's measurements."""

import click
from msgspec.structs import replace

from cutline.cli.output import format_percent_bounds, format_top_percent, print_table
from cutline.demo.memory import MemoryComparison
from cutline.demo.scenario import CheckedStanding, DemoResult
from cutline.model.options import Options
from cutline_sketches.badges import BadgeThresholds

_SKETCHES = {
    "bands": ("band counters", "give the bounds"),
    "tdigest": ("t-digest", "places a score inside them (TDIGEST.*)"),
    "cms": ("count-min", "counts the players tied on a score (CMS.*)"),
}


def print_demo_result(result: DemoResult) -> None:
    players = result.info.players
    click.echo(f"\nLoaded {players:,} players {_format_rate(players, result.load_s)}")
    click.echo(f"Changed {result.changes:,} scores {_format_rate(result.changes, result.change_s)}")

    _print_heading("The top")
    print_table(
        ["rank", "player", "score", "full sort"],
        [(_format_rank(a), a.standing.player, f"{a.standing.score:,}", a.true_rank) for a in result.leaders],
        left_columns=[1],
    )

    _print_heading("Badges, beside a full sort")
    print_table(
        ["player", "rank", "top", "bounds", "badge", "true top", "true badge"],
        [_format_example_row(answer) for answer in result.examples],
        left_columns=[0, 4, 6],
    )
    missed = sum(not answer.is_within_bounds for answer in result.checked)
    worst = max(answer.error_points for answer in result.checked)
    click.echo(
        f"Of {len(result.checked):,} random players, {missed:,} fell outside their bounds. "
        f"Worst error: {worst:.4f} points."
    )

    _print_heading("Sketches in use")
    for sketch in result.info.sketches:
        click.echo("{:15}{}".format(*_SKETCHES[sketch]))
    if len(result.info.sketches) < len(_SKETCHES):
        click.echo("This server has no t-digest or count-min, so estimates are interpolated in the bounds.")
    if result.info.cut_score is None:
        click.echo("They are empty: a board this small fits in the exact tier.")

    _print_heading("Memory")
    _print_memory(result.memory, players)


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _format_rate(rows: int, seconds: float) -> str:
    return f"in {seconds:.1f} s ({rows / seconds:,.0f} a second)"


def _format_rank(answer: CheckedStanding) -> str:
    return f"{'' if answer.standing.exact else '~'}{answer.standing.rank:,}"


def _format_example_row(answer: CheckedStanding) -> list[str | None]:
    standing = answer.standing
    thresholds = BadgeThresholds(Options().badges)
    true_percent = answer.true_top_percent
    truth = replace(
        standing, top_percent=true_percent, top_percent_high=true_percent, badge=answer.true_badge
    )
    top, (low, high) = format_top_percent(standing, thresholds), format_percent_bounds(standing)
    return [
        standing.player,
        _format_rank(answer),
        top,
        top if standing.top_percent_low == standing.top_percent_high else f"{low[:-1]}-{high}",
        standing.badge or "none",
        format_top_percent(truth, thresholds),
        answer.true_badge or "none",
    ]


def _print_memory(memory: MemoryComparison | None, players: int) -> None:
    if memory is None:
        click.echo("Not measured: this server does not allow MEMORY USAGE.")
        return
    sizes = [("Cutline", memory.board_bytes), ("plain sorted set", memory.sorted_set_bytes)]
    print_table(["", "MB", "bytes a player"], [(n, f"{s / 1e6:.1f}", f"{s / players:.1f}") for n, s in sizes])
    ratio = memory.board_bytes / memory.sorted_set_bytes
    click.echo(f"On {memory.server_version}, Cutline takes {ratio:.2f}x the sorted set's memory.")
