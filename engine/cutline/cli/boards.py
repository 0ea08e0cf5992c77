"""Commands that create, change, copy and drop boards."""

from typing import Any

import click
import msgspec

from cutline.cli.arguments import ago_option, json_option, merge_season_options, with_board_options
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import print_json, print_table
from cutline_base.tables import format_count


@click.command("boards")
@json_option
@with_target
def list_boards(target: ConnectionTarget, as_json: bool) -> None:
    """List the boards."""
    names = target.connect().boards()
    return print_json(names) if as_json else print_table(["board"], [[name] for name in names])


@click.command("create")
@click.argument("board")
@with_board_options
@with_target
def create_board(target: ConnectionTarget, board: str, options: dict[str, Any]) -> None:
    """Create a board, unless it exists with these options."""
    created = target.connect(writes=True).create_board(board, **merge_season_options(options))
    click.echo(f"Board {board} is ready. Sketches: {', '.join(created.options.sketches)}")


@click.command("configure")
@click.argument("board")
@with_board_options
@json_option
@with_target
def configure_board(target: ConnectionTarget, board: str, options: dict[str, Any], as_json: bool) -> None:
    """Show a board's options, or change those that are mutable."""
    opened = target.open_board(board, writes=bool(options))
    current_options = (
        opened.configure(**merge_season_options(options, opened.options)) if options else opened.options
    )
    if as_json:
        return print_json(current_options)
    rows = [
        (name, msgspec.json.encode(value).decode())
        for name, value in msgspec.structs.asdict(current_options).items()
    ]
    return print_table(["option", "value"], rows, left_columns=(0, 1))


@click.command("copy")
@click.argument("board")
@click.argument("name")
@with_board_options
@with_target
def copy_board(target: ConnectionTarget, board: str, name: str, options: dict[str, Any]) -> None:
    """Copy a board to NAME, with these options changed."""
    source = target.open_board(board, writes=True)
    new_board = source.copy_to(name, **merge_season_options(options, source.options))
    click.echo(f"Copied {board} to {name}: {format_count(len(new_board.periods()), 'period')}")


@click.command("drop")
@click.argument("board")
@click.option("--period", help="Delete only this period, such as 2027-W01.")
@ago_option
@click.option(
    "--discard", is_flag=True, help="Drop it even if changes have not reached another region or its journal."
)
@click.option("--discard-journal", is_flag=True, help="Drop it even if its journal is not drained.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@with_target
def drop_board(
    target: ConnectionTarget, board: str, period: str | None, discard: bool, discard_journal: bool, yes: bool
) -> None:
    """Delete a board, or one of its periods."""
    if period is None:
        if click.get_current_context().meta["ago"]:
            raise click.UsageError("--ago needs --period, such as weekly")
        if not yes:
            click.confirm("Delete the board and all its periods?", abort=True)
        target.connect(writes=True).drop_board(board, discard=discard, discard_journal=discard_journal)
        return click.echo(f"Dropped {board}")
    if discard or discard_journal:
        raise click.UsageError("--discard or --discard-journal is for a whole board, not for --period")
    opened = target.open_board(board, period, writes=True)
    # Resolve the name now, so that "daily" cannot move to the next day during the prompt.
    name = opened.period_name
    if not yes:
        click.confirm(f"Delete period {name} and its {format_count(opened.count(), 'player')}?", abort=True)
    opened.period(name).drop()
    return click.echo(f"Dropped period {name} of {board}")
