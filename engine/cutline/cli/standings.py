"""The commands that show the standing of one player or one score."""

import click

from cutline.cli import arguments
from cutline.cli.arguments import NegativeNumberCommand, json_option, period_option, segment_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import describe_missing_player, print_json, print_standing
from cutline.model.values import Score
from cutline_base.tables import format_duration, format_number
from cutline_sketches.badges import format_required_score


@click.command("rank")
@click.argument("board")
@click.argument("player")
@period_option
@segment_option
@click.option("--segments", is_flag=True, help="Add the player's standing in each of their segments.")
@json_option
@with_target
def show_rank(
    target: ConnectionTarget,
    board: str,
    player: str,
    segments: bool,
    period: str | None,
    segment: tuple[str, str] | None,
    as_json: bool,
) -> None:
    """Show a player's rank, percentile and badge."""
    view = target.open_board(board, period, segment)
    standing = view.standing(player, segments=segments)
    if standing is None:
        raise click.ClickException(describe_missing_player(view, player))
    print_standing(view, standing, as_json)


@click.command("percentile", cls=NegativeNumberCommand)
@click.argument("board")
@click.argument("score", type=arguments.parse_score)
@period_option
@segment_option
@json_option
@with_target
def show_percentile(
    target: ConnectionTarget,
    board: str,
    score: Score,
    period: str | None,
    segment: tuple[str, str] | None,
    as_json: bool,
) -> None:
    """Show the rank and percentile of a score."""
    view = target.open_board(board, period, segment)
    print_standing(view, view.standing_of(score), as_json)


@click.command("next-badge")
@click.argument("board")
@click.argument("player")
@period_option
@segment_option
@json_option
@with_target
def show_next_badge(
    target: ConnectionTarget,
    board: str,
    player: str,
    period: str | None,
    segment: tuple[str, str] | None,
    as_json: bool,
) -> None:
    """Show a player's next badge, and a score that is guaranteed to earn it."""
    view = target.open_board(board, period, segment)
    next_badge = view.next_badge(player)
    if next_badge is None and view.standing(player) is None:
        raise click.ClickException(describe_missing_player(view, player))
    if as_json:
        return print_json(next_badge)
    if next_badge is None:
        return click.echo("No better badge is in reach")
    options, score_label = view.options, "total" if view.options.keep == "sum" else "score"
    score = format_required_score(
        next_badge.score, options.order, format_duration if options.durations else format_number
    )
    return click.echo(f"{next_badge.badge} needs a {score_label} of {score}")
