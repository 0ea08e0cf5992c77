"""Reads whole files into a validated table, so that a bad value stops an import before its first write."""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, Self

from cutline.errors import InvalidInput
from cutline.formats.cell_parser import ParseResult, parse_cells
from cutline.formats.columns import CellTable, quote_list
from cutline.formats.delimited import read_delimited
from cutline.formats.frames import read_frame
from cutline.formats.inputs import expand_inputs
from cutline.formats.json_lines import read_json_lines
from cutline.formats.parquet import read_parquet
from cutline.formats.row_errors import RejectedRows
from cutline.formats.source import FileInput, SourceFile, copy_input
from cutline.formats.spec import FileSpec, Limits
from cutline.formats.workbook import read_workbook
from cutline.formats.workspace import Workspace, build_disk_space_error, open_workspace
from cutline.model.keywords import format_keyword
from cutline.model.segments import MAX_DIMENSION_VALUES
from cutline_base.target import OutputTarget

_READERS = {"jsonl": read_json_lines, "parquet": read_parquet, "xlsx": read_workbook}


class StagedFile(NamedTuple):
    source: SourceFile
    cells: CellTable
    parsed: ParseResult
    #: The number that its first row has among the rows of all files.
    first_row: int
    #: Equal for the same bytes read the same way, whatever the file's name or compression.
    fingerprint: str

    @property
    def indexes(self) -> dict[str, int]:
        return _get_scoring_columns(self.source, self.cells)


@dataclass(frozen=True)
class Staged:
    """Validated files. In `space`, the view `staged` has their scored rows, in order:

    `row` (from 0, with gaps), `player`, `score`, and `time_us` and `tiebreak`, NULL unless asked for.
    Each role in `dimensions` is a further column, with NULL for no value.
    """

    space: Workspace
    spec: FileSpec
    files: Sequence[StagedFile]
    fingerprint: str
    rows: int
    rows_without_score: int
    rows_bad: int
    #: One more than the highest `row`.
    row_span: int
    #: The row ranges that the view contains, concatenated. Empty if it contains all rows.
    row_ranges: Sequence[range] = ()

    @property
    def name(self) -> str:
        return self.files[0].source.name + f" and {len(self.files) - 1:,} more" * (len(self.files) > 1)

    @cached_property
    def notes(self) -> list[str]:
        several = len(self.files) > 1
        notes = [f"{file.source.name}: " * several + note for file in self.files for note in file.cells.notes]
        return notes + list(filter(None, map(self._describe_case_variants, self.dimensions)))

    def _describe_case_variants(self, role: str) -> str | None:
        """Return a note if the column `role` has values that differ only in letter case."""
        variants: dict[str, list[str]] = {}
        for value in self.values(role):
            variants.setdefault(value.casefold(), []).append(value)
        if not (groups := [group for group in variants.values() if len(group) > 1]):
            return None
        first, second, *_ = groups[0]
        return (
            f"dimension {self.dimensions[role]!r} has values that differ only in letter case, such as "
            f"{first!r} and {second!r}; they are separate segments"
        )

    @property
    def is_export(self) -> bool:
        return all(file.cells.is_export for file in self.files)

    @property
    def timed(self) -> bool:
        return self.spec.time is not None

    @property
    def dimensions(self) -> dict[str, str]:
        return self.spec.dimensions

    def values(self, role: str) -> list[str]:
        """Return a dimension's values in order of first use, up to one more than a board accepts."""
        query = f"SELECT {role} FROM staged WHERE {role} IS NOT NULL GROUP BY {role} ORDER BY min(row)"
        return [
            value
            for (value,) in self.space.sql.execute(f"{query} LIMIT {MAX_DIMENSION_VALUES + 1}").fetchall()
        ]

    def build_error(self, row: int, role: str, problem: str) -> InvalidInput:
        for row_range in self.row_ranges:
            if row < len(row_range):
                row = row_range[row]
                break
            row -= len(row_range)
        file = self.files[bisect_right([each.first_row for each in self.files], row) - 1]
        return file.source.build_error(problem, file.cells.locate_cell(row - file.first_row, role), role)

    def select_ranges(self, row_ranges: Sequence[range], fingerprint: str) -> Self:
        """Restrict the view to the row ranges `row_ranges`, renumbered as one file, until the next call."""
        firsts = accumulate(map(len, row_ranges), initial=0)
        shifts = ", ".join(
            f"({x.start}, {x.stop}, {first - x.start})" for x, first in zip(row_ranges, firsts, strict=False)
        )
        chosen = (
            f"every.* REPLACE (row + shift AS row) FROM every JOIN (VALUES {shifts}) "
            "AS row_ranges(low, high, shift) ON row >= low AND row < high"
        )
        if len(row_ranges) == 1:
            low, high = row_ranges[0].start, row_ranges[0].stop
            chosen = f"* REPLACE (row - {low} AS row) FROM (FROM every WHERE row >= {low} AND row < {high})"
        self.space.sql.execute(f"CREATE OR REPLACE VIEW staged AS SELECT {chosen} WHERE score IS NOT NULL")
        rows, span = self.space.fetch_one("SELECT count(*), coalesce(max(row) + 1, 0) FROM staged")
        return replace(self, row_ranges=row_ranges, fingerprint=fingerprint, rows=rows, row_span=span)


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def stage(
    file: FileInput | Sequence[FileInput],
    spec: FileSpec,
    limits: Limits | None = None,
    skip_bad: OutputTarget | None = None,
) -> AbstractContextManager[Staged]:
    """Read and validate local paths, patterns, directories or binary streams.

    Raises `InvalidInput` at the first bad row, unless bad rows are written to `skip_bad`.
    """
    inputs, notes = expand_inputs(file)
    if isinstance(skip_bad, str | os.PathLike) and os.path.exists(skip_bad):
        for path in (each.file for each in inputs if isinstance(each.file, str | os.PathLike)):
            if os.path.exists(path) and os.path.samefile(path, skip_bad):
                raise InvalidInput(f"skip_bad would overwrite {path}, which is being imported", "skip_bad")

    def read_sources(workspace: Workspace) -> Iterator[tuple[SourceFile, CellTable]]:
        for number, (each, partitions) in enumerate(inputs):
            source = copy_input(each, spec, workspace.directory / f"file-{number}", partitions)
            cells = _read_cells(source, workspace)
            cells.notes.extend(notes if number == 0 else ())
            yield replace(source, sha256=source.sha256 + "".join(source.partitions)), cells

    return _stage_sources(read_sources, spec, limits or Limits(), skip_bad)


def _read_cells(source: SourceFile, workspace: Workspace) -> CellTable:
    for option, format, what in (("sheet", "xlsx", "a workbook"), ("rows_key", "jsonl", "JSON")):
        if getattr(source.spec, option) is not None and source.format != format:
            raise source.build_error(f"{format_keyword(option)} is only for {what}", field=option)
    try:
        return _READERS.get(source.format, read_delimited)(source, workspace)
    except InvalidInput:
        if source.format not in ("parquet", "xlsx"):
            source.reject_binary()
        raise


def stage_frame(
    frame: Any, spec: FileSpec, limits: Limits, skip_bad: OutputTarget | None
) -> AbstractContextManager[Staged]:
    return _stage_sources(lambda workspace: [read_frame(frame, spec, workspace)], spec, limits, skip_bad)


@contextmanager
def _stage_sources(
    read_sources: Callable[[Workspace], Iterable[tuple[SourceFile, CellTable]]],
    spec: FileSpec,
    limits: Limits,
    skip_bad: OutputTarget | None,
) -> Iterator[Staged]:
    with open_workspace() as workspace:
        rejects = None if skip_bad is None else RejectedRows(workspace.directory)
        files = list[StagedFile]()
        first_row = 0
        try:
            for source, cells in read_sources(workspace):
                parsed = parse_cells(source, workspace, cells, limits, rejects)
                files.append(
                    StagedFile(
                        source,
                        cells,
                        parsed,
                        first_row,
                        _compute_fingerprint(source, workspace, cells, parsed),
                    )
                )
                _append_parsed(workspace, cells, first_row, is_first=len(files) == 1)
                first_row += parsed.row_span
        except OSError as error:
            raise build_disk_space_error(workspace.directory, error.strerror) from error
        workspace.sql.execute("CREATE VIEW staged AS FROM every WHERE score IS NOT NULL")
        rows, unscored, span = workspace.fetch_one(
            "SELECT count(score), count(*) FILTER (score IS NULL AND player != ''), "
            "coalesce(max(row) FILTER (score IS NOT NULL) + 1, 0) FROM every"
        )
        if rejects and skip_bad is not None:
            rejects.write(skip_bad)
        bad = rejects.count if rejects else 0
        if not rows:
            _reject_empty(files, unscored, bad)
        fingerprint = (
            files[0].fingerprint if len(files) == 1 else compute_digest(*(each.fingerprint for each in files))
        )
        staged = Staged(workspace, spec, files, fingerprint, rows, unscored, bad, span)
        # Cached while the workspace is open, because a report reads them after it has closed.
        _ = staged.notes
        yield staged


def _get_scoring_columns(source: SourceFile, cells: CellTable) -> dict[str, int]:
    """Return the columns that determine a file's scores. Segment columns do not affect the fingerprint."""
    return {role: index for role, index in cells.indexes.items() if role not in source.spec.dimensions}


def _compute_fingerprint(
    source: SourceFile, workspace: Workspace, cells: CellTable, parsed: ParseResult
) -> str:
    rows, time_sum = workspace.fetch_one(
        "SELECT count(score), sum(time_us) FILTER (score IS NOT NULL) FROM parsed"
    )
    choices = filter(None, (source.spec.filters, source.spec.sheet, source.spec.rows_key))
    return compute_digest(
        source.sha256, _get_scoring_columns(source, cells), parsed.decimal_marks, rows, time_sum, *choices
    )


def _append_parsed(workspace: Workspace, cells: CellTable, first_row: int, is_first: bool) -> None:
    """Append `parsed` to the table `every`, which has the rows of all files."""
    workspace.sql.execute("DROP TABLE cells" + "; ALTER TABLE parsed DROP row_error" * cells.has_row_errors)
    if is_first:
        workspace.sql.execute("ALTER TABLE parsed RENAME TO every")
    else:
        workspace.sql.execute(
            f"INSERT INTO every BY NAME SELECT * REPLACE (row + {first_row} AS row) FROM parsed"
        )


def _reject_empty(files: Sequence[StagedFile], unscored: int, bad: int) -> None:
    """Explain why no row has a score. A file with no rows at all is not an error."""
    source, cells = files[0].source, files[0].cells
    if bad:
        raise source.build_error(
            f"no row is good. The file of {format_keyword('skip_bad')} says why", field="skip_bad"
        )
    if unscored:
        raise source.build_error(f"no row has a score in {cells.describe_column('score')}", field="score")
    if others := sorted({value for file in files for value in file.parsed.other_values}):
        raise source.build_error(
            f"no row matches {format_keyword('where')}. The rows have {quote_list(others)}", field="where"
        )
