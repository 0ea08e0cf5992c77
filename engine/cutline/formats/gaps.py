"""Results that give the winner's time, and for everyone else a gap to it, such as +5.500."""

from cutline.formats.columns import CellTable, normalize_name, quote_text
from cutline.formats.gap_winners import IS_UNSCORED, find_unscored_winners
from cutline.formats.numbers import parse_number_sql
from cutline.formats.source import SourceFile
from cutline.formats.spec import EVEN_PAR
from cutline.formats.workspace import Workspace
from cutline.model.keywords import format_keyword

_IS_GAP_SQL = "prefix(ltrim(score), '+')"
_IS_ABSOLUTE_SQL = "NOT gap AND isfinite(score) AND score > 0"


def save_gap_scores(source: SourceFile, workspace: Workspace, cells: CellTable) -> bool:
    """Return whether any score has a plus sign, and if so copy all scores to the table `leads`.

    The copy is needed because a filter may exclude the winner.
    """
    if source.spec.gaps is False or "score" in cells.integer_roles:
        return False
    if not workspace.fetch_one(f"SELECT 1 FROM cells WHERE {_IS_GAP_SQL} LIMIT 1"):
        return False
    roles = [f'"{role}"' for role in cells.indexes if role == "time" or role in source.spec.filters]
    race = f"hash({', '.join(roles)})" if roles else "0"
    workspace.sql.execute(
        f"CREATE OR REPLACE TABLE leads AS SELECT rowid AS row, player, score, {race} AS race FROM cells"
    )
    return True


def resolve_gaps(source: SourceFile, workspace: Workspace, cells: CellTable, decimal_mark: str) -> None:
    """Add each gap to its winner's score if `spec.gaps` is set. If it is None, reject apparent gaps."""
    spec = source.spec
    number = parse_number_sql("score", decimal_mark, spec.no_value, spec.values)
    workspace.rewrite_table(
        "leads", f"row, player, race, score AS cell, coalesce({_IS_GAP_SQL}, false) AS gap, {number} AS score"
    )
    first_gap = workspace.fetch_one(
        "SELECT row, cell FROM leads JOIN parsed USING (row) WHERE gap AND isfinite(parsed.score) ORDER BY "
        "row LIMIT 1"
    )
    if not first_gap:
        return
    negative_count, winner_count, min_gap, winner_score = workspace.fetch_one(
        f"SELECT count(*) FILTER (score < 0), count(*) FILTER ({_IS_ABSOLUTE_SQL}), min(score) FILTER (gap), "
        f"max(score) FILTER ({_IS_ABSOLUTE_SQL}) FROM leads"
    )
    first_row, first_cell, is_unscored = workspace.fetch_one(
        f"SELECT row, coalesce(cell, ''), {IS_UNSCORED} FROM leads "
        "WHERE player != '' OR gap ORDER BY row LIMIT 1"
    )
    # The winner's own cell is often left blank, or says "Leader".
    blank_winner = is_unscored and not winner_count
    if spec.gaps is None and (
        negative_count or normalize_name(first_cell) in EVEN_PAR or not (winner_count or blank_winner)
    ):
        # Golf and other scores around zero have plus signs too, but then on every score above it.
        return
    if is_unscored and any(map(str.isdigit, first_cell)):
        problem = "seems to be the winner's score, and is not a number or a duration such as 2:09:01"
        raise source.build_error(
            f"{quote_text(first_cell)} {problem}. Correct that cell",
            cells.locate_cell(first_row, "score"),
            "score",
        )
    plain_number_hint = f"{format_keyword('gaps', False)} if they are plain numbers"
    if spec.gaps is None:
        problem = (
            f"looks like a gap to the winner. Pass {format_keyword('gaps', True)} to add such cells to the "
            f"winner's score"
        )
        if is_unscored and normalize_name(first_cell) not in spec.no_value:
            values_keyword = format_keyword("values", {"WORD": 0})
            plain_number_hint += f". If {quote_text(first_cell)} is a score, say which with {values_keyword}"
    elif not (winner_count or blank_winner or min_gap == 0):
        problem = "is a gap, and this file has no winner's score. Put the winner's row in it"
    else:
        unscored = find_unscored_winners(
            source, workspace, cells, (first_row, first_cell) if blank_winner else None
        )
        if len(unscored) > 1:
            cells.notes.append(f"{len(unscored):,} winners have no score of their own, and were given 0")
        elif unscored:
            cells.notes.append(
                f"the winner on {cells.locate_row(first_row)} has no score of their own, and was given 0"
            )
        if not (misplaced := _apply_gaps(workspace, winner_count > 1, winner_score or 0.0, unscored)):
            return
        first_gap = misplaced
        problem = "is a gap, and it is not clear to which winner. Sort each race's rows by their place"
    raise source.build_error(
        f"{quote_text(first_gap[1])} {problem}, or pass {plain_number_hint}",
        cells.locate_cell(first_gap[0], "score"),
        "gaps",
    )


def _apply_gaps(
    workspace: Workspace, multiple_winners: bool, winner_score: float, unscored_winners: list[int]
) -> tuple[int, str] | None:
    """Add each gap to the nearest winner above it. Return the first row out of finishing order, if any."""

    def previous_value_sql(value: str, condition: str) -> str:
        rows = "ORDER BY row ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
        return f"last_value(CASE WHEN {condition} THEN {value} END IGNORE NULLS) OVER ({rows})"

    base = (
        previous_value_sql("score", _IS_ABSOLUTE_SQL) if multiple_winners else f"'{winner_score!r}'::DOUBLE"
    )
    workspace.rewrite_table(
        "leads", f"*, row IN (SELECT unnest({unscored_winners}::BIGINT[])) AS is_unscored_winner"
    )
    resolved_sql = (
        f"CASE WHEN is_unscored_winner THEN 0 WHEN gap THEN round(score + {base}, 9) ELSE score END"
    )
    workspace.rewrite_table("leads", f"*, {resolved_sql} AS own")
    is_placed = "isfinite(own) AND (gap OR own > 0 OR is_unscored_winner)"
    workspace.rewrite_table("leads", f"*, {previous_value_sql('own', is_placed)} AS ahead")
    is_out_of_order = "gap AND isfinite(score) AND (own IS NULL OR own < ahead)"
    if (multiple_winners or len(unscored_winners) > 1) and (
        found := workspace.fetch_one(
            f"SELECT row, cell FROM leads WHERE {is_out_of_order} ORDER BY row LIMIT 1"
        )
    ):
        return found[0], found[1]
    # A plain zero, or a word such as "s.t." that stands for it, is the same time as the row above.
    final = "CASE WHEN NOT gap AND leads.score = 0 THEN coalesce(ahead, 0) ELSE own END"
    workspace.sql.execute(
        f"CREATE OR REPLACE TABLE parsed AS SELECT parsed.* REPLACE (CASE WHEN parsed.score IS NOT NULL OR "
        f"parsed.player != '' THEN {final} END AS score) FROM parsed JOIN leads USING (row) ORDER BY row"
    )
    return None
