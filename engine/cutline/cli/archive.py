"""The commands that archive boards and periods outside Redis, and restore them."""

import signal

import click

from cutline import archive as archives
from cutline.cli.arguments import json_option, period_option
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import escape_controls, print_json
from cutline_base.tables import format_count


def _format_summary(periods: dict[str, int]) -> str:
    period_text = (
        f"period {next(iter(periods))}" if len(periods) == 1 else f"{format_count(len(periods), 'period')}"
    )
    return f"{format_count(sum(periods.values()), 'score')} in {period_text}"


@click.command("archive")
@click.argument("board")
@click.argument("location", required=False)
@period_option
@click.option(
    "--delete", is_flag=True, help="Lock it against writes, and delete it once the archive is verified."
)
@click.option(
    "--release", is_flag=True, help="Only release the write lock that a killed --delete left behind."
)
@json_option
@with_target
def archive_board(
    target: ConnectionTarget,
    board: str,
    location: str | None,
    period: str | None,
    delete: bool,
    release: bool,
    as_json: bool,
) -> None:
    """Write a board or one period as Parquet to LOCATION: a directory, or s3://bucket/prefix."""
    if release == (location is not None) or (release and delete):
        raise click.UsageError("give a LOCATION, or --release alone")
    view = target.open_board(board, period, writes=delete or release)
    if location is None:
        archives.release(view)
        return click.echo(f"Released {board}")
    # Treat SIGTERM like Ctrl-C, so that the write lock is released.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = archives.archive(view, location, delete=delete)
    finally:
        signal.signal(signal.SIGTERM, previous)
    if as_json:
        return print_json(result)
    verb = "Archived and deleted" if delete else "Archived"
    return click.echo(
        f"{verb} {_format_summary(result.periods)} of {board}: {escape_controls(result.location)}"
    )


@click.command("restore")
@click.argument("location")
@click.option("--into", metavar="NAME", help="Restore to this board. Default: the archived board's name.")
@click.option("--period", help="Restore only this period, such as 2027-W01.")
@json_option
@with_target
def restore_archive(
    target: ConnectionTarget, location: str, into: str | None, period: str | None, as_json: bool
) -> None:
    """Restore an archive, with the same ranks and ties. Nothing is overwritten."""
    result = archives.restore(target.connect(writes=True), location, into=into, period=period)
    if as_json:
        return print_json(result)
    new_label = "the new board " if result.created else ""
    click.echo(f"Restored {_format_summary(result.periods)} to {new_label}{result.board}")
    for note in result.notes:
        click.echo(f"Note: {note}")
    return None
