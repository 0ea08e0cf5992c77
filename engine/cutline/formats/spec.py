"""The options for reading a file (`FileSpec`), and the limits that its rows must meet (`Limits`)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cutline.errors import InvalidInput
from cutline.model.segments import parse_dimensions
from cutline.model.values import check_score

WRITE_FORMATS = ("csv", "tsv", "jsonl", "parquet")
READ_FORMATS = (*WRITE_FORMATS, "xlsx")
TOTALS_MODES, ID_MODES = ("drop", "keep"), ("whole", "text")
DATE_ORDERS = ("dmy", "mdy")
DECIMAL_MARKS = (".", ",")
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}

#: The role prefixes of segment value columns and of `where` columns. A number follows the prefix.
SEGMENT_ROLE, WHERE_ROLE = "segments", "where"
#: In lower case: what spreadsheets, R, pandas and SQL dumps write for "no value", and what results write for
#: someone who did not finish, start or qualify, was disqualified, or withdrew.
_NULL_MARKERS = ("", "-", "na", "n/a", "#n/a", "null", "none", "\\n", "nan", "-nan", "nat", "<na>")
NON_FINISHER_CODES = ("dnf", "dns", "dnq", "dq", "dsq", "wd")
#: How golf results write a score of 0.
EVEN_PAR = ("e", "even")
NO_SCORE_MARKERS = (*_NULL_MARKERS, *NON_FINISHER_CODES)


@dataclass(frozen=True)
class FileSpec:
    """The columns to read, each by name or by position from 1, and options that resolve ambiguities.

    Every field is also a flag of `cutline import`.
    """

    player: str | int = "player"
    score: str | int = "score"
    time: str | int | None = None
    tiebreak: str | int | None = None
    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quote: str = '"'
    escape: str | None = None
    header: bool | None = None
    skip: int = 0
    footer: int | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    date_order: str | None = None
    time_format: str | None = None
    #: Columns of segment values, each named as its dimension; or by dimension, its column.
    segments: Sequence[str] | Mapping[str, str | int] = ()
    #: A workbook's sheet, by name or by position from 1.
    sheet: str | int | None = None
    #: In a JSON document, the key of the rows. Dots separate nested keys.
    rows_key: str | None = None
    #: By column, the value or the values that a row must have there.
    where: Mapping[str | int, Any] = field(default_factory=dict)
    #: The scores that words stand for, such as {"E": 0}.
    values: Mapping[str, float] = field(default_factory=dict)
    #: Whether a score with a plus sign is a gap to the winner.
    gaps: bool | None = None
    totals: str | None = None
    ids: str | None = None

    def __post_init__(self) -> None:
        choices: dict[str, tuple[str, ...]] = {
            "format": READ_FORMATS,
            "decimal": DECIMAL_MARKS,
            "date_order": DATE_ORDERS,
        }
        choices |= {"totals": TOTALS_MODES, "ids": ID_MODES}
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise InvalidInput(f"{name} must be one of {', '.join(map(repr, allowed))}", name)
        for name in ("skip", "footer"):
            if (getattr(self, name) or 0) < 0:
                raise InvalidInput(f"{name} cannot be negative", name)
        marks = {"delimiter": self.separator, "quote": self.quote, "escape": self.escape}
        for name, mark in marks.items():
            what, longest = ("a few characters", 16) if name == "delimiter" else ("one character", 1)
            others = "".join(["\r\n", *(other or "" for role, other in marks.items() if role != name)])
            if mark and (len(mark) > longest or set(mark) & set(others)):
                raise InvalidInput(f"{name} must be {what} with no other job, not {mark!r}", name)
        for name, example in (("where", "{'year': 2024}"), ("values", "{'E': 0}")):
            if not isinstance(getattr(self, name), Mapping):
                raise InvalidInput(f"{name} must be a mapping, such as {example}", name)
        words = {str(word).strip().lower(): check_score(x, "values") for word, x in self.values.items()}
        object.__setattr__(self, "values", words)
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", (self.missing,))
        if isinstance(self.segments, str | None):
            object.__setattr__(self, "segments", (self.segments,) if self.segments else ())
        parse_dimensions(self.segments)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InvalidInput(f"unknown encoding {self.encoding!r}", "encoding") from None

    @property
    def columns(self) -> dict[str, str | int]:
        """The requested columns by role."""
        roles = {"player": self.player, "score": self.score, "time": self.time, "tiebreak": self.tiebreak}
        named = (
            self.segments if isinstance(self.segments, Mapping) else {name: name for name in self.segments}
        )
        roles |= {role: named[name] for role, name in self.dimensions.items()}
        roles |= zip(self.filters, self.where, strict=True)
        return {role: column for role, column in roles.items() if column is not None}

    @property
    def dimensions(self) -> dict[str, str]:
        """The dimension of each role that is a column of segment values."""
        return {f"{SEGMENT_ROLE}{number}": name for number, name in enumerate(self.segments)}

    @property
    def filters(self) -> dict[str, list[str]]:
        """The values that `where` allows, by the role of their column."""
        lists = (each if isinstance(each, list | tuple | set) else [each] for each in self.where.values())
        return {
            f"{WHERE_ROLE}{number}": sorted(map(_to_cell_text, each)) for number, each in enumerate(lists)
        }

    @property
    def separator(self) -> str | None:
        """The characters that `delimiter` denotes."""
        return {**SEPARATORS, "\\t": "\t"}.get(self.delimiter, self.delimiter) if self.delimiter else None

    @property
    def no_value(self) -> list[str]:
        """Every cell that means "no score", in lower case."""
        return [*NO_SCORE_MARKERS, *(cell.strip().lower() for cell in self.missing)]


def _to_cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).strip()


@dataclass(frozen=True)
class Limits:
    """The values that the target board accepts. Checking them rejects a file before any of it is written."""

    timezone: str = "UTC"
    min_score: float | None = None
    max_score: float | None = None
    earliest_us: int | None = None
    latest_us: int | None = None
    max_gain: float | None = None
    #: On a `sum` board, the decimal places to which each addition is rounded.
    decimals: int | None = None
