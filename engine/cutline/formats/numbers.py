"""SQL that parses a text column into doubles: numbers in any notation, currency amounts and durations."""

from collections.abc import Mapping
from typing import Any

from cutline.formats.columns import CellTable, quote_text
from cutline.formats.durations import is_unit_duration_sql, parse_clock_sql, parse_unit_duration_sql
from cutline.formats.source import SourceFile
from cutline.formats.workspace import Workspace, quote_literal
from cutline.model.keywords import format_keyword
from cutline.model.values import MAX_SCORE
from cutline_base.tables import DURATION_PATTERN

_GROUP_SEPARATORS = {".": ",", ",": "."}
#: A currency sign, perhaps with its country as in US$ or R$, or a percent sign.
SYMBOL_PATTERN = r"[A-Z]{0,2}\p{Sc}|%"
#: A duration as `h.mm.ss`, with any fraction after a comma.
DOTTED_CLOCK = r"[-+]?\d{1,3}\.[0-5]\d\.[0-5]\d(,\d+)?"
_AMOUNT, _UNIT = r"[.,]?\d[\d.,'' ]*", rf" ?(?:{SYMBOL_PATTERN})? ?"
#: The two ways in which accounting software writes a negative amount: `(35.75)` and `35.75-`.
_NEGATIVE = rf"^(?:{_UNIT}\({_UNIT}({_AMOUNT}){_UNIT}\)|{_UNIT}({_AMOUNT}){_UNIT}-){_UNIT}$"


def normalize_text_sql(column: str) -> str:
    """Return SQL for the cell without padding, and with spaces and minus signs normalized."""
    return f"trim(translate({column}, '\u2212\u2019\u00a0\u202f\u2009\t\r\n', '-''      '))"


def strip_symbol_sql(column: str) -> str:
    """Return SQL for the normalized cell without its symbol, and with any minus sign in front."""
    signed = rf"rtrim(regexp_replace({normalize_text_sql(column)}, '{_NEGATIVE}', '-\1\2'))"
    symbols = rf"^([-+]?) ?(?:[A-Z]{{0,2}}\p{{Sc}} ?)?| ?(?:{SYMBOL_PATTERN})$"
    return rf"regexp_replace({signed}, '{symbols}', '\1', 'g')"


def _build_number_pattern(mark: str) -> str:
    """Return the pattern of numbers with the decimal `mark`. Groups have three digits, or two as in India."""
    point, other = f"[{mark}]", _GROUP_SEPARATORS[mark]
    grouped = rf"[1-9]\d{{0,2}}([{other} ']\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}"
    return rf"[-+]?((\d+({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|({grouped})({point}\d+)?)"


def detect_decimal_mark(source: SourceFile, workspace: Workspace, cells: CellTable, role: str) -> str:
    """Return the column's decimal mark: the one given, or else the one that its cells determine."""
    if source.spec.decimal:
        return source.spec.decimal
    marked = f"contains({role}, ',')" + ("" if cells.point_is_decimal else f" OR contains({role}, '.')")
    if role in cells.integer_roles or not workspace.fetch_one(f"SELECT 1 FROM cells WHERE {marked} LIMIT 1"):
        return "."
    fits = {mark: f"regexp_full_match(cell, {quote_literal(_build_number_pattern(mark))})" for mark in ".,"}
    candidates = (
        f"SELECT rowid AS row_index, {strip_symbol_sql(role)} AS cell FROM cells "
        f"WHERE contains({role}, ',') OR contains({role}, '.')"
    )

    def find_first(condition: str) -> tuple[int, str] | None:
        found = workspace.fetch_one(f"SELECT row_index, cell FROM ({candidates}) WHERE {condition} LIMIT 1")
        return (found[0], found[1]) if found else None

    # The first unambiguous cell decides. A later cell that contradicts it is a bad value.
    either = f"{fits['.']} AND {fits[',']}"
    if decisive := find_first(f"{fits['.']} != {fits[',']}"):
        if find_first(f"row_index = {decisive[0]} AND {fits['.']}"):
            return "."
        # In a format that normally uses points, a single 1,5 does not justify reading 1.234 as 1234.
        either += " AND contains(cell, '.')"
        if not cells.point_is_decimal or not find_first(either):
            return ","
    if ambiguous := find_first(either):
        row, cell = ambiguous
        raise source.build_error(
            f"{quote_text(cell)} may have a decimal mark or a thousands separator. "
            f"Name the decimal mark: {format_keyword('decimal', '.')} or {format_keyword('decimal', ',')}",
            cells.locate_cell(row, role),
            "decimal",
        )
    return "."


def parse_number_sql(
    column: str, mark: str, no_value: list[str], words: Mapping[str, float], *, is_integer: bool = False
) -> str:
    """Return SQL that parses `column`: NULL if it has no value, NaN if invalid, infinity if too large."""
    normalized, cell = normalize_text_sql(column), strip_symbol_sql(column)
    word_cases = " ".join(
        f"WHEN lower({normalized}) = {quote_literal(word)} THEN '{score!r}'::DOUBLE"
        for word, score in words.items()
    )
    # Normalization is slow, so the common forms are first tried on the raw cell.
    plain = rf"-?\d{{1,15}}([{mark}]\d+)?"
    with_point = column if mark == "." else f"replace({column}, ',', '.')"
    digits = (
        f"replace(translate({cell}, {quote_literal(_GROUP_SEPARATORS[mark] + ' ' + chr(39))}, ''), ',', '.')"
    )
    # 2^53 + 1 rounds to 2^53 as a double, so the limit itself is checked in decimal.
    bounded = (
        f"CASE WHEN abs({digits}::DOUBLE) < {MAX_SCORE} "
        f"OR abs(try_cast({digits} AS DECIMAL(38, 18))) <= {MAX_SCORE} "
        f"THEN {digits}::DOUBLE ELSE 'inf'::DOUBLE END"
    )
    # A user's own marker for "no score" may look like a number, as -1 or 9999 do.
    numeric_markers = [marker for marker in no_value if any(map(str.isdigit, marker))]
    exact_markers = ", ".join(map(quote_literal, ["", *numeric_markers]))
    special_cases = f"{word_cases} WHEN {column} IS NULL OR {column} IN ({exact_markers}) THEN NULL"
    if is_integer:
        is_in_range = f"strlen({column}) < {len(str(MAX_SCORE))} OR abs({column}::HUGEINT) <= {MAX_SCORE}"
        return f"CASE {special_cases} WHEN {is_in_range} THEN {column}::DOUBLE ELSE 'inf'::DOUBLE END"
    return f"""CASE {special_cases}
        WHEN regexp_full_match({column}, '{plain}') THEN {with_point}::DOUBLE
        WHEN regexp_full_match({column}, '{DURATION_PATTERN}') THEN {parse_clock_sql(column)}
        WHEN lower({normalized}) IN ({", ".join(map(quote_literal, no_value))}) THEN NULL
        WHEN regexp_full_match({cell}, {quote_literal(_build_number_pattern(mark))}) THEN {bounded}
        WHEN regexp_full_match({cell}, '{DURATION_PATTERN}') THEN {parse_clock_sql(cell)}
        WHEN regexp_full_match({cell}, '{DOTTED_CLOCK}') THEN {parse_clock_sql(f"replace({cell}, '.', ':')")}
        WHEN {is_unit_duration_sql(cell)} THEN {parse_unit_duration_sql(cell)}
        ELSE 'nan'::DOUBLE END"""


def reject_mixed_units(source: SourceFile, workspace: Workspace, cells: CellTable, role: str) -> None:
    """Reject a column that mixes units, such as $ and €, or 95% and 0.9. A currency sign may be omitted."""
    marked = f"regexp_matches({role}, '\\p{{Sc}}|%')"
    if not workspace.fetch_one(f"SELECT 1 FROM cells WHERE {marked} LIMIT 1"):
        return
    forms = workspace.sql.execute(
        f"SELECT regexp_extract(cells.{role}, '{SYMBOL_PATTERN}'), min(row), arg_min(cells.{role}, row) "
        f"FROM cells JOIN parsed ON row = cells.rowid WHERE parsed.{role} != 0 AND isfinite(parsed.{role}) "
        "GROUP BY ALL ORDER BY 2"
    ).fetchall()
    forms = forms if any(symbol == "%" for symbol, *_ in forms) else [form for form in forms if form[0]]
    if len(forms) > 1:
        (_, _, first), (_, row, second), *_ = forms
        raise source.build_error(
            f"{quote_text(second)} and {quote_text(first)} are in different units. Convert them to one, "
            f"or import one of them with {format_keyword('where')}",
            cells.locate_cell(row, role),
            role,
        )


def refuse_partial_clocks(source: SourceFile, workspace: Workspace, cells: CellTable, role: str) -> None:
    """Reject `59.30` in a column that has `1.02.15`, because it may be minutes and seconds."""

    def find_cell(pattern: str) -> tuple[Any, ...]:
        matches = f"contains({role}, '.') AND regexp_full_match({normalize_text_sql(role)}, '{pattern}')"
        return workspace.fetch_one(f"SELECT rowid, {role} FROM cells WHERE {matches} LIMIT 1")

    if (full := find_cell(DOTTED_CLOCK)) and (partial := find_cell(r"[-+]? ?\d+\.\d\d(,\d+)?")):
        raise source.build_error(
            f"{quote_text(partial[1])} may be a decimal number, or minutes and seconds, since the "
            "column also has "
            f"{quote_text(full[1])}. Write its durations with colons, such as 59:30 and 1:02:15",
            cells.locate_cell(partial[0], role),
            role,
        )
