"""Commands that write one player's score or profile."""

from collections.abc import Callable
from typing import Any

import click

from cutline.cli import arguments
from cutline.cli.arguments import (
    NegativeNumberCommand,
    json_option,
    parse_datetime,
    parse_number,
    parse_segment,
    period_option,
    to_segment_values,
)
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import describe_missing_player, escape_controls, print_json, print_standing
from cutline.model.values import Score

_previous_option = click.option(
    "--previous",
    type=arguments.parse_score,
    metavar="SCORE",
    help="Give the player's previous score, on an untracked board.",
)


def _score_write_options(command: Callable[..., None]) -> Callable[..., None]:
    decorators: list[Callable[[Any], Any]] = [
        click.argument("board"),
        click.argument("player"),
        click.argument("score", type=arguments.parse_score),
        click.option(
            "--at", type=parse_datetime, metavar="TIME", help="Give the event time, as ISO 8601 with a zone."
        ),
        click.option(
            "--tiebreak", type=parse_number, metavar="X", help="Give the value of the second metric."
        ),
        _previous_option,
        click.option(
            "--segment",
            "segments",
            type=parse_segment,
            multiple=True,
            callback=lambda _context, _option, pairs: to_segment_values(pairs),
            metavar="DIMENSION=VALUE",
            help="Set the player's segment value, such as country=DE. Repeat it for several.",
        ),
        period_option,
        json_option,
        with_target,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command("submit", cls=NegativeNumberCommand)
@click.option(
    "--idempotency-key",
    metavar="KEY",
    help="Apply the write only once for this key, so that it is safe to retry.",
)
@_score_write_options
def submit_score(
    target: ConnectionTarget, board: str, period: str | None, as_json: bool, **write: Any
) -> None:
    """Record a score under the board's keep rule."""
    view = target.open_board(board, period, writes=True)
    print_standing(view, view.submit(**write), as_json)


@click.command("set", cls=NegativeNumberCommand)
@_score_write_options
def set_score(target: ConnectionTarget, board: str, period: str | None, as_json: bool, **write: Any) -> None:
    """Set a player's score, regardless of the keep rule."""
    view = target.open_board(board, period, writes=True)
    print_standing(view, view.set(**write), as_json)


@click.command("remove")
@click.argument("board")
@click.argument("player")
@_previous_option
@click.option("--force", is_flag=True, help="Remove from a closed period too, which stays closed.")
@period_option
@with_target
def remove_player(
    target: ConnectionTarget, board: str, player: str, previous: Score | None, force: bool, period: str | None
) -> None:
    """Remove a player from the current periods, or from one period."""
    view = target.open_board(board, period, writes=True)
    if view.remove(player, previous=previous, force=force):
        click.echo(f"Removed {escape_controls(player)}")
    elif view.options.track:
        click.echo(f"{escape_controls(player)} was not on the board")
    else:
        raise click.ClickException(f"{describe_missing_player(view, player)}: give their score as --previous")


@click.command("move")
@click.argument("board")
@click.argument("player")
@click.argument("values", nargs=-1, required=True, type=parse_segment, metavar="DIMENSION=VALUE...")
@with_target
def move_player(
    target: ConnectionTarget, board: str, player: str, values: tuple[tuple[str, str], ...]
) -> None:
    """Move a player to other segments, in every running period. An empty VALUE removes their value."""
    if not target.open_board(board, writes=True).move(player, to_segment_values(values)):
        raise click.ClickException(f"board {board!r} has no player {player!r} in an open period")
    click.echo(f"Moved {escape_controls(player)}")


@click.command("profile")
@click.argument("player")
@click.option(
    "--set",
    "fields",
    type=(str, str),
    multiple=True,
    metavar="FIELD VALUE",
    help="Replace the profile with these fields. Repeat it for several.",
)
@click.option("--delete", is_flag=True, help="Delete the profile.")
@json_option
@with_target
def manage_profile(
    target: ConnectionTarget, player: str, fields: tuple[tuple[str, str], ...], delete: bool, as_json: bool
) -> None:
    """Show or replace a player's profile."""
    if fields and delete:
        raise click.UsageError("give --set or --delete, not both")
    db = target.connect(writes=bool(fields) or delete)
    if fields or delete:
        db.set_profile(player, dict(fields))
    profile = db.profile(player)
    if as_json:
        return print_json(profile)
    for name, value in (profile or {}).items():
        click.echo(f"{escape_controls(name)}: {escape_controls(value)}")
    return None
