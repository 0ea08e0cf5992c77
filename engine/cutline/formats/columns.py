"""Column lookup by name or position, and `CellTable`, which every format's reader returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from string import digits

from cutline.formats.source import SourceFile
from cutline.model.keywords import format_keyword

#: The first columns of every export. They identify a file whose rows are in rank order.
EXPORT_COLUMNS = ("rank", "player", "score", "top_percent")

#: The columns that a file of bad rows ends with.
REJECT_COLUMNS = ("import_problem", "import_source")
# Typed, aligned and pasted files pad their cells. The test comes first because `trim` is slow.
_PADDING_CHARS = " \t\u00a0"
_IS_PADDED_SQL = " OR ".join(
    f"{end}({{0}}, '{blank}')" for end in ("prefix", "suffix") for blank in _PADDING_CHARS
)
TRIMMED_SQL = f"CASE WHEN {_IS_PADDED_SQL} THEN trim({{0}}, '{_PADDING_CHARS}') ELSE {{0}} END"

#: A row's location in its file, such as "line 7", and all its cells by column name.
type OriginalRow = tuple[str, dict[str, str | None]]

_MAX_SHOWN_CHARS = 60
_MAX_SHOWN_COLUMNS = 30


@dataclass(frozen=True)
class CellTable:
    """Describes the table `cells`, which has the file's rows in order and one text column for each role.

    A *role* is the purpose of a column, such as "player", "score" or "time".
    """

    #: Each role's column, counted from 0.
    indexes: dict[str, int]
    #: The file's column names, if it has any.
    names: Sequence[str]
    #: Yields the original form of the rows with the given ascending, zero-based indexes.
    read_originals: Callable[[Iterable[int]], Iterator[OriginalRow]]
    #: Writes every row with all its columns to a path, as lines of text that do not depend on the other rows.
    dump_rows: Callable[[Path], object]
    #: Whether the format itself says that `1.234` has a decimal point.
    point_is_decimal: bool = True
    #: Whether a cell may start with an apostrophe that stops a spreadsheet from evaluating it.
    formula_escaped: bool = False
    #: Whether the format itself says that the scores are durations.
    durations: bool = False
    #: The roles whose cells the format declares to be integers, so that no other notation need be checked.
    integer_roles: frozenset[str] = frozenset()
    #: Whether the table has the column `row_error`, with the reason why a row could not be split into cells.
    has_row_errors: bool = False
    #: Messages for the user about how the file was read and what was omitted.
    notes: list[str] = field(default_factory=list)

    def locate_row(self, row: int) -> str:
        return next((location for location, _ in self.read_originals([row])), f"row {row + 1}")

    @property
    def is_export(self) -> bool:
        return is_export(self.names)

    def locate_cell(self, row: int, role: str) -> str:
        return f"{self.locate_row(row)}, {self.describe_column(role)}"

    def describe_column(self, role: str) -> str:
        index = self.indexes[role]
        named = index < len(self.names) and self.names[index].strip()
        return f"column {quote_text(named)}" if named else f"column {index + 1}"


def is_export(names: Sequence[str]) -> bool:
    return tuple(names[: len(EXPORT_COLUMNS)]) == EXPORT_COLUMNS


def to_named_cells(names: Sequence[str], cells: Sequence[str | None]) -> dict[str, str | None]:
    """Return `cells` by column name. A column with a missing or duplicate name is named by its position."""
    named: dict[str, str | None] = {}
    for index, cell in enumerate(cells):
        name = names[index].strip() if index < len(names) else ""
        named[name if name and name not in named else f"column {index + 1}"] = cell
    return named


def select_indexes[T](items: Iterable[T], indexes: Iterable[int]) -> Iterator[T]:
    """Yield the items at these ascending indexes, in one pass."""
    remaining, passed = iter(items), 0
    for index in indexes:
        yield from islice(remaining, index - passed, index - passed + 1)
        passed = index + 1


def quote_text(text: str) -> str:
    """Return `text` for an error message: quoted, truncated, and with control characters escaped."""
    return repr(text[:_MAX_SHOWN_CHARS]) + ("..." if len(text) > _MAX_SHOWN_CHARS else "")


def quote_list(names: Sequence[str]) -> str:
    return ", ".join(map(quote_text, names[:_MAX_SHOWN_COLUMNS])) + (
        ", ..." if len(names) > _MAX_SHOWN_COLUMNS else ""
    )


def normalize_name(name: str) -> str:
    return name.strip().casefold()


def is_position(column: str | int) -> bool:
    return isinstance(column, int) or (column.isascii() and column.isdigit() and len(column) < 10)


def find_columns(source: SourceFile, names: Sequence[str], width: int) -> dict[str, int]:
    """Return each role's column index. A name takes precedence over a position, and exact case over any."""
    indexes: dict[str, int] = {}
    for role, column in source.spec.columns.items():
        argument, found = role.rstrip(digits), []
        if isinstance(column, str):
            found = [i for i, name in enumerate(names) if name.strip() == column.strip()]
            found = found or [
                i for i, name in enumerate(names) if normalize_name(name) == normalize_name(column)
            ]
        if not found and is_position(column) and 1 <= int(column) <= width:
            found = [int(column) - 1]
        if len(found) > 1:
            positions = " and ".join(str(index + 1) for index in found)
            problem = (
                f"columns {positions} are all named {quote_text(str(column))}. Give "
                f"{format_keyword(argument)} a position"
            )
            raise source.build_error(problem, field=argument)
        if not found:
            known = f"Its columns are {quote_list(names)}" if names else f"Its columns are 1 to {width}"
            raise source.build_error(
                f"there is no column {quote_text(str(column))} for {format_keyword(argument)}. {known}",
                field=argument,
            )
        indexes[role] = found[0]
    if indexes["player"] == indexes["score"]:
        raise source.build_error(
            f"{format_keyword('player')} and {format_keyword('score')} name the same column", field="score"
        )
    return indexes
