"""`cutline import`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from cutline.bulk_load.loader import ProgressCallback
from cutline.cli.arguments import (
    json_option,
    merge_season_options,
    parse_score,
    period_only_option,
    with_board_options,
)
from cutline.cli.connection import ConnectionTarget, with_target
from cutline.cli.output import escape_controls, print_json
from cutline.errors import BoardNotFound
from cutline.files import ImportReport, import_file
from cutline.files.file_import import find_existing_board
from cutline.formats.spec import DATE_ORDERS, DECIMAL_MARKS, ID_MODES, READ_FORMATS, SEPARATORS, TOTALS_MODES
from cutline.model.segments import parse_dimensions
from cutline.model.values import Score
from cutline_base.tables import format_count

_LOG_INTERVAL_S = 2


def _parse_key_value(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise ValueError(f"{text!r} has no =")
    return name, value


def _parse_word_score(text: str) -> tuple[str, Score]:
    word, has_score, given = text.rpartition("=")
    if not has_score:
        raise ValueError(f"{text!r} is not WORD=SCORE, such as E=0")
    return word, parse_score(given)


@click.command("import")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--board", required=True, help="Import into this board, which is created if it is missing.")
@click.option(
    "--player",
    metavar="COLUMN",
    help="Read ids from this column: a name, or a position from 1. Default: player.",
)
@click.option("--score", metavar="COLUMN", help="Read numbers or durations from this column. Default: score.")
@click.option("--time", metavar="COLUMN", help="Read each score's event time from this column.")
@click.option(
    "--tiebreak-column", metavar="COLUMN", help="Read the second metric from this column. Default: tiebreak."
)
@click.option(
    "--segment",
    "segments_column",
    multiple=True,
    metavar="[DIMENSION=]COLUMN",
    help="Read segment values from this column. Repeat it for several.",
)
@click.option("--zset", metavar="KEY", help="Import this sorted set of the same Redis instead of a file.")
@click.option(
    "--again", is_flag=True, help="Add all rows to a sum board, even those that it has already counted."
)
@click.option(
    "--only-new", is_flag=True, help="If the file overlaps an earlier import, add only the uncounted rows."
)
@click.option("--include-erased", is_flag=True, help="Import the rows of erased players too.")
@period_only_option
@click.option(
    "--where",
    type=_parse_key_value,
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Import only the rows with this value.",
)
@click.option("--skip-bad", metavar="FILE", help="Import the valid rows, and write the others to this file.")
@click.option(
    "--format",
    type=click.Choice(READ_FORMATS),
    help="Read this format. Default: the one that the file's suffix names.",
)
@click.option("--sheet", help="Read this sheet of a workbook: a name, or a position from 1.")
@click.option(
    "--rows-key", metavar="KEY", help="Read the rows under this key of a JSON document, such as data.rows."
)
@click.option("--encoding", help="Decode the file with this encoding. Default: utf-8.")
@click.option("--delimiter", help=f"Split cells at these characters, or at one of: {', '.join(SEPARATORS)}.")
@click.option("--quote", metavar="CHARACTER", help='Use this quote character, or none if empty. Default: ".')
@click.option("--escape", metavar="CHARACTER", help="Use this character, not doubling, to escape a quote.")
@click.option("--header/--no-header", default=None, help="State whether the first row names the columns.")
@click.option("--skip", type=int, metavar="N", help="Skip the first N lines.")
@click.option("--footer", type=int, metavar="N", help="Skip the last N rows.")
@click.option("--decimal", type=click.Choice(DECIMAL_MARKS), help="Use this decimal mark.")
@click.option(
    "--totals", type=click.Choice(TOTALS_MODES), help="Drop or keep the rows that look like totals."
)
@click.option(
    "--ids", type=click.Choice(ID_MODES), help="Read 101.0 as 101, or take every id as it is written."
)
@click.option(
    "--gaps/--no-gaps", default=None, help="State whether a score such as +5.5 is a gap to the winner."
)
@click.option(
    "--value",
    "values",
    type=_parse_word_score,
    multiple=True,
    metavar="WORD=SCORE",
    help="Read a word as a score, such as E=0.",
)
@click.option(
    "--missing", multiple=True, metavar="TEXT", help="Treat this cell as having no score, and skip its rows."
)
@click.option(
    "--date-order",
    type=click.Choice(DATE_ORDERS),
    help="Read a date such as 01/02/2024 day first or month first.",
)
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="Parse times as unix, unix-ms, excel, or a pattern such as %Y%m%d.",
)
@with_board_options
@json_option
@with_target
def import_scores(
    target: ConnectionTarget,
    files: tuple[str, ...],
    where: tuple[tuple[str, str], ...],
    values: tuple[tuple[str, Score], ...],
    board: str,
    zset: str | None,
    again: bool,
    only_new: bool,
    include_erased: bool,
    period: str | None,
    options: dict[str, Any],
    as_json: bool,
    tiebreak_column: str | None,
    segments_column: tuple[str, ...],
    **given: Any,
) -> None:
    """Import CSV, TSV, JSON, Parquet or .xlsx files, gzipped or not.

    A FILE can also be a pattern, a directory of Parquet files, or - for standard input. All rows are
    validated before any is written. If the import is interrupted, run it again.
    """
    spec = {
        name: value
        for name, value in {**given, "tiebreak": tiebreak_column}.items()
        if value not in (None, ())
    }
    for column, value in where:
        spec.setdefault("where", {}).setdefault(column, []).append(value)
    if values:
        spec["values"] = dict(values)
    if segments_column:
        pairs = [text.partition("=")[::2] for text in segments_column]
        for dimension, column in pairs:
            if not column and dimension.isdigit():
                raise click.UsageError(f"name the dimension of column {dimension}, as in country={dimension}")
        parse_dimensions(dimension for dimension, _ in pairs)
        spec["segments"] = {dimension: column or dimension for dimension, column in pairs}
    if zset is not None and (files or spec):
        raise click.UsageError("--zset takes no FILE and no columns")
    if zset is None and not files and sys.stdin.isatty():
        raise click.UsageError("give a FILE, or - for standard input, or --zset KEY")
    db, existing = target.connect(writes=True), None
    with suppress(BoardNotFound):
        existing = db.board(board)
    options = merge_season_options(options, existing.options if existing else None)
    if zset is not None:
        opened = find_existing_board(db, board, options) or db.create_board(board, **options)
        opened = opened if period is None else opened.period(period)
        rows, players = opened.import_zset(zset), opened.count()
        if as_json:
            return print_json({"board": board, "rows": rows, "players": players})
        return click.echo(
            f"Imported {format_count(rows, 'member')} into {board}, "
            f"which has {format_count(players, 'player')}"
        )
    source = [sys.stdin.buffer if file == "-" else file for file in files or ["-"]]
    with _show_progress() as progress:
        report = import_file(
            db,
            board,
            source,
            options=options,
            period=period,
            again=again,
            only_new=only_new,
            include_erased=include_erased,
            progress=progress,
            **spec,
        )
    return print_json(report) if as_json else _print_report(report)


def _print_report(report: ImportReport) -> None:
    destination = (
        f"{'the new board ' if report.created else ''}{report.board}, which has "
        f"{format_count(report.players, 'player')}"
    )
    destination += "" if report.period in (None, "all") else f" in {report.period}"
    if report.rows and report.rows_applied_earlier == report.rows:
        click.echo(f"This file is already in {destination}. Nothing was added; --again adds it once more")
    else:
        click.echo(
            f"Imported {format_count(report.rows_applied, 'row')} in {report.seconds:.1f} s into "
            f"{destination}"
        )
        _print_row_counts(report)
    for note in report.notes:
        click.echo(f"Note: {escape_controls(note)}")


def _print_row_counts(report: ImportReport) -> None:
    counts = {
        "Rows applied by an earlier run": report.rows_applied_earlier,
        "Rows left out with no score": report.rows_without_score,
        "Rows left out by --where": report.rows_filtered,
        "Bad rows written to the file of --skip-bad": report.rows_bad,
        "Rows left out of banned players": report.rows_banned,
        "Rows left out of erased players (see --include-erased)": report.rows_erased,
        "Rows left out of expired periods": report.rows_expired,
    }
    for label, count in counts.items():
        if count:
            click.echo(f"{label}: {count:,}")
    if report.skipped:
        click.echo(f"Closed or expired periods that did not take their rows: {', '.join(report.skipped)}")


@contextmanager
def _show_progress() -> Iterator[ProgressCallback]:
    """Show a progress bar on a terminal, and a line every few seconds in a log."""
    if sys.stderr.isatty():
        import rich.console
        import rich.progress

        with rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Checking the file", total=None)
            yield lambda done, total: bar.update(task, description="Importing", completed=done, total=total)
        return
    next_log_s = 0.0

    def log_progress(done: int, total: int) -> None:
        nonlocal next_log_s
        if time.monotonic() >= next_log_s:
            click.echo(f"Importing: {done:,} of {total:,} rows ({100 * done // total}%)", err=True)
            next_log_s = time.monotonic() + _LOG_INTERVAL_S

    yield log_progress
