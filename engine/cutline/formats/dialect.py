"""Detects the first row and the separator of a delimited file.

If columns are requested by name, the header is the line that has those names, which determines both. If they
are requested by position, DuckDB's sniffer gives the separator, and an ambiguous result is an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from string import digits

from cutline.formats.columns import find_columns, is_position, normalize_name, quote_list, quote_text
from cutline.formats.source import MAX_LINE_CHARS, SourceFile, detect_format
from cutline.formats.spec import EVEN_PAR, SEPARATORS
from cutline.formats.workspace import Workspace, quote_literal, quote_path
from cutline.model.keywords import format_keyword
from cutline_base.tables import format_count

SAMPLE_LINES = 200

_SEPARATOR_NAMES = {mark: name for name, mark in SEPARATORS.items()}
_NUMBER_PATTERN = re.compile(r"[-+\u2212]?[.,]?\d[\d.,:'\s]*([eE][-+]?\d+)?")
_ID_HEADINGS = {"player", "name", "id", "user", "username", "player_id", "user_id"}

#: A row's first line, its last line, and its cells.
CsvRecord = tuple[int, int, list[str]]


@dataclass(frozen=True)
class CsvDialect:
    separator: str
    #: Lines above the first row of data.
    skip_lines: int
    names: Sequence[str]
    column_count: int
    indexes: dict[str, int]
    notes: list[str]


def read_records(
    source: SourceFile, lines: Iterable[str], separator: str, skip_lines: int, strict: bool = False
) -> Iterator[CsvRecord]:
    """Yield the rows after the first `skip_lines` lines. As in DuckDB, an empty line is not a row."""
    spec = source.spec
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    reader = csv.reader(
        islice(lines, skip_lines, None),
        delimiter=separator,
        quotechar=spec.quote or None,
        quoting=csv.QUOTE_MINIMAL if spec.quote else csv.QUOTE_NONE,
        escapechar=spec.escape or None,
        skipinitialspace=True,
        strict=strict,
    )
    end = skip_lines
    try:
        for cells in reader:
            start, end = end + 1, skip_lines + reader.line_num
            if cells:
                yield start, end, cells
    except csv.Error:
        no_quotes, backslash = format_keyword("quote", ""), format_keyword("escape", "\\")
        raise source.build_error(
            "a quoted cell is not closed where it should be. If quotes are ordinary characters in this "
            f"file, pass {no_quotes}; if a backslash escapes them, pass {backslash}",
            f"line {end + 1}",
            "quote",
        ) from None


def detect_dialect(source: SourceFile, workspace: Workspace) -> CsvDialect:
    spec = source.spec
    with source.open_text() as stream:
        head = list(islice(source.iter_lines(stream), spec.skip + SAMPLE_LINES))
    if not "".join(head[spec.skip :]).strip():
        raise source.build_error("there are no rows" + (f" below line {spec.skip}" if spec.skip else ""))
    separator = spec.separator or ("\t" if source.format == "tsv" else None)
    names = {normalize_name(str(column)) for column in spec.columns.values() if not is_position(column)}
    if names and spec.header is False:
        raise source.build_error(
            f"with {format_keyword('header', False)}, give columns by position, "
            f"such as {format_keyword('player', 1)} and {format_keyword('score', 2)}"
        )
    if names:
        return _detect_by_name(source, workspace, head, separator, names)
    return _detect_by_position(
        source, head, separator or _sniff_separator(source, workspace, head), separator_given=bool(separator)
    )


def _detect_by_name(
    source: SourceFile, workspace: Workspace, head: list[str], separator: str | None, names: set[str]
) -> CsvDialect:
    for mark in [separator] if separator else SEPARATORS.values():
        for _, end, cells in read_records(source, head, mark, source.spec.skip):
            if len(cells) > 1 and names <= set(map(normalize_name, cells)):
                while mark == " " and not cells[-1]:
                    cells.pop()
                return CsvDialect(mark, end, cells, len(cells), find_columns(source, cells, len(cells)), [])
    rows = [
        row
        for *_, row in read_records(source, head, separator or _sniff_separator(source, workspace, head), 0)
    ]
    nearest = max(rows, key=lambda row: (len(names & set(map(normalize_name, row))), sum(map(bool, row))))
    absent = {
        role: column
        for role, column in source.spec.columns.items()
        if not is_position(column) and normalize_name(str(column)) not in map(normalize_name, nearest)
    }
    requested = " or ".join(
        f"{quote_text(str(column))} for {format_keyword(role.rstrip(digits))}"
        for role, column in absent.items()
    )
    raise source.build_error(
        f"there is no column {requested or 'heading'}. The columns seem to be {quote_list(nearest)}. "
        f"Give a name or a position from 1, and {format_keyword('delimiter')} if the cells are split wrongly",
        field=next(iter(absent), None),
    )


def _sniff_separator(source: SourceFile, workspace: Workspace, head: list[str]) -> str:
    import duckdb

    sample = workspace.directory / "head.csv"
    sample.write_text("".join(line.rstrip("\r\n") + "\n" for line in head[source.spec.skip :]), "utf-8")
    try:
        separator, width = workspace.fetch_one(
            f"SELECT Delimiter, len(Columns) FROM sniff_csv({quote_path(sample)}, all_varchar = true, "
            f"header = false, comment = '', quote = {quote_literal(source.spec.quote)}, null_padding = true, "
            "strict_mode = false)"
        )
    except duckdb.InvalidInputException:
        raise source.build_error(
            f"cannot tell what separates the cells. Pass {format_keyword('delimiter')}"
        ) from None
    # The sniffer never tries a space.
    return str(separator) if width > 1 else " "


def _detect_by_position(
    source: SourceFile, head: list[str], separator: str, separator_given: bool
) -> CsvDialect:
    spec = source.spec
    rows = [row for row in read_records(source, head, separator, spec.skip) if any(map(str.strip, row[2]))]
    if not rows:
        raise source.build_error("there are no rows")
    if separator == " ":
        rows = [(start, end, list(filter(None, cells))) for start, end, cells in rows]
    widths = Counter(len(cells) for *_, cells in rows if len(cells) > 1) or Counter([1])
    width = min(size for size, count in widths.items() if count == max(widths.values()))
    if not separator_given:
        _refuse_unknown_delimiter(source, head, width)
    if spec.header:
        _, end, names = rows[0]
        return CsvDialect(separator, end, names, len(names), find_columns(source, names, len(names)), [])
    if not separator_given:
        _reject_ambiguous_separator(source, head, separator)
    indexes = find_columns(source, [], width)
    headless = CsvDialect(separator, spec.skip, [], width, indexes, [])
    scored = (row for row in rows if normalize_name(_get_cell(row[2], indexes["score"])) not in spec.no_value)
    start, end, cells = next(scored, (0, 0, []))
    if spec.header is False or not cells:
        return headless
    player, score = (_get_cell(cells, indexes[role]) for role in ("player", "score"))
    if (_NUMBER_PATTERN.fullmatch(score) or normalize_name(score) in spec.values) and normalize_name(
        player
    ) not in _ID_HEADINGS:
        return headless
    if normalize_name(score) in EVEN_PAR:
        raise source.build_error(
            f"{quote_text(score)} may be a score or a column name. Pass "
            f"{format_keyword('values', {score: 0})} or "
            f"{format_keyword('header', True)}",
            f"line {start}",
            "values",
        )
    if any(map(str.isdigit, score)):
        raise source.build_error(
            f"cannot tell whether {quote_list(cells)} is a header or a row of data. Pass "
            f"{format_keyword('header', True)} or {format_keyword('header', False)}, "
            f"and {format_keyword('skip')} for any lines above it",
            f"line {start}",
            "header",
        )
    note = f"line {start} ({quote_list([player, score])}) was read as the header"
    return CsvDialect(separator, end, cells, len(cells), indexes, [note])


def _refuse_unknown_delimiter(source: SourceFile, head: list[str], width: int) -> None:
    """Reject a file such as `1::7::9`, whose inferred separator does not give the requested columns."""
    if width >= max(map(int, source.spec.columns.values())):
        return
    line = next(line.strip() for line in head[source.spec.skip :] if line.strip())
    symbols = Counter(re.findall(r"""[^\w\s.,;"'+-]+""", line)).most_common(1)
    if width == 1 or symbols:
        example = f", such as {format_keyword('delimiter', symbols[0][0])}" if symbols else ""
        raise source.build_error(
            f"{quote_text(line)} splits into {format_count(width, 'cell')}, too few for the requested "
            "columns. Name "
            f"the separator with {format_keyword('delimiter')}{example}",
            field="delimiter",
        )


def _reject_ambiguous_separator(source: SourceFile, head: list[str], separator: str) -> None:
    """Reject a file that splits in two ways: `ada;1,5` is "ada" with 1.5, or "ada;1" with 5."""
    index = int(source.spec.score) - 1
    for other in SEPARATORS.values():
        if other == separator or separator != "," or (other == " " and detect_format(source.name) == "csv"):
            continue
        rows = [cells for *_, cells in read_records(source, head, other, source.spec.skip)]
        if 2 * sum(bool(_NUMBER_PATTERN.fullmatch(_get_cell(cells, index))) for cells in rows) >= max(
            len(rows), 1
        ):
            first, second = _SEPARATOR_NAMES[separator], _SEPARATOR_NAMES[other]
            raise source.build_error(
                f"its cells can be split at each {first} or at each {second}. "
                f"Pass {format_keyword('delimiter', first)} or {format_keyword('delimiter', second)}",
                field="delimiter",
            )


def _get_cell(cells: Sequence[str], index: int) -> str:
    return cells[index].strip() if 0 <= index < len(cells) else ""
