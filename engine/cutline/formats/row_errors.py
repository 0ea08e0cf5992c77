"""Finds the invalid rows of `parsed`, and either rejects the file or moves them to the `skip_bad` file."""

import json
from collections.abc import Iterator
from itertools import tee
from pathlib import Path
from typing import NamedTuple

from cutline.formats.columns import REJECT_COLUMNS, CellTable, quote_text
from cutline.formats.source import SourceFile
from cutline.formats.spec import Limits
from cutline.formats.workspace import Workspace, quote_literal
from cutline.formats.writers import write_rows
from cutline.model.keywords import format_keyword
from cutline.model.options import DEFAULT_DECIMALS
from cutline.model.segments import MAX_SEGMENT_VALUE_BYTES
from cutline.model.values import MAX_ID_BYTES, MAX_SCORE
from cutline_base.tables import format_count
from cutline_base.target import OutputTarget

#: What databases, spreadsheets and data frames write for a missing value. `NA` is a region and a name too.
_NULL_ID_PATTERN = (
    r"NULL|null|\\N|None|nan|NaN|<NA>|N/A|n/a|undefined|\(null\)|#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL)!)"
)
_ROUNDED_ID_PATTERN = r"-?\d(([.,]\d+)?[eE]\+|[.,]\d+[eE])\d+"
#: If all long ids have only zeros after their 15th digit, a spreadsheet has rounded them.
_TRUNCATED_ID_PATTERN, _MIN_TRUNCATED_IDS = r"\d{15}0+", 3
FLOAT_ID_PATTERN = r"(-?\d{1,15})[.,]0+"
_MAX_LISTED = 20


class _RowCheck(NamedTuple):
    role: str
    condition: str
    #: The error message for the cell, and the suggested remedy.
    problem: str
    advice: str = ""


def _build_id_checks(workspace: Workspace, ids: str | None) -> Iterator[_RowCheck]:
    def matches_sql(pattern: str) -> str:
        return f"regexp_full_match(player, {quote_literal(pattern)})"

    patterns = [_NULL_ID_PATTERN, _ROUNDED_ID_PATTERN, _TRUNCATED_ID_PATTERN, FLOAT_ID_PATTERN]
    if ids == "text" or not workspace.fetch_one(
        f"SELECT 1 FROM parsed WHERE {matches_sql('|'.join(patterns))} LIMIT 1"
    ):
        return
    as_written = f"{format_keyword('ids', 'text')} if the ids are really so"
    yield _RowCheck(
        "player",
        matches_sql(_NULL_ID_PATTERN),
        "stands for a missing value, and is no id",
        f"Set such rows aside with {format_keyword('skip_bad')}, or pass {as_written}",
    )
    rounded_problem = "is a long id that a spreadsheet has rounded, so different players may share it"
    rounded_advice = f"Export it again with that column as text, or pass {as_written}"
    yield _RowCheck("player", matches_sql(_ROUNDED_ID_PATTERN), rounded_problem, rounded_advice)
    long_count, truncated_count = workspace.fetch_one(
        f"SELECT count(*), count(*) FILTER ({matches_sql(_TRUNCATED_ID_PATTERN)}) FROM parsed WHERE "
        f"{matches_sql('[0-9]{16,}')}"
    )
    if long_count == truncated_count >= _MIN_TRUNCATED_IDS:
        yield _RowCheck("player", matches_sql(_TRUNCATED_ID_PATTERN), rounded_problem, rounded_advice)
    float_advice = f"Pass {format_keyword('ids', 'whole')} to read it as a whole number, or {as_written}"
    yield _RowCheck(
        "player", matches_sql(FLOAT_ID_PATTERN), "looks like an id from a column of floats", float_advice
    )


def _get_rounding_checks(workspace: Workspace, decimals: int) -> Iterator[_RowCheck]:
    """Yield checks for scores that a `sum` board would round: three rows of 0.4 total 0 with `decimals=0`.

    Digits past the default precision are floating-point noise, unless no score has any other digit.
    """
    problem = f"has more decimal places than the board's {format_keyword('decimals', decimals)}"
    advice = f"Round the scores, or import into a board with a higher {format_keyword('decimals')}"
    if decimals < DEFAULT_DECIMALS:
        tolerance = f"greatest(1e-{DEFAULT_DECIMALS}, abs(score) * 1e-15)"
        yield _RowCheck("score", f"abs(score - round(score, {decimals})) > {tolerance}", problem, advice)
    elif not workspace.fetch_one(f"SELECT 1 FROM parsed WHERE round(score, {decimals}) != 0 LIMIT 1"):
        yield _RowCheck("score", "score != 0", problem, advice)


def _build_checks(
    source: SourceFile, workspace: Workspace, cells: CellTable, limits: Limits, decimal_marks: dict[str, str]
) -> Iterator[_RowCheck]:
    yield _RowCheck("player", "coalesce(player, '') = ''", "is no id. An id is text or a whole number")
    yield _RowCheck(
        "player", f"strlen(player) > {MAX_ID_BYTES}", f"is longer than an id's {MAX_ID_BYTES} bytes"
    )
    yield from _build_id_checks(workspace, "text" if cells.is_export else source.spec.ids)
    for role in source.spec.dimensions:
        yield _RowCheck(
            role,
            f"strlen({role}) > {MAX_SEGMENT_VALUE_BYTES}",
            f"is longer than a value's {MAX_SEGMENT_VALUE_BYTES} bytes",
        )
    for role, mark in decimal_marks.items():
        problem = f"is not a finite number (with {mark!r} as the decimal mark) or a duration such as 2:09:01"
        advice = f"Say which score a word stands for with {format_keyword('values', {'WORD': 0})}. " * (
            role == "score"
        )
        advice += f"To leave these rows unranked and list them in a file, use {format_keyword('skip_bad')}"
        yield _RowCheck(role, f"{role} IS NULL OR isnan({role})", problem, advice)
        yield _RowCheck(
            role, f"isinf({role})", f"is beyond ±{MAX_SCORE} (2^53), so it cannot be kept exactly"
        )
    for name, sign, word in (
        ("min_score", "<", "below"),
        ("max_score", ">", "above"),
        ("max_gain", ">", "above"),
    ):
        if (limit := getattr(limits, name)) is not None:
            yield _RowCheck(
                "score", f"score {sign} '{limit}'::DOUBLE", f"is {word} the board's {name}, {limit}"
            )
    if limits.decimals is not None:
        yield from _get_rounding_checks(workspace, limits.decimals)
    if "time" in cells.indexes:
        advice = (
            f"Name its form with {format_keyword('time_format')}: unix, unix-ms, excel, or a pattern "
            "like %Y%m%d, "
            "%Y-%m or %Y"
        )
        yield _RowCheck(
            "time", "time_us IS NULL", "is not clearly a date, an ISO timestamp or Unix time", advice
        )
        if limits.earliest_us is not None:
            yield _RowCheck("time", f"time_us < {limits.earliest_us}", "is earlier than a board can record")
        if limits.latest_us is not None:
            yield _RowCheck("time", f"time_us > {limits.latest_us}", "is in the future")


class RejectedRows:
    """Collects the bad rows of all files, each with all its cells, in a temporary file."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "rejects.jsonl"
        self._names = dict[str, None]()
        self.count = 0
        self._path.touch()

    def add(self, rows: Iterator[dict[str, str | None]]) -> None:
        with self._path.open("a", encoding="utf-8") as lines:
            for row in rows:
                self._names |= dict.fromkeys(row)
                self.count += 1
                lines.write(json.dumps(row) + "\n")

    def write(self, target: OutputTarget) -> None:
        names = [*(name for name in self._names if name not in REJECT_COLUMNS), *REJECT_COLUMNS]
        with self._path.open(encoding="utf-8") as lines:
            write_rows(
                target, dict.fromkeys(names, "text"), ([*map(json.loads(line).get, names)] for line in lines)
            )


def handle_bad_rows(
    source: SourceFile,
    workspace: Workspace,
    cells: CellTable,
    limits: Limits,
    decimal_marks: dict[str, str],
    rejects: RejectedRows | None,
) -> None:
    """Move the bad rows from `parsed` to `rejects`. If `rejects` is None, raise an error for the first."""
    checks = list(_build_checks(source, workspace, cells, limits, decimal_marks))
    cases = " ".join(f"WHEN {check.condition} THEN {number}" for number, check in enumerate(checks))
    unsplit = "WHEN row_error IS NOT NULL THEN -1" * cells.has_row_errors
    workspace.sql.execute(
        f"CREATE OR REPLACE TABLE bad AS FROM (SELECT row, CASE {unsplit} WHEN score IS NULL THEN NULL "
        f"{cases} END "
        "AS number FROM parsed) WHERE number IS NOT NULL"
    )
    if not workspace.fetch_one("SELECT 1 FROM bad LIMIT 1"):
        return
    cell = " ".join(f'WHEN {number} THEN "{check.role}"' for number, check in enumerate(checks))
    workspace.sql.execute(
        f"CREATE OR REPLACE TABLE bad AS SELECT row, number, CASE number {cell} "
        f"{'ELSE row_error' * cells.has_row_errors} END "
        "AS cell FROM bad JOIN cells ON row = cells.rowid ORDER BY row"
    )

    def describe_problem(number: int, cell: str | None) -> str:
        empty = "an empty cell" if source.format in ("csv", "tsv", "xlsx") else "this value"
        return (
            f"{quote_text(cell) if cell and cell.strip() else empty} {checks[number].problem}"
            if number >= 0
            else str(cell)
        )

    if rejects:
        bad_rows, bad_rows_copy = tee(workspace.stream("FROM bad"))
        rejects.add(
            original
            | dict(
                zip(
                    REJECT_COLUMNS,
                    (describe_problem(number, cell), f"{source.name}, {location}"),
                    strict=True,
                )
            )
            for (_, number, cell), (location, original) in zip(
                bad_rows, cells.read_originals(row for row, *_ in bad_rows_copy), strict=True
            )
        )
        workspace.sql.execute("DELETE FROM parsed WHERE row IN (SELECT row FROM bad)")
        return
    row, number, text = workspace.fetch_one("FROM bad LIMIT 1")
    if number < 0:
        raise source.build_error(describe_problem(number, text), cells.locate_row(row))
    check = checks[number]
    sentences = [
        describe_problem(number, text),
        _summarize_bad_values(workspace, [n for n, x in enumerate(checks) if x.role == check.role]),
        check.advice,
    ]
    raise source.build_error(
        ". ".join(filter(None, sentences)), cells.locate_cell(row, check.role), check.role
    )


def _summarize_bad_values(workspace: Workspace, check_numbers: list[int]) -> str:
    """Return a sentence with the number of bad rows and the distinct bad values of one column."""
    (count,) = workspace.fetch_one("SELECT count(*) FROM bad")
    values = workspace.sql.execute(
        "SELECT coalesce(trim(cell), ''), count(*), count(*) OVER () FROM bad WHERE number IN "
        f"{check_numbers} "
        f"GROUP BY 1 ORDER BY 2 DESC, min(row) LIMIT {_MAX_LISTED}"
    ).fetchall()
    value_list = ", ".join(f"{quote_text(cell)} ({format_count(rows, 'row')})" for cell, rows, _ in values)
    more = f", and {values[0][2] - len(values):,} more" * (values[0][2] > len(values))
    return f"{count:,} rows have faults. This column's bad values are {value_list}{more}" if count > 1 else ""
