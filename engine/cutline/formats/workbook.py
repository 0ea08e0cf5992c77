"""Reads one sheet of an .xlsx workbook, by writing it out as CSV."""

import csv
import warnings
import zipfile
import zlib
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

from cutline.errors import InvalidInput
from cutline.formats.columns import CellTable, is_position, normalize_name, quote_list, quote_text
from cutline.formats.delimited import read_delimited
from cutline.formats.formulas import UncalculatedFormulas
from cutline.formats.source import SourceFile
from cutline.formats.workspace import Workspace
from cutline.model.keywords import format_keyword

#: The limit on the uncompressed size. A workbook's text is held in memory, and parsed at a few MB/s.
MAX_WORKBOOK_BYTES = 200_000_000
#: A spreadsheet stores at most 15 significant digits.
_EXACT_NUMBER_LIMIT = 10**15


def read_workbook(source: SourceFile, workspace: Workspace) -> CellTable:
    import openpyxl

    table = source.path.with_name("sheet.csv")
    try:
        with zipfile.ZipFile(source.path) as packed:
            size, members = sum(member.file_size for member in packed.infolist()), packed.namelist()
        if "xl/workbook.xml" not in members:
            what = "a zip archive, or a workbook of another format such as .ods or .xlsb"
            raise source.build_error(f"this is {what}. Unpack it, or save it as .xlsx or CSV", field="file")
        if size > MAX_WORKBOOK_BYTES:
            problem = (
                f"the workbook unpacks to {size / 1e6:,.0f} MB, and the most is "
                f"{MAX_WORKBOOK_BYTES / 1e6:,.0f}"
            )
            raise source.build_error(f"{problem}. Save the sheet as CSV", field="file")
        # openpyxl warns about styles and extensions, which are irrelevant here.
        with (
            source.path.open("rb") as stream,
            table.open("w", encoding="utf-8", newline="") as copy,
            warnings.catch_warnings(action="ignore"),
        ):
            sheet = _select_sheet(
                source, openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            )
            # Some programs state a wrong size, and rows past it would be left out.
            sheet.reset_dimensions()
            mark, writer = source.spec.decimal or ".", csv.writer(copy, lineterminator="\n")
            formulas = UncalculatedFormulas(stream, sheet.title)
            for row in sheet.iter_rows():
                formulas.add_row(row)
                writer.writerow(
                    _format_row(tuple(cell.value for cell in row), mark, source.spec.ids == "text")
                )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, TypeError, ValueError) as error:
        if isinstance(error, InvalidInput):
            raise
        raise source.build_error(
            f"this is not a whole, readable .xlsx workbook, or it has a password ({error})", field="file"
        ) from error
    spec = replace(source.spec, delimiter=",", quote='"', escape=None)
    unit = f"sheet {quote_text(sheet.title)}, row"
    cells = read_delimited(replace(source, path=table, spec=spec, codec="utf-8", unit=unit), workspace)
    return formulas.mark_row_errors(workspace, cells)


def _select_sheet(source: SourceFile, sheets: list[Any]) -> Any:
    requested, names = source.spec.sheet, quote_list([sheet.title for sheet in sheets])
    if requested is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        found = [sheet for sheet in visible if _has_cells(sheet)] or sheets[:1]
        problem = f"it has several sheets: {names}. Choose one with {format_keyword('sheet')}"
    else:
        found = [
            sheet
            for sheet in sheets
            if isinstance(requested, str) and normalize_name(sheet.title) == normalize_name(requested)
        ]
        if not found and is_position(requested) and int(requested) > 0:
            found = sheets[int(requested) - 1 : int(requested)]
        problem = f"it has no sheet {quote_text(str(requested))}. Its sheets are {names}"
    if len(found) != 1:
        raise source.build_error(problem, field="sheet")
    return found[0]


def _has_cells(sheet: Any) -> bool:
    sheet.reset_dimensions()
    return any(cell is not None for row in sheet.iter_rows(values_only=True) for cell in row)


def _format_row(row: tuple[Any, ...], mark: str, full_digits: bool) -> list[str]:
    """Return at least one cell, so that every row of the sheet is a row of the table."""
    cells = ["" if value is None else _format_cell(value, mark, full_digits) for value in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells or [""]


def _format_cell(value: object, mark: str, full_digits: bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # A number that has lost digits is written with an exponent, so that it is rejected as an id.
        long = f"{value:.0f}" if full_digits else f"{value:.16E}"
        return (long if abs(value) >= _EXACT_NUMBER_LIMIT else repr(value).removesuffix(".0")).replace(
            ".", mark
        )
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, rest = divmod(abs(value), timedelta(minutes=1))
        sign = "-" * (value < timedelta(0))
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{rest.seconds:02}.{rest.microseconds:06}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)
