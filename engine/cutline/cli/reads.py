"""Commands that only read."""

import math

import click

from cutline.cli import arguments
from cutline.cli.arguments import (
    json_option,
    period_option,
    profiles_option,
    segment_option,
)
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import (
    describe_missing_player,
    format_utc_time,
    print_json,
    print_standings,
    print_table,
)
from cutline.model.values import Score


@click.command("top")
@click.argument("board")
@click.option("-n", type=int, help="List this many players. Default: 10.")
@click.option("--offset", default=0, help="Skip this many players.")
@period_option
@segment_option
@profiles_option
@json_option
@with_target
def list_top(
    target: ConnectionTarget,
    board: str,
    n: int | None,
    offset: int,
    period: str | None,
    segment: tuple[str, str] | None,
    profiles: bool,
    as_json: bool,
) -> None:
    """List the best players, with exact ranks."""
    view = target.open_board(board, period, segment)
    print_standings(view, view.top(n, offset, profiles=profiles), as_json)


@click.command("page")
@click.argument("board")
@click.option("-n", default=100, help="List this many players.")
@click.option("--cursor", help="Continue from the cursor that the previous page printed.")
@period_option
@segment_option
@profiles_option
@json_option
@with_target
def list_page(
    target: ConnectionTarget,
    board: str,
    n: int,
    cursor: str | None,
    period: str | None,
    segment: tuple[str, str] | None,
    profiles: bool,
    as_json: bool,
) -> None:
    """List the top a page at a time."""
    view = target.open_board(board, period, segment)
    page = view.page(n, cursor, profiles=profiles)
    if as_json:
        return print_json(page._asdict())
    print_standings(view, page.rows, False)
    if page.cursor:
        click.echo(f"Next page: --cursor={page.cursor}", err=True)
    return None


@click.command("around")
@click.argument("board")
@click.argument("player")
@click.option("-n", default=5, help="List this many players on either side.")
@period_option
@segment_option
@profiles_option
@json_option
@with_target
def list_neighbours(
    target: ConnectionTarget,
    board: str,
    player: str,
    n: int,
    period: str | None,
    segment: tuple[str, str] | None,
    profiles: bool,
    as_json: bool,
) -> None:
    """List a player with their neighbours."""
    view = target.open_board(board, period, segment)
    rows = view.around(player, n, profiles=profiles)
    if not rows:
        raise click.ClickException(describe_missing_player(view, player))
    print_standings(view, rows, as_json)


@click.command("among")
@click.argument("board")
@click.argument("players", nargs=-1, required=True)
@period_option
@segment_option
@profiles_option
@json_option
@with_target
def rank_friends(
    target: ConnectionTarget,
    board: str,
    players: tuple[str, ...],
    period: str | None,
    segment: tuple[str, str] | None,
    profiles: bool,
    as_json: bool,
) -> None:
    """Rank friends among themselves."""
    view = target.open_board(board, period, segment)
    print_standings(view, view.among(players, profiles=profiles), as_json)


@click.command("count")
@click.argument("board")
@click.option(
    "--low", type=arguments.parse_score, metavar="SCORE", help="Count only scores from this one up."
)
@click.option("--high", type=arguments.parse_score, metavar="SCORE", help="Count only scores up to this one.")
@period_option
@segment_option
@json_option
@with_target
def count_players(
    target: ConnectionTarget,
    board: str,
    low: Score | None,
    high: Score | None,
    period: str | None,
    segment: tuple[str, str] | None,
    as_json: bool,
) -> None:
    """Count the players, or those in a range of scores."""
    view = target.open_board(board, period, segment)
    if low is None and high is None:
        return click.echo(view.count())
    estimate = view.count_between(-math.inf if low is None else low, math.inf if high is None else high)
    if as_json:
        return print_json(estimate._asdict())
    return click.echo(f"{estimate.value} (from {estimate.low} to {estimate.high})")


@click.command("periods")
@click.argument("board")
@json_option
@with_target
def list_periods(target: ConnectionTarget, board: str, as_json: bool) -> None:
    """List the periods that have data."""
    found = target.open_board(board).periods()
    if as_json:
        return print_json([info._asdict() for info in found])
    rows = [
        (x.name, x.players, format_utc_time(x.starts), format_utc_time(x.ends), "closed" * x.closed)
        for x in found
    ]
    return print_table(["period", "players", "starts", "ends", ""], rows, left_columns=(0, 2, 3))


@click.command("watch")
@click.argument("board")
@click.option("-n", type=int, help="List this many players. Default: 10.")
@period_option
@segment_option
@profiles_option
@json_option
@with_target
def watch_top(
    target: ConnectionTarget,
    board: str,
    n: int | None,
    period: str | None,
    segment: tuple[str, str] | None,
    profiles: bool,
    as_json: bool,
) -> None:
    """Print the top, and again whenever it changes."""
    view = target.open_board(board, period, segment)
    for rows in view.watch(n, profiles=profiles):
        print_standings(view, rows, as_json)
        if not as_json:
            click.echo()


@click.command("segments")
@click.argument("board")
@click.argument("dimension")
@period_option
@json_option
@with_target
def count_segments(
    target: ConnectionTarget, board: str, dimension: str, period: str | None, as_json: bool
) -> None:
    """Count the players who have each value of a dimension."""
    counts = target.open_board(board, period).segment_counts(dimension)
    return print_json(counts) if as_json else print_table([dimension, "players"], list(counts.items()))
