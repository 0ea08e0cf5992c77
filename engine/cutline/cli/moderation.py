"""Commands that close periods, and ban or erase players."""

from collections.abc import Mapping
from typing import Any

import click

import cutline
from cutline.cli.arguments import ago_option, json_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import escape_controls, format_score, print_json, print_table
from cutline.model.values import Score


def _print_removed(target: ConnectionTarget, scores: Mapping[str, Mapping[str, Score]]) -> None:
    db = target.connect()
    boards = [db.board(name) for name in scores]
    rows = [
        (x.name, period, format_score(x, score)) for x in boards for period, score in scores[x.name].items()
    ]
    if rows:
        print_table(["board", "period", "score removed"], rows, left_columns=(0, 1))
    else:
        click.echo("No score was removed")


@click.command("close")
@click.argument("board")
@click.argument("period")
@ago_option
@click.option("--force", is_flag=True, help="Close the period even if it has not ended.")
@with_target
def close_period(target: ConnectionTarget, board: str, period: str, force: bool) -> None:
    """Close a period to writes, so that prizes can be paid from it."""
    view = target.open_board(board, period, writes=True)
    view = view.period(view.period_name)
    view.close(force)
    click.echo(f"Closed {view.period_name} of {board}")


@click.command("reopen")
@click.argument("board")
@click.argument("period")
@ago_option
@with_target
def reopen_period(target: ConnectionTarget, board: str, period: str) -> None:
    """Let a closed period accept writes again."""
    view = target.open_board(board, period, writes=True)
    view.reopen()
    click.echo(f"Reopened {view.period_name} of {board}")


_everywhere_option = click.option(
    "--everywhere", is_flag=True, help="Apply to every board, including future ones. Omit BOARD."
)
_board_and_player_argument = click.argument("names", nargs=-1, metavar="[BOARD] PLAYER")


def _open_ban_scope(
    target: ConnectionTarget, names: tuple[str, ...], everywhere: bool
) -> cutline.Database | cutline.Board:
    if len(names) != 2 - everywhere:
        raise click.UsageError("give BOARD and PLAYER, or --everywhere and PLAYER")
    return target.connect(writes=True) if everywhere else target.open_board(names[0], writes=True)


@click.command("ban")
@_board_and_player_argument
@_everywhere_option
@json_option
@with_target
def ban_player(target: ConnectionTarget, names: tuple[str, ...], everywhere: bool, as_json: bool) -> None:
    """Remove a player from the open periods, and reject their writes."""
    scores: Any = _open_ban_scope(target, names, everywhere).ban(names[-1])
    return (
        print_json(scores)
        if as_json
        else _print_removed(target, scores if everywhere else {names[0]: scores})
    )


@click.command("unban")
@_board_and_player_argument
@_everywhere_option
@with_target
def unban_player(target: ConnectionTarget, names: tuple[str, ...], everywhere: bool) -> None:
    """Accept a banned player's writes again."""
    was_banned = _open_ban_scope(target, names, everywhere).unban(names[-1])
    player = escape_controls(names[-1])
    click.echo(f"Unbanned {player}" if was_banned else f"{player} was not banned{' everywhere' * everywhere}")


@click.command("bans")
@click.argument("board", required=False)
@json_option
@with_target
def list_bans(target: ConnectionTarget, board: str | None, as_json: bool) -> None:
    """List a board's banned players, or with no BOARD those who are banned everywhere."""
    players = (target.connect() if board is None else target.open_board(board)).bans()
    return print_json(players) if as_json else print_table(["player"], [[player] for player in players])


@click.command("erase")
@click.argument("player")
@click.option(
    "--archives", multiple=True, metavar="LOCATION", help="Also rewrite the archives at this location."
)
@json_option
@with_target
def erase_player(target: ConnectionTarget, player: str, archives: tuple[str, ...], as_json: bool) -> None:
    """Remove a player from every board and period, with their profile."""
    erased = target.connect(writes=True).erase(player, archives=archives)
    if as_json:
        return print_json(erased)
    _print_removed(target, erased.scores)
    for location in erased.archives:
        click.echo(f"Rewrote {escape_controls(location)}")
    for location in erased.unfinished:
        click.echo(
            f"Left the unfinished archive {escape_controls(location)}. Delete it, unless it is being written"
        )
    return click.echo("Their profile was deleted" if erased.profile else "They had no profile")
