"""The commands that store boards' changes in SQL, and read them back."""

import time
from contextlib import closing
from datetime import datetime

import click

from cutline.cli.arguments import interval_option, json_option, period_only_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import escape_controls, print_json, print_table
from cutline.cli.signals import create_stop_event
from cutline.client.blocking.database import Database
from cutline.errors import Conflict, Unavailable
from cutline.journal import Journal
from cutline.journal.history import read_player_history
from cutline.journal.journal_store import JournalStore
from cutline.journal.sql import open_sql_database
from cutline_base.tables import format_count

#: Bounds one drain, so that a worker with a long backlog still notices new boards and signals.
_DRAIN_SLICE_S = 1.0

sql_option = click.option(
    "--sql",
    metavar="FILE|URL",
    help="Use this SQLite file or postgresql:// URL. Default: CUTLINE_JOURNAL_URL, or a file in the "
    "data directory.",
)
id_option = click.option(
    "--id", "board_id", help="Select the board by id, if several boards have had its name."
)


def _open_journal(db: Database, sql: str | None) -> Journal:
    return click.get_current_context().with_resource(Journal(db, sql))


def _format_time(moment: datetime | None) -> str:
    return "" if moment is None else moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@click.group("journal")
def manage_journal() -> None:
    """Store every change of the boards created with --journal in SQLite or PostgreSQL."""


@manage_journal.command("drain")
@click.argument("boards", nargs=-1)
@sql_option
@click.option("--once", is_flag=True, help="Stop when the backlog is empty.")
@interval_option(0.5)
@click.option("--take-over", is_flag=True, help="Start from a copy of a board that another database drained.")
@click.option("--wait-replicas", default=0, metavar="N", help="Store only what this many replicas have.")
@click.option("--wait-aof", is_flag=True, help="Store only what is synced to the append-only file.")
@with_target
def drain_journal(
    target: ConnectionTarget,
    boards: tuple[str, ...],
    sql: str | None,
    once: bool,
    interval: float,
    take_over: bool,
    wait_replicas: int,
    wait_aof: bool,
) -> None:
    """Move the changes of these boards, or of all, from Redis to SQL until stopped."""
    journal = _open_journal(target.connect(writes=True, wait_replicas=wait_replicas, wait_aof=wait_aof), sql)
    click.echo(f"Draining into {escape_controls(journal.location)}", err=True)
    if once:
        return click.echo(f"Stored {format_count(journal.drain(boards, take_over=take_over), 'change')}")
    if take_over:
        raise click.UsageError("--take-over needs --once, so that two workers cannot take over by turns")
    stop, last_error = create_stop_event(), None
    while not stop.is_set():
        started = time.monotonic()
        try:
            journal.drain(boards, seconds=_DRAIN_SLICE_S)
            last_error = None
        except (Unavailable, Conflict) as error:
            if last_error != str(error):
                click.echo(f"Will try again: {escape_controls(error)}", err=True)
            last_error = str(error)
        if time.monotonic() - started < _DRAIN_SLICE_S:
            stop.wait(interval)
    return None


@manage_journal.command("history")
@click.argument("board")
@click.argument("player")
@period_only_option
@click.option("-n", "limit", type=click.IntRange(0), help="Show only the last N changes.")
@id_option
@sql_option
@json_option
@with_target
def show_history(
    target: ConnectionTarget,
    board: str,
    player: str,
    period: str | None,
    limit: int | None,
    board_id: str | None,
    sql: str | None,
    as_json: bool,
) -> None:
    """List a player's drained changes, from the oldest. It works while Redis is down."""
    with closing(open_sql_database(sql)) as database:
        changes = read_player_history(
            JournalStore(database, target.prefix), board, board_id, player, period, limit, time.time()
        )
    if as_json:
        return print_json(changes)
    cells = [
        (_format_time(c.recorded), c.kind, c.period, c.score, c.tiebreak, _format_time(c.reached))
        for c in changes
    ]
    rows = [["" if cell is None else cell for cell in row] for row in cells]
    header = ["recorded", "change", "period", "score", "tiebreak", "reached"]
    if any(change.segments for change in changes):
        header.append("segments")
        for row, change in zip(rows, changes, strict=True):
            row.append(" ".join(f"{name}={value}" for name, value in (change.segments or {}).items()))
    return print_table(header, rows, left_columns=(0, 1, 2, 5, 6))


@manage_journal.command("boards")
@sql_option
@json_option
@with_target
def list_journal_boards(target: ConnectionTarget, sql: str | None, as_json: bool) -> None:
    """List the boards in the journal database, including those that Redis has lost."""
    stored_boards = _open_journal(target.connect(), sql).boards()
    if as_json:
        return print_json(stored_boards)
    rows = [
        (
            board.name,
            board.id,
            _format_time(board.created),
            f"{board.changes:,}",
            "yes" if board.live else "no",
        )
        for board in stored_boards
    ]
    return print_table(["board", "id", "created", "changes", "in Redis"], rows, left_columns=(0, 1, 2, 4))


@manage_journal.command("rebuild")
@click.argument("board")
@click.option(
    "--into", metavar="NAME", help="Rebuild under this name, which must be unused. Default: the board's own."
)
@id_option
@sql_option
@with_target
def rebuild_board(
    target: ConnectionTarget, board: str, into: str | None, board_id: str | None, sql: str | None
) -> None:
    """Rebuild a lost board from its changes."""
    rebuilt = _open_journal(target.connect(writes=True), sql).rebuild(board, into=into, id=board_id)
    periods = rebuilt.periods()
    click.echo(
        f"Rebuilt {rebuilt.name}: {format_count(sum(info.players for info in periods), 'score')} in "
        f"{format_count(len(periods), 'period')}"
    )
