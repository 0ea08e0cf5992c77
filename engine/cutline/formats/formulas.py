"""Finds the formulas of a sheet that were never calculated, as in a workbook that a library wrote.

openpyxl saves a formula without a value. XlsxWriter saves it with the value 0, unless its caller supplies
one, and sets `fullCalcOnLoad`. A spreadsheet application clears that flag when it saves calculated values.
"""

import re
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import IO, Any

from cutline.formats.columns import CellTable
from cutline.formats.source import COPY_BUFFER_BYTES
from cutline.formats.workspace import Workspace, quote_literal

_FORMULA_END_TAG = re.compile(rb"[/:]f>")
_FULL_CALCULATION_FLAG = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


class UncalculatedFormulas:
    def __init__(self, stream: IO[bytes], sheet_title: str) -> None:
        with zipfile.ZipFile(stream) as archive:
            self._zero_is_placeholder = bool(_FULL_CALCULATION_FLAG.search(archive.read("xl/workbook.xml")))
            has_formulas = _contains_formulas(archive)
        self._formula_rows = _read_formula_rows(stream, sheet_title) if has_formulas else repeat(())
        self._row_count = 0
        #: By column index, the row indexes of formulas with no value, and with a possible placeholder.
        self._empty_rows = defaultdict[int, array[int]](lambda: array("q"))
        self._zero_rows = defaultdict[int, array[int]](lambda: array("q"))
        #: The columns in which a formula has a real value. A 0 is then a real value too.
        self._calculated_columns = set[int]()

    def add_row(self, saved_cells: Sequence[Any]) -> None:
        """Record the next row of the sheet, as openpyxl reads it with `data_only=True`."""
        for index, (formula, saved) in enumerate(zip(next(self._formula_rows), saved_cells, strict=False)):
            if formula.data_type != "f":
                continue
            # The type "str" with no value is a formula that was calculated and gave an empty string.
            if saved.value is None and saved.data_type != "str":
                self._empty_rows[index].append(self._row_count)
            elif self._zero_is_placeholder and _is_zero(saved.value):
                self._zero_rows[index].append(self._row_count)
            else:
                self._calculated_columns.add(index)
        self._row_count += 1

    def mark_row_errors(self, workspace: Workspace, cells: CellTable) -> CellTable:
        """Set `row_error` in each row of the table `cells` that has such a formula in an imported column."""
        # The table has the sheet's last rows.
        first_row = self._row_count - workspace.fetch_one("SELECT count(*) FROM cells")[0]
        for role, index in cells.indexes.items():
            rows = self._empty_rows[index]
            if index not in self._calculated_columns:
                rows = rows + self._zero_rows[index]
            if not rows:
                continue
            if not cells.has_row_errors:
                workspace.sql.execute("ALTER TABLE cells ADD COLUMN row_error VARCHAR")
                cells = replace(cells, has_row_errors=True)
            row_error = (
                f"{cells.describe_column(role)} has a formula that was never calculated. Recalculate "
                "and save the "
                "workbook in Excel or LibreOffice, or write values in place of formulas"
            )
            row_list = quote_literal(",".join(str(row - first_row) for row in rows))
            workspace.sql.execute(
                f"UPDATE cells SET row_error = {quote_literal(row_error)} "
                f"WHERE rowid IN (SELECT unnest(string_split({row_list}, ','))::BIGINT)"
            )
        return cells


def _is_zero(value: object) -> bool:
    """Return whether `value` is 0, which openpyxl reads as a time or timedelta under such a format."""
    return str(value) in ("0", "0.0", "00:00:00", "0:00:00")


def _contains_formulas(archive: zipfile.ZipFile) -> bool:
    """Return whether the XML has a formula tag. This saves most workbooks a second pass over the cells."""
    for name in archive.namelist():
        with archive.open(name) as member:
            tail = b""
            while name.endswith(".xml") and (chunk := member.read(COPY_BUFFER_BYTES)):
                if _FORMULA_END_TAG.search(tail + chunk):
                    return True
                tail = chunk[-2:]
    return False


def _read_formula_rows(stream: IO[bytes], sheet_title: str) -> Iterator[Sequence[Any]]:
    import openpyxl

    sheet: Any = openpyxl.load_workbook(stream, read_only=True)[sheet_title]
    sheet.reset_dimensions()
    yield from sheet.iter_rows()
