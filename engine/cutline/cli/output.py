"""Prints results as text or JSON."""

import unicodedata
from collections.abc import Sequence
from datetime import datetime
from decimal import ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from typing import Any

import click
import msgspec

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board
from cutline.model.results import Standing, WriteResult
from cutline.model.values import Score
from cutline_base.tables import format_duration
from cutline_sketches.badges import BadgeThresholds
from cutline_sketches.percentages import (
    get_badge_percent,
    round_percent,
    round_top_percent,
    round_upper_bound,
)


def escape_controls(text: object) -> str:
    """Return `text` with its control characters escaped, so that it cannot control a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def _get_display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], left_columns: Sequence[int] = (0,)
) -> None:
    """Print a table. Columns are aligned right, except those whose index is in `left_columns`."""
    lines = [[escape_controls(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - _get_display_width(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [cell + gaps[i] if i in left_columns else gaps[i] + cell for i, cell in enumerate(line)]
        click.echo("  ".join(cells).rstrip())


def _round_directed(value: float, decimals: int, rounding: str) -> Decimal:
    # Round to 12 decimals first, so that floating-point error does not change a directed rounding.
    return round_percent(round(value, 12), decimals, rounding)


def _get_decimals(value: float) -> int:
    return 2 if value >= 1 else 6


def _format_percent(rounded: Decimal, value: float) -> str:
    return f"{rounded if value >= 1 else rounded.normalize():f}%"


def format_percent(value: float, rounding: str = ROUND_HALF_EVEN) -> str:
    return _format_percent(_round_directed(value, _get_decimals(value), rounding), value)


def format_top_percent(row: Standing, thresholds: BadgeThresholds) -> str:
    return _format_percent(
        round_top_percent(row, thresholds, _get_decimals(row.top_percent)), row.top_percent
    )


def format_percent_bounds(row: Standing) -> tuple[str, str]:
    """Return the bounds of the top percentage, rounded outwards so that they remain bounds."""
    high = round_upper_bound(row, _get_decimals(row.top_percent_high))
    return format_percent(row.top_percent_low, ROUND_FLOOR), _format_percent(high, row.top_percent_high)


def describe_missing_player(board: Board, player: str) -> str:
    return get_backend(board).view.describe_missing_player(player)


def format_score(board: Board, score: Score) -> str:
    return format_duration(score, 17) if board.options.durations else str(score)


def print_standings(board: Board, rows: Sequence[Standing], as_json: bool) -> None:
    if as_json:
        return print_json(rows)
    columns: dict[str, list[Any]] = {
        "place": [row.place for row in rows],
        "rank": [row.rank if row.exact else f"~{row.rank}" for row in rows],
        "player": [row.player for row in rows],
        "score": [format_score(board, row.score) for row in rows],
        "tiebreak": [row.tiebreak for row in rows],
        "top": [format_top_percent(row, get_backend(board).handle.ladder) for row in rows],
        "badge": [row.badge for row in rows],
        "note": ["sampled" if row.sampled else None for row in rows],
        "profile": [row.profile and msgspec.json.encode(row.profile).decode() for row in rows],
    }
    visible_columns = {
        name: ["" if cell is None else cell for cell in cells]
        for name, cells in columns.items()
        if (not rows and name in ("rank", "player", "score")) or any(cell is not None for cell in cells)
    }
    left = [i for i, name in enumerate(visible_columns) if name in ("player", "badge", "note", "profile")]
    return print_table(list(visible_columns), list(zip(*visible_columns.values(), strict=True)), left)


def format_utc_time(moment: datetime | None) -> str:
    """Format a UTC time, with seconds only if they are not zero."""
    return "" if moment is None else moment.isoformat().replace(":00+00:00", "Z").replace("+00:00", "Z")


def _describe_change(board: Board, row: WriteResult) -> str:
    if not row.changed:
        return "unchanged" + ": this repeats an earlier write" * row.replayed
    if row.previous_score is None:
        return "new player"
    return f"was: score {format_score(board, row.previous_score)}, badge: {row.previous_badge or 'none'}"


def print_standing(board: Board, row: Standing, as_json: bool) -> None:
    if as_json:
        return print_json(row)
    player_label = "" if row.player is None else f"{escape_controls(row.player)}: "
    tiebreak_text = "" if row.tiebreak is None else f", tiebreak {row.tiebreak}"
    click.echo(
        f"{player_label}score {format_score(board, row.score)}{tiebreak_text}"
        + ("" if row.period == "all" else f" in {row.period}")
    )
    if row.exact:
        click.echo(f"rank {row.rank:,} of {row.total:,} (exact)")
    else:
        click.echo(f"rank about {row.rank:,} of {row.total:,} (from {row.rank_low:,} to {row.rank_high:,})")
    thresholds, (low, high) = get_backend(board).handle.ladder, format_percent_bounds(row)
    is_exact = row.top_percent_low == row.top_percent_high and (
        thresholds.get_badge(row.top_percent) == thresholds.get_badge(get_badge_percent(row))
    )
    bounds = "exact" if is_exact else f"from {low} to {high}"
    # Rounded down, so that nobody is shown to beat 100%.
    percentile = _round_directed(row.percentile, 2, ROUND_FLOOR)
    click.echo(f"top {format_top_percent(row, thresholds)} ({bounds}), percentile {percentile}")
    if row.skipped:
        click.echo(f"not counted in the closed or expired {', '.join(row.skipped)}")
    click.echo(f"badge: {row.badge or 'none'}")
    if isinstance(row, WriteResult):
        click.echo(_describe_change(board, row))
    for dimension, segment_standing in (row.segments or {}).items():
        rank = f"{'' if segment_standing.exact else 'about '}{segment_standing.rank:,}"
        badge = segment_standing.badge or "none"
        segment_label = escape_controls(f"{dimension}={segment_standing.segment}")
        top = format_top_percent(segment_standing, thresholds)
        click.echo(
            f"in {segment_label}: rank {rank} of {segment_standing.total:,}, top {top}, badge: {badge}"
        )
    return None
