"""Reads fixed-width text, where a cell may be blank or contain several words.

Splitting such a line at its spaces would shift its cells. It is split at the *gutters* instead: the positions
at which every line has a space.
"""

import csv
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, pairwise

from cutline.formats.dialect import CsvDialect, read_records
from cutline.formats.source import SourceFile

WORD = re.compile(r"\S+")
RULE = re.compile(r"[-=_+| ]*")

#: Splits a line into its cells.
type Splitter = Callable[[str], list[str]]


def convert_fixed_width(source: SourceFile, dialect: CsvDialect) -> tuple[SourceFile, CsvDialect] | None:
    """Return a CSV copy with the same lines, or None if the gutters do not give the table's columns."""
    starts = _find_column_starts(source, dialect)
    if len(starts) != dialect.column_count:
        return None
    split_line = build_splitter(starts)
    with source.open_text(newline=None) as stream:
        for line in islice(source.iter_lines(stream), dialect.skip_lines, None):
            is_blank = not split_line(line)[dialect.indexes["score"]] and not RULE.fullmatch(line.strip())
            if is_blank and _count_cells(source, line) == dialect.column_count:
                # The word count matches the columns but the positions do not, so the line is not aligned.
                return None
    return write_aligned_csv(source, split_line, dialect.skip_lines), replace(dialect, separator=",")


def write_aligned_csv(source: SourceFile, split_line: Splitter, first_line_index: int) -> SourceFile:
    """Write a CSV copy with the same lines.

    Horizontal rules and lines before `first_line_index` are empty.
    """
    path, quote = source.path.with_name("aligned.csv"), source.spec.quote
    with source.open_text(newline=None) as stream, path.open("w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy, lineterminator="\n")
        for index, line in enumerate(source.iter_lines(stream)):
            is_empty = index < first_line_index or RULE.fullmatch(line.strip())
            writer.writerow([] if is_empty else [_unquote(cell, quote) for cell in split_line(line)])
    spec = replace(source.spec, delimiter=",", quote='"', escape=None)
    return replace(source, path=path, spec=spec, codec="utf-8")


def build_splitter(starts: list[int]) -> Splitter:
    slices = [slice(*ends) for ends in pairwise([*starts, None])]
    return lambda line: [line[each].strip() for each in slices]


def _count_cells(source: SourceFile, line: str) -> int:
    return sum(len(cells) for *_, cells in read_records(source, [line.strip()], " ", 0))


def _unquote(cell: str, quote: str) -> str:
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == quote else cell


def _find_column_starts(source: SourceFile, dialect: CsvDialect) -> list[int]:
    """Return each column's start position. Words under no heading belong to the previous column."""
    used_mask = heading_mask = text_mask = 0
    with source.open_text(newline=None) as stream:
        lines = islice(source.iter_lines(stream), dialect.skip_lines - bool(dialect.names), None)
        for number, line in enumerate(lines):
            for word in () if RULE.fullmatch(line.strip()) else WORD.finditer(line):
                used_mask |= (mask := get_position_mask(word))
                text_mask |= mask * (not word[0].isdigit())
            heading_mask = used_mask if number == 0 and dialect.names else heading_mask
    runs = list(re.finditer("1+", f"{used_mask:b}"[::-1]))
    starts = [run.start() for run in runs if not heading_mask or heading_mask & get_position_mask(run)]
    # Numbers with no heading before the first column count the rows, as where pandas prints its index.
    has_index_column = heading_mask and runs and not (heading_mask | text_mask) & get_position_mask(runs[0])
    return [runs[0].end() if has_index_column else 0, *starts[1:]]


def get_position_mask(match: re.Match[str]) -> int:
    """Return a bit mask of the character positions that `match` covers."""
    return (1 << match.end()) - (1 << match.start())
