"""SQL that converts durations to seconds, from clock notation or from amounts with units."""

from cutline.formats.workspace import quote_literal

# Three digits after a comma could be thousands.
_AMOUNT_PATTERN = r"(\d{1,9}(?:\.\d{1,9}|,\d\d?)?)"
_UNITS = {
    "86400": "d|days?",
    "3600": "h|hrs?|hours?",
    "60": "m|mins?|minutes?|'|\u2032",
    "1": "s|secs?|seconds?|''|\"|\u2033",
    "0.001": "ms",
}
_UNIT_DURATION_PATTERN = (
    "(?i)^([-+]?)" + "".join(f"(?:{_AMOUNT_PATTERN} ?(?:{unit}),? ?)?" for unit in _UNITS.values()) + "$"
)
#: Alone, these may be metres, millions or feet.
_AMBIGUOUS_PATTERN = "(?i)[-+]?([0-9.,]+ ?[m'])?"


def parse_clock_sql(cell: str) -> str:
    """Return SQL that converts `h:mm:ss.f` or `m:ss.f` to seconds.

    The parts are joined as text, so that 1:01.1 is the same double as 61.1.
    """
    normalized = f"replace({cell}, ',', '.')"
    parts = f"string_split(ltrim(split_part({normalized}, '.', 1), '-+'), ':')::BIGINT[]"
    whole = f"list_reduce({parts}, lambda total, part: total * 60 + part)"
    sign = f"CASE WHEN prefix({cell}, '-') THEN '-' ELSE '' END"
    return f"({sign} || {whole} || '.' || split_part({normalized}, '.', 2) || '0')::DOUBLE"


def _normalize_duration_sql(cell: str) -> str:
    """Return SQL that rewrites `1 days 02:09:01` (Python, pandas) and `PT2H9M1S` (ISO 8601) with units."""
    clock = (
        rf"regexp_replace({cell}, '^(\d+ days?),? (\d\d?):([0-5]\d):([0-5]\d(\.\d+)?)$', '\1 \2h \3m \4s')"
    )
    iso = rf"regexp_replace({clock}, '^P(\d+D)?T([0-9.]+H)?([0-9.]+M)?([0-9.]+S)?$', '\1\2\3\4')"
    return rf"CASE WHEN prefix({cell}, 'P') THEN replace({iso}, 'M', 'min') ELSE {clock} END"


def is_unit_duration_sql(cell: str) -> str:
    words = _normalize_duration_sql(cell)
    return (
        f"(regexp_matches({words}, {quote_literal(_UNIT_DURATION_PATTERN)}) AND NOT "
        f"regexp_full_match({words}, "
        f"{quote_literal(_AMBIGUOUS_PATTERN)}))"
    )


def parse_unit_duration_sql(cell: str) -> str:
    """Return SQL that converts `1h2m3s` to seconds. Adding decimals gives the nearest double."""
    names = ["sign", *(f"part{number}" for number in range(len(_UNITS)))]
    total = " + ".join(
        f"coalesce(try_cast(replace(found.{name}, ',', '.') AS DECIMAL(20, 9)), 0) * {seconds}"
        for name, seconds in zip(names[1:], _UNITS, strict=True)
    )
    found = (
        f"regexp_extract({_normalize_duration_sql(cell)}, {quote_literal(_UNIT_DURATION_PATTERN)}, {names})"
    )
    return f"list_transform([{found}], lambda found: (found.sign || ({total})::VARCHAR)::DOUBLE)[1]"
