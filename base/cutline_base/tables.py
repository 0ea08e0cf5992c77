"""Results as tables: notebook display and data frames, from one list of rows. It needs no numpy."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from html import escape
from typing import Any, Protocol

from cutline_base.frames import build_frame

Row = dict[str, Any]
#: A duration as `h:mm:ss` or `m:ss`, with any fraction.
DURATION_PATTERN = r"[-+]?(\d{1,9}:[0-5]\d|\d{1,9}):[0-5]\d([.,]\d+)?"


class ScoreFormatter(Protocol):
    """Formats a score for display: `format_number` or `format_duration`."""

    def __call__(self, value: float, digits: int = 6, rounding: str = ROUND_HALF_EVEN) -> str: ...


def normalize_score(score: float) -> int | float:
    """Return `score` as an `int` if it is integral, as boards do, and otherwise as a `float`."""
    return int(score) if float(score).is_integer() else float(score)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_number(value: float, digits: int = 6, rounding: str = ROUND_HALF_EVEN) -> str:
    """Format `value` with thousands separators and `digits` significant digits, keeping two decimals."""
    exact = Decimal(repr(normalize_score(value)))
    context = Context(max(digits, exact.adjusted() + 3), rounding)
    shown = exact.normalize(context)
    return f"{shown:,f}" if shown.adjusted() > -7 else f"{shown:e}"


def format_duration(value: float, digits: int = 6, rounding: str = ROUND_HALF_EVEN) -> str:
    """Format seconds as a clock time, such as 58:30 or 2:09:01.5, rounded as in `format_number`."""
    seconds = Decimal(format_number(value, digits, rounding).replace(",", ""))
    whole, _, fraction = f"{abs(seconds):f}".partition(".")
    minutes, rest = divmod(int(whole), 60)
    front = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{'-' * (seconds < 0)}{front}:{rest:02}{'.' * bool(fraction)}{fraction}"


def format_bounds(low: float, high: float, digits: int = 6, formatter: ScoreFormatter = format_number) -> str:
    """Format bounds, rounded outwards so that they still contain the true value."""
    if low == high:
        return "exact"
    return f"{formatter(low, digits, ROUND_FLOOR)} to {formatter(high, digits, ROUND_CEILING)}"


def render_html_table(rows: Sequence[Mapping[str, str]], caption: str, *, left_column: str) -> str:
    """Render `rows` with every cell HTML-escaped. Only `left_column` is left-aligned."""

    def render_row(tag: str, cells: Mapping[str, str]) -> str:
        return "".join(
            f'<{tag} style="text-align:{"left" if name == left_column else "right"}">{escape(text)}</{tag}>'
            for name, text in cells.items()
        )

    head = render_row("th", {name: name for name in rows[0]} if rows else {})
    body = "".join(f"<tr>{render_row('td', row)}</tr>" for row in rows)
    title = f'<caption style="caption-side:top;text-align:left;white-space:pre">{escape(caption)}</caption>'
    return f"<table>{title}<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


class TabularResult:
    """Mixin that converts a result's rows to columns and data frames."""

    __slots__ = ()

    @abstractmethod
    def rows(self) -> list[Row]:
        """Return one dictionary per row, a form that every data frame library accepts."""

    def columns(self) -> list[str] | None:
        """Return the column names. A result that can have no rows overrides this."""
        return None

    def table(self) -> dict[str, list[Any]]:
        """Return the rows as one list per column."""
        rows = self.rows()
        names = self.columns() or dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def to_pandas(self) -> Any:
        """Return the rows as a `pandas.DataFrame`. It needs the `analytics` extra."""
        return build_frame(self.table(), "pandas")

    def to_polars(self) -> Any:
        """Return the rows as a `polars.DataFrame`. It needs the `polars` extra."""
        return build_frame(self.table(), "polars")

    def to_arrow(self) -> Any:
        """Return the rows as a `pyarrow.Table`. It needs the `arrow` extra."""
        return build_frame(self.table(), "pyarrow")


class ColumnarResult(TabularResult):
    """Mixin for a result that implements `table`, and derives `rows` from it."""

    __slots__ = ()

    def rows(self) -> list[Row]:
        table = self.table()
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
