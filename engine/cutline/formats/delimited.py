"""Reads CSV and other delimited text into the table `cells`.

DuckDB reads a file only in strict mode, because its lenient modes silently drop or merge rows. A file that it
rejects (ragged rows, mixed line endings, a broken quote) is read with the standard `csv` module, which either
normalizes the rows or reports the invalid line.
"""

import csv
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cutline.errors import InvalidInput
from cutline.formats.columns import (
    REJECT_COLUMNS,
    CellTable,
    OriginalRow,
    is_export,
    quote_text,
    select_indexes,
    to_named_cells,
)
from cutline.formats.dialect import CsvDialect, CsvRecord, detect_dialect, read_records
from cutline.formats.fixed_width import convert_fixed_width
from cutline.formats.fixed_width_header import convert_multiword_header
from cutline.formats.source import COPY_BUFFER_BYTES, SourceFile
from cutline.formats.workspace import Workspace, quote_literal, quote_path
from cutline.model.keywords import format_keyword

#: Replaces a multi-character separator, which neither reader supports.
_UNIT_SEPARATOR = "\x1f"


def read_delimited(source: SourceFile, workspace: Workspace) -> CellTable:
    import duckdb

    long_separator = source.spec.separator if len(source.spec.separator or "") > 1 else None
    source = _replace_separator(source, long_separator) if long_separator else source
    (source, dialect), body = _find_table(source, workspace), workspace.directory / "body.csv"
    needs_normalization = bool(source.spec.escape) or not _try_strict_load(source, workspace, dialect, body)
    if needs_normalization:
        if dialect.separator == " " and any(
            _get_row_error(source, dialect, cells) for *_, cells in _read_records(source, dialect)
        ):
            source, dialect = convert_fixed_width(source, dialect) or (source, dialect)
        _normalize_rows(source, dialect, body)
        roles = [*dialect.indexes, "row_error"]
        try:
            _load_cells(
                workspace, body, ",", '"', len(roles), {role: position for position, role in enumerate(roles)}
            )
        except duckdb.InvalidInputException as error:
            raise source.build_error(str(error).splitlines()[0]) from error
    body.unlink()
    if long_separator:
        # Restore the separator where it was part of a quoted cell.
        workspace.rewrite_table(
            "cells",
            f"replace(COLUMNS(*), chr({ord(_UNIT_SEPARATOR)}), {quote_literal(long_separator)}) AS '\\0'",
        )

    def read_originals(requested: Iterable[int]) -> Iterator[OriginalRow]:
        for index, (line, _, cells) in select_indexes(enumerate(_read_records(source, dialect)), requested):
            number = line if source.unit == "line" else dialect.skip_lines + index + 1
            yield f"{source.unit} {number}", to_named_cells(dialect.names, cells)

    return CellTable(
        dialect.indexes,
        dialect.names,
        read_originals,
        lambda path: _copy_rows(source, dialect, path, None),
        # Spreadsheets that group thousands with a point separate cells with these two.
        point_is_decimal=dialect.separator not in ";\t" or is_export(dialect.names),
        formula_escaped=is_export(dialect.names) or tuple(dialect.names[-2:]) == REJECT_COLUMNS,
        has_row_errors=needs_normalization,
        notes=dialect.notes,
    )


def _find_table(source: SourceFile, workspace: Workspace) -> tuple[SourceFile, CsvDialect]:
    try:
        dialect = detect_dialect(source, workspace)
    except InvalidInput:
        if not (converted := convert_multiword_header(source, None)):
            raise
    else:
        if not (converted := convert_multiword_header(source, dialect)):
            return source, dialect
    return converted, detect_dialect(converted, workspace)


def _replace_separator(source: SourceFile, separator: str) -> SourceFile:
    path = source.path.with_name("shortened.csv")
    with source.open_text() as stream, path.open("w", encoding="utf-8", newline="") as copy:
        copy.writelines(line.replace(separator, _UNIT_SEPARATOR) for line in source.iter_lines(stream))
    return replace(source, path=path, codec="utf-8", spec=replace(source.spec, delimiter=_UNIT_SEPARATOR))


def _read_records(source: SourceFile, dialect: CsvDialect) -> Iterator[CsvRecord]:
    with source.open_text() as stream:
        yield from read_records(
            source, source.iter_lines(stream), dialect.separator, dialect.skip_lines, True
        )


def _copy_rows(source: SourceFile, dialect: CsvDialect, path: Path, newline: str | None) -> None:
    with source.open_text(newline) as stream, path.open("w", encoding="utf-8", newline="") as copy:
        for _ in range(dialect.skip_lines):
            stream.readline()
        shutil.copyfileobj(stream, copy, COPY_BUFFER_BYTES)


def _try_strict_load(source: SourceFile, workspace: Workspace, dialect: CsvDialect, body: Path) -> bool:
    import duckdb

    _copy_rows(source, dialect, body, "")
    try:
        _load_cells(
            workspace, body, dialect.separator, source.spec.quote, dialect.column_count, dialect.indexes
        )
    except duckdb.InvalidInputException, duckdb.NotImplementedException:
        return False
    if dialect.separator == " " and workspace.fetch_one(
        "SELECT 1 FROM cells WHERE player IS NULL OR score IS NULL LIMIT 1"
    ):
        # Consecutive spaces are one separator, but DuckDB reads an empty cell between them.
        return False
    # DuckDB keeps the quotes of a cell that is indented by more than one space; `csv` does not.
    indented = " OR ".join(
        f"prefix({role}, '  ') AND prefix(ltrim({role}), {quote_literal(source.spec.quote)})"
        for role in ("player", *source.spec.dimensions)
    )
    return not (source.spec.quote and workspace.fetch_one(f"SELECT 1 FROM cells WHERE {indented} LIMIT 1"))


def _load_cells(
    workspace: Workspace, body: Path, separator: str, quote: str, width: int, indexes: dict[str, int]
) -> None:
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    select_list = ", ".join(f'c{index} AS "{role}"' for role, index in indexes.items())
    workspace.sql.execute(
        f"CREATE OR REPLACE TABLE cells AS SELECT {select_list} FROM read_csv({quote_path(body)}, "
        f"auto_detect = false, header = false, strict_mode = true, comment = '', columns = {{{columns}}}, "
        f"delim = {quote_literal(separator)}, quote = {quote_literal(quote)}, escape = "
        f"{quote_literal(quote)}, "
        "hive_partitioning = false, buffer_size = 8000000)"
    )


def _has_unheaded_cell(dialect: CsvDialect, cells: list[str]) -> bool:
    between = list(zip(dialect.names, cells, strict=False))[1 : max(dialect.indexes.values()) + 1]
    return any(cell.strip() and not name.strip() for name, cell in between)


def _get_row_error(source: SourceFile, dialect: CsvDialect, cells: list[str]) -> str:
    """Return why `cells` cannot be matched with the columns, or "" if they can."""
    width = dialect.column_count
    if dialect.separator == " ":
        if 1 < (words := sum(map(bool, cells))) != width and (words < width or any(cells[width:])):
            return (
                f"it has {words} cells where the table has {width}, and the columns are not lined up, so a "
                f"blank "
                f"cell or a space in one shifts the rest. Save it as CSV, or set such rows aside with "
                f"{format_keyword('skip_bad')}"
            )
    elif dialect.separator == "\t" and len(cells) < width and _has_unheaded_cell(dialect, cells):
        return (
            "its columns are lined up with runs of tabs, which shift its cells. Save it with one tab "
            "between cells"
        )
    elif extra := next((cell for cell in cells[width:] if cell.strip()), None):
        return (
            f"{quote_text(extra)} lies beyond the table's {width} columns. Put quotes around a "
            f"cell that contains the separator, or pass the right {format_keyword('delimiter')}"
        )
    return ""


def _normalize_rows(source: SourceFile, dialect: CsvDialect, body: Path) -> None:
    """Write the requested columns of every row as plain CSV, followed by the row's error, if any."""
    width, indexes = dialect.column_count, list(dialect.indexes.values())
    with body.open("w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy)
        # DuckDB takes the first line break it sees, even a quoted one, for the file's line end.
        copy.write("\r\n")
        for *_, cells in _read_records(source, dialect):
            row_error = ""
            if len(cells) != width or not cells[-1]:
                row_error = _get_row_error(source, dialect, cells)
                cells += [""] * (width - len(cells))
            writer.writerow([*(cells[index] for index in indexes), row_error])
