"""SQL that parses the column `time` into Unix microseconds, or NULL if the cell is not a time.

A time with no offset stays a local time in the board's zone, which `local_times.py` converts.
"""

import re
from contextlib import suppress

from cutline.formats.columns import CellTable, quote_text
from cutline.formats.numbers import normalize_text_sql
from cutline.formats.source import SourceFile
from cutline.formats.workspace import Workspace, quote_literal
from cutline.model.keywords import format_keyword
from cutline.model.zones import list_zone_names

#: Microseconds in each unit of Unix time.
UNIX_UNITS = {"unix": "1000000", "unix-ms": "1000", "unix-us": "1", "unix-ns": "0.001"}

# The digit count of a current timestamp in each unit. Other numbers may be years, 20240301 or Excel days.
_UNIX_DIGITS = {"unix": "9,10", "unix-ms": "13", "unix-us": "16", "unix-ns": "19"}
_YEAR = r"(18|19|20)\d\d(\.0)?"
_CLOCK_PATTERN = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_DATE_PATTERN = r"\d{4}[-/]\d\d?[-/]\d\d?"
_OFFSET_PATTERN = r"(Z| UTC|[-+]([01]\d|2[0-3])(:?[0-5]\d)?)"
_DAY_MONTH_PATTERN = r"^[\s\pZ]*(\d\d?)[-/](\d\d?)[-/]\d{4}"
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATE_FORMATS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%Y-%m-%d")
_ORDERED_FORMATS = {
    "dmy": ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y", "%d.%m.%Y"),
}


def build_time_sql(source: SourceFile, workspace: Workspace, cells: CellTable, timezone: str) -> str:
    """Return sQL for a struct of `time_us` and `time_zone`, which is NULL for an instant."""
    cell, time_format = normalize_text_sql("time"), source.spec.time_format
    _set_display_zone(workspace, timezone)

    def build_instant_sql(microseconds: str) -> str:
        return f"{{time_us: {microseconds}, time_zone: NULL::VARCHAR}}"

    def build_local_sql(timestamp: str, zone: str = quote_literal(timezone)) -> str:
        return f"{{time_us: epoch_us({timestamp}), time_zone: {zone}}}"

    if time_format in UNIX_UNITS:
        return build_instant_sql(_parse_unix_sql(cell, time_format))
    if time_format == "excel":
        days = f"try_cast(replace({cell}, ',', '.') AS DECIMAL(24, 15))"
        clock = f"TIMESTAMP '1899-12-30' + to_milliseconds(round({days} * 86400000)::BIGINT)"
        return f"CASE WHEN {days} BETWEEN 61 AND 2958465 THEN {build_local_sql(f'({clock})')} END"
    if time_format:
        _check_format(source, workspace, time_format)
        parsed = f"try_strptime({cell}, {quote_literal(time_format)})"
        directives = re.findall("%.", time_format)
        if "%Z" not in directives:
            value = (
                build_instant_sql(f"epoch_us({parsed})") if "%z" in directives else build_local_sql(parsed)
            )
            return f"CASE WHEN isfinite({parsed}) THEN {value} END"
        # DuckDB would apply its own rules to a zone such as Europe/Paris, so that is replaced with UTC.
        zone = f"regexp_extract({cell}, '{_build_zone_pattern()}')"
        local = f"try_strptime(replace({cell}, {zone}, 'UTC'), {quote_literal(time_format)})"
        return (
            f"CASE WHEN {zone} != '' THEN {build_local_sql(local, zone)} "
            f"WHEN isfinite({parsed}) THEN {build_instant_sql(f'epoch_us({parsed})')} END"
        )

    def build_unix_cases(text: str) -> str:
        return " ".join(
            rf"WHEN regexp_full_match({text}, '\d{{{digits}}}(\.\d+)?') "
            f"THEN {build_instant_sql(_parse_unix_sql(text, unit))}"
            for unit, digits in _UNIX_DIGITS.items()
        )

    def build_iso_cases(text: str) -> str:
        return f"""
            WHEN regexp_full_match({text}, '{_DATE_PATTERN}([T ]{_CLOCK_PATTERN})?')
                THEN {build_local_sql(f"try_cast({text} AS TIMESTAMP)")}
            WHEN regexp_full_match({text}, '{_DATE_PATTERN}[T ]\\d\\d:\\d\\d:\\d\\d(\\.\\d+)?Z')
                THEN {build_instant_sql(f"epoch_us(try_cast({text} AS TIMESTAMP))")}"""

    years = ""
    if _has_only_years(workspace):
        cells.notes.append(f"each year in {cells.describe_column('time')} was read as 1 January")
        january = build_local_sql(f"make_timestamp(left({cell}, 4)::BIGINT, 1, 1, 0, 0, 0)")
        years = f"WHEN regexp_full_match({cell}, '{_YEAR}') THEN {january}"
    # DuckDB requires seconds, and no space, before an offset.
    zoned = rf"regexp_replace(upper({cell}), '([T ]\d\d?:\d\d) ?([-+Z]|UTC)', '\1:00\2')"
    zoned = rf"regexp_replace(regexp_replace({zoned}, ' ?(UTC|GMT)$', 'Z'), ' ([-+]\d+:?\d*)$', '\1')"
    dates = (*_DATE_FORMATS, *_ORDERED_FORMATS[_detect_date_order(source, workspace, cells)])
    formats = ", ".join(quote_literal(date + clock) for date in dates for clock in _CLOCK_FORMATS)
    formatted_date = build_local_sql(f"try_strptime({cell}, [{formats}])")
    return rf"""CASE {years}
        WHEN regexp_full_match(time, '\d{{9,10}}') THEN {build_instant_sql("time::BIGINT * 1000000")}
        {build_iso_cases("time")} {build_unix_cases(cell)} {build_iso_cases(cell)}
        WHEN regexp_full_match({zoned}, '{_DATE_PATTERN}[T ]{_CLOCK_PATTERN}{_OFFSET_PATTERN}')
            THEN {build_instant_sql(f"epoch_us(try_cast({zoned} AS TIMESTAMPTZ))")}
        WHEN regexp_matches(time, '\b\d{{4}}\b') THEN {formatted_date} END"""


def _has_only_years(workspace: Workspace) -> bool:
    """Return whether the column has years and no other number or date. Otherwise 1930 may mean 19:30."""
    is_year = rf"regexp_full_match(time, '[\s\pZ]*{_YEAR}[\s\pZ]*')"
    other = workspace.fetch_one(
        rf"SELECT 1 FROM cells WHERE regexp_matches(time, '\d') AND NOT {is_year} LIMIT 1"
    )
    return not other and bool(workspace.fetch_one(f"SELECT 1 FROM cells WHERE {is_year} LIMIT 1"))


def _build_zone_pattern() -> str:
    """Return a pattern of zone names, longest first, so that Etc/GMT+10 does not match as Etc/GMT+1."""
    names = sorted((name for name in list_zone_names() if "/" in name), key=len, reverse=True)
    return "|".join(map(re.escape, names))


def _parse_unix_sql(text: str, unit: str) -> str:
    exact = f"try_cast({text} AS DECIMAL(29, 6))"
    return f"try_cast(floor({exact} * {UNIX_UNITS[unit]}) AS BIGINT)"


def _set_display_zone(workspace: Workspace, timezone: str) -> None:
    """Set DuckDB's time zone. Parsing ignores it, but import records hash TIMESTAMPTZ_NS as text in it."""
    import duckdb

    with suppress(duckdb.NotImplementedException):
        workspace.sql.execute(f"SET TimeZone = {quote_literal(timezone)}")


def _check_format(source: SourceFile, workspace: Workspace, pattern: str) -> None:
    import duckdb

    try:
        workspace.fetch_one(f"SELECT try_strptime('', {quote_literal(pattern)})")
        valid = "%" in pattern
    except duckdb.Error:
        valid = False
    if not valid:
        raise source.build_error(
            f"{format_keyword('time_format')} must be {', '.join(UNIX_UNITS)}, excel, "
            f"or a pattern such as %Y%m%d, not {quote_text(pattern)}",
            field="time_format",
        )


def _detect_date_order(source: SourceFile, workspace: Workspace, cells: CellTable) -> str:
    """Return "dmy" or "mdy": the order given, or else the one that a date such as 31/01/2024 shows."""
    if source.spec.date_order:
        return source.spec.date_order
    a, b = (f"try_cast(regexp_extract(time, '{_DAY_MONTH_PATTERN}', {part}) AS INT)" for part in (1, 2))
    dates = (
        f"SELECT rowid AS row_index, time, {a} AS a, {b} AS b FROM cells "
        f"WHERE regexp_matches(time, '{_DAY_MONTH_PATTERN}')"
    )
    ambiguous = workspace.fetch_one(f"SELECT row_index, time FROM ({dates}) WHERE a != b LIMIT 1")
    if not ambiguous:
        return "dmy"
    if decisive := workspace.fetch_one(f"SELECT a > 12 FROM ({dates}) WHERE (a > 12) != (b > 12) LIMIT 1"):
        return "dmy" if decisive[0] else "mdy"
    raise source.build_error(
        f"{quote_text(ambiguous[1])} may have the day or the month first. "
        f"Pass {format_keyword('date_order', 'dmy')} or {format_keyword('date_order', 'mdy')}",
        cells.locate_cell(ambiguous[0], "time"),
        "date_order",
    )
