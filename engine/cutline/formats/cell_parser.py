"""Parses one file's table `cells` into the table `parsed`, which has validated ids, scores and times."""

from typing import NamedTuple

from cutline.formats.columns import TRIMMED_SQL, CellTable
from cutline.formats.durations import is_unit_duration_sql
from cutline.formats.formula_escape import UNESCAPE_FORMULA_SQL
from cutline.formats.gaps import resolve_gaps, save_gap_scores
from cutline.formats.local_times import convert_local_times
from cutline.formats.numbers import (
    DOTTED_CLOCK,
    detect_decimal_mark,
    parse_number_sql,
    refuse_partial_clocks,
    reject_mixed_units,
    strip_symbol_sql,
)
from cutline.formats.row_errors import FLOAT_ID_PATTERN, RejectedRows, handle_bad_rows
from cutline.formats.source import SourceFile
from cutline.formats.spec import Limits
from cutline.formats.times import build_time_sql
from cutline.formats.totals import handle_total_rows
from cutline.formats.workspace import Workspace, quote_literal
from cutline_base.tables import DURATION_PATTERN

_NULL_COLUMN_SQL = {"time": "NULL::BIGINT AS time_us", "tiebreak": "NULL::DOUBLE AS tiebreak"}
_MAX_SHOWN_VALUES, _MAX_TRAILING_TOTALS = 31, 100


class ParseResult(NamedTuple):
    #: Each number column's decimal mark.
    decimal_marks: dict[str, str]
    durations: bool
    #: The rows that `where` left out, and some of the values that they have.
    filtered_count: int
    other_values: list[str]
    #: The number of rows up to the last that is neither empty nor a footer, and of footers after it.
    row_span: int
    footer_count: int


def parse_cells(
    source: SourceFile, workspace: Workspace, cells: CellTable, limits: Limits, rejects: RejectedRows | None
) -> ParseResult:
    """Create the table `parsed`, without the bad rows. It has `row` (from `cells`) and each role's column."""
    spec = source.spec
    if cells.formula_escaped:
        unescaped_sql = ", ".join(
            f'{UNESCAPE_FORMULA_SQL.format(_quote_role(role))} AS "{role}"' for role in cells.indexes
        )
        workspace.rewrite_table("cells", f"* REPLACE ({unescaped_sql})")
    is_filled_sql = "trim(player) != '' OR trim(score) != ''"
    last_rows = _find_last_rows(workspace, is_filled_sql, _MAX_TRAILING_TOTALS + (spec.footer or 0))
    footers = last_rows[: spec.footer or 0]
    if footers:
        _blank_rows(workspace, f"rowid >= {footers[-1]}")
    has_plus_signs = save_gap_scores(source, workspace, cells)
    filtered_count, other_values = (
        _apply_where_filter(source, workspace, cells, is_filled_sql) if spec.where else (0, [])
    )
    decimal_marks = _convert_cells(source, workspace, cells, limits)
    # The columns that contain more than plain numbers. Most files have none, which saves several scans.
    complex_roles = [
        role
        for role in decimal_marks
        if role not in cells.integer_roles
        and workspace.fetch_one(
            f"SELECT 1 FROM cells WHERE regexp_matches({role}, '[^-0-9.,]|[.]..[.]..(,|$)') LIMIT 1"
        )
    ]
    if has_plus_signs:
        resolve_gaps(source, workspace, cells, decimal_marks["score"])
    for role in complex_roles:
        reject_mixed_units(source, workspace, cells, role)
        refuse_partial_clocks(source, workspace, cells, role)
    handle_total_rows(source, workspace, cells)
    while spec.totals == "drop" and not cells.is_export and len(footers) < len(last_rows):
        if not workspace.fetch_one(f"SELECT 1 FROM totals WHERE row = {last_rows[len(footers)]}"):
            break
        footers.append(last_rows[len(footers)])
    handle_bad_rows(source, workspace, cells, limits, decimal_marks, rejects)
    span = next((row + 1 for row in last_rows[len(footers) :]), 0)
    return ParseResult(
        decimal_marks,
        cells.durations or ("score" in complex_roles and _has_durations(workspace)),
        filtered_count,
        other_values,
        span,
        len(footers),
    )


def _find_last_rows(workspace: Workspace, is_filled_sql: str, count: int) -> list[int]:
    """Return the last `count` nonempty rows, last first. Trying the table's end first avoids a full scan."""
    (rows,), found = workspace.fetch_one("SELECT count(*) FROM cells"), list[int]()
    for first in (rows - 20 * count, 0):
        if len(found) < count:
            query = (
                f"SELECT rowid FROM cells WHERE rowid >= {first} AND ({is_filled_sql}) ORDER BY rowid "
                "DESC LIMIT "
                f"{count}"
            )
            found = [row for (row,) in workspace.sql.execute(query).fetchall()]
    return found


def _quote_role(role: str) -> str:
    return f'"{role}"'


def _blank_rows(workspace: Workspace, condition: str) -> None:
    """Set the rows that match `condition` to NULL, so that every later step skips them."""
    workspace.rewrite_table("cells", f"CASE WHEN {condition} THEN NULL ELSE COLUMNS(*) END AS '\\0'")


def _apply_where_filter(
    source: SourceFile, workspace: Workspace, cells: CellTable, is_filled_sql: str
) -> tuple[int, list[str]]:
    texts = {role: f"coalesce({TRIMMED_SQL.format(role)}, '')" for role in source.spec.filters}
    is_match_sql = " AND ".join(
        # A column of floats has 2026.0 for 2026.
        rf"list_has_any([{', '.join(map(quote_literal, values))}]::VARCHAR[], [{texts[role]}, "
        rf"regexp_replace({texts[role]}, '^{FLOAT_ID_PATTERN}$', '\1')])"
        for role, values in source.spec.filters.items()
    )
    # A row that could not be split has no meaningful cells, so the filter does not apply to it.
    is_excluded_sql = f"NOT ({is_match_sql})" + " AND row_error IS NULL" * cells.has_row_errors
    rows = f"FROM cells WHERE {is_excluded_sql} AND ({is_filled_sql})"
    values_sql = " || ', ' || ".join(texts.values())
    (count,) = workspace.fetch_one(f"SELECT count(*) {rows}")
    others = workspace.sql.execute(
        f"SELECT DISTINCT * FROM (SELECT {values_sql} {rows} LIMIT 100000) ORDER BY 1 LIMIT "
        f"{_MAX_SHOWN_VALUES}"
    )
    values = [value for (value,) in others.fetchall()]
    _blank_rows(workspace, is_excluded_sql)
    return count, values


def _convert_cells(
    source: SourceFile, workspace: Workspace, cells: CellTable, limits: Limits
) -> dict[str, str]:
    spec, roles = source.spec, [role for role in ("score", "tiebreak") if role in cells.indexes]
    decimal_marks: dict[str, str] = {
        role: detect_decimal_mark(source, workspace, cells, role) for role in roles
    }
    # An export has the exact ids and values of a board, so they are not trimmed.
    text = "{0}" if cells.is_export or spec.ids == "text" else TRIMMED_SQL
    player = text.format("player")
    columns = {
        "player": rf"regexp_replace({player}, '^{FLOAT_ID_PATTERN}$', '\1')"
        if spec.ids == "whole"
        else player,
        "score": parse_number_sql(
            "score",
            decimal_marks["score"],
            spec.no_value,
            spec.values,
            is_integer="score" in cells.integer_roles,
        ),
    }
    columns |= {role: f"nullif({text.format(role)}, '')" for role in spec.dimensions}
    if "tiebreak" in decimal_marks:
        columns["tiebreak"] = parse_number_sql(
            "tiebreak", decimal_marks["tiebreak"], [""], {}, is_integer="tiebreak" in cells.integer_roles
        )
    if "time" in cells.indexes:
        columns["time"] = build_time_sql(source, workspace, cells, limits.timezone)
    select_list = [f"{sql} AS {name}" for name, sql in columns.items()] + ["row_error"] * cells.has_row_errors
    select_list += [sql for role, sql in _NULL_COLUMN_SQL.items() if role not in cells.indexes]
    query = f"SELECT rowid AS row, {', '.join(select_list)} FROM cells"
    if "time" not in cells.indexes:
        workspace.sql.execute(f"CREATE OR REPLACE TABLE parsed AS {query}")
    elif limits.timezone == "UTC" and "%Z" not in (spec.time_format or ""):
        workspace.sql.execute(
            f"CREATE OR REPLACE TABLE parsed AS SELECT * EXCLUDE (time), time.time_us FROM ({query})"
        )
    else:
        workspace.sql.execute(
            f"CREATE OR REPLACE TABLE parsed AS SELECT * EXCLUDE (time), time.* FROM ({query})"
        )
        convert_local_times(workspace)
    return decimal_marks


def _has_durations(workspace: Workspace) -> bool:
    cell = strip_symbol_sql("score")
    candidates_sql = (
        f"SELECT score FROM cells WHERE regexp_matches(score, '[^-+0-9.,]|^{DOTTED_CLOCK}$') "
        "AND regexp_matches(score, '[0-9]') LIMIT 1000"
    )
    is_clock = f"regexp_full_match({cell}, '{DURATION_PATTERN}|{DOTTED_CLOCK}')"
    return bool(
        workspace.fetch_one(
            f"SELECT 1 FROM ({candidates_sql}) WHERE {is_clock} OR {is_unit_duration_sql(cell)} LIMIT 1"
        )
    )
