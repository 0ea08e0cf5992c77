"""Reads aligned text whose header has a name of several words, such as `ID Number  Name  Rating`.

Two words that are one space apart are one name if a requested column says so, or if the rows below show it:
a cell lies across the space, or one of the words has no cell under it.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise

from cutline.formats.columns import is_position, normalize_name
from cutline.formats.dialect import SAMPLE_LINES, CsvDialect
from cutline.formats.fixed_width import RULE, WORD, build_splitter, get_position_mask, write_aligned_csv
from cutline.formats.source import SourceFile


def convert_multiword_header(source: SourceFile, dialect: CsvDialect | None) -> SourceFile | None:
    """Return a CSV copy with the same lines, or None if the file has no such header.

    `dialect` is the result of splitting at spaces, if that found the requested columns.
    """
    spec = source.spec
    names = [normalize_name(str(column)) for column in spec.columns.values() if not is_position(column)]
    if spec.separator not in (None, " ") or (dialect and (dialect.separator != " " or not dialect.names)):
        return None
    with source.open_text(newline=None) as stream:
        head = list(islice(source.iter_lines(stream), spec.skip + SAMPLE_LINES))
    header_index = dialect.skip_lines - 1 if dialect else _find_header(head, spec.skip, names)
    if header_index is None or not _is_space_separated(head[header_index], spec.quote):
        return None
    header = head[header_index]
    # The first lines rule out most files, which saves a pass over all of them.
    if _find_column_starts(header, names, _get_used_positions(head[header_index + 1 :])):
        used = _get_used_positions(_read_rows(source, header_index))
        if starts := _find_column_starts(header, names, used):
            starts[0] = _get_index_width(header, head[header_index + 1 :], used)
            return write_aligned_csv(source, build_splitter(starts), header_index)
    # Rows that are not lined up can still have two or more spaces between cells.
    width = len(_split_at_wide_spaces(header))
    rows = map(_split_at_wide_spaces, _read_rows(source, header_index))
    if 1 < width < len(header.split()) and all(len(cells) == width for cells in rows):
        return write_aligned_csv(source, _split_at_wide_spaces, header_index)
    return None


def _read_rows(source: SourceFile, header_index: int) -> Iterator[str]:
    with source.open_text(newline=None) as stream:
        lines = islice(source.iter_lines(stream), header_index + 1, None)
        yield from (line for line in lines if not RULE.fullmatch(line.strip()))


def _split_at_wide_spaces(line: str) -> list[str]:
    return re.split(" {2,}", line.strip())


def _get_index_width(header: str, lines: list[str], used: int) -> int:
    """Return the width of an unnamed first column of row numbers, as pandas prints it, or 0."""
    indent = len(header) - len(header.lstrip())
    first_run = re.search("1+", f"{used:b}"[::-1])
    width = first_run.end() if first_run and first_run.end() < indent else 0
    return width if all(re.fullmatch(r"[\d\s]*", line[:width]) for line in lines) else 0


def _find_widest_gutter(positions: list[int]) -> int:
    """Return a position in the last longest run. A shorter run may be a space inside every row's cell."""
    runs = [
        [position for _, position in run] for _, run in groupby(enumerate(positions), lambda x: x[1] - x[0])
    ]
    return max(reversed(runs), key=len)[-1]


def _is_space_separated(header: str, quote: str) -> bool:
    return not set(header) & {",", ";", "\t", "|", quote}


def _find_phrase(name: str, line: str) -> re.Match[str] | None:
    return re.search(rf"(?<!\S){re.escape(name)}(?!\S)", line, re.IGNORECASE)


def _find_header(head: list[str], skip: int, names: list[str]) -> int | None:
    if not any(" " in name for name in names):
        return None
    indexes = range(skip, len(head))
    return next((index for index in indexes if all(_find_phrase(name, head[index]) for name in names)), None)


def _get_used_positions(lines: Iterable[str]) -> int:
    used = 0
    for line in lines:
        for word in () if RULE.fullmatch(line.strip()) else WORD.finditer(line):
            used |= get_position_mask(word)
    return used


def _find_column_starts(header: str, names: list[str], used: int) -> list[int] | None:
    """Return the column starts. None if no name has several words, or if a cell spans two columns."""
    words = list(WORD.finditer(header))
    phrases = [match for name in names if (match := _find_phrase(name, header))]
    requested = {match.span() for match in phrases}
    # Where every name is one space from the next, a cell that lies across a space shows only misalignment.
    has_wide_separators = "  " in header.strip()
    starts = [0]
    for left, right in pairwise(words):
        gutters = [index for index in range(left.end(), right.start()) if not used >> index & 1]
        if right.start() - left.end() == 1:
            is_requested = any(match.start() <= left.end() < match.end() for match in phrases)
            has_empty_word = not (used & get_position_mask(left) and used & get_position_mask(right))
            is_separate = bool({left.span(), right.span()} & requested)
            if is_requested or (
                has_wide_separators and (not gutters or (has_empty_word and not is_separate))
            ):
                continue
        if not gutters:
            return None
        starts.append(_find_widest_gutter(gutters))
    return starts if 1 < len(starts) < len(words) else None
