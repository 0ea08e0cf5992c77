"""Finds the winners whose cell has no score, such as `-` or `Leader`, in a column of gaps.

A non-finisher can have the same cell. So below the first row, such a row is a winner only if a gap follows it
and it starts a race: the gaps restart, or the `where` and `time` columns change.
"""

from cutline.formats.columns import CellTable, quote_text
from cutline.formats.source import SourceFile
from cutline.formats.spec import NON_FINISHER_CODES
from cutline.formats.workspace import Workspace, quote_literal

#: In the table `leads`: a cell that is not a score, and does not say that the player did not finish.
IS_UNSCORED = (
    "NOT gap AND coalesce(isnan(score), true) "
    f"AND lower(trim(coalesce(cell, ''))) NOT IN {NON_FINISHER_CODES}"
)


def find_unscored_winners(
    source: SourceFile, workspace: Workspace, cells: CellTable, first_winner: tuple[int, str] | None
) -> list[int]:
    """Return the rows of those winners. `first_winner` is the first row and its cell, if it is one.

    Without it, the file's winners have scores, and a race that lacks one is an error.
    """
    first_row, marker = first_winner or (-1, "")
    markers = ", ".join(map(quote_literal, ("", "-", marker.strip())))
    neighbours = (
        "SELECT *, lead(gap OR score = 0) OVER in_order AS precedes_gap, "
        "race != lag(race, 1, 0) OVER in_order AND race = lead(race) OVER in_order "
        "AND NOT bool_or(NOT gap AND isfinite(score) AND score > 0) OVER (PARTITION BY race) "
        "AS race_changes, "
        "lead(score) OVER in_order < last_value(CASE WHEN gap THEN score END IGNORE NULLS) OVER in_order "
        "AS gaps_restart FROM leads WHERE player != '' OR gap WINDOW in_order AS (ORDER BY row)"
    )
    candidates = workspace.sql.execute(
        "SELECT row, coalesce(cell, ''), race_changes, gaps_restart, row IN (SELECT row FROM parsed WHERE "
        f"player != '') FROM ({neighbours}) WHERE {IS_UNSCORED} AND trim(coalesce(cell, '')) IN ({markers}) "
        f"AND precedes_gap AND row != {first_row} ORDER BY row"
    ).fetchall()
    winners = [first_row] * bool(first_winner)
    for row, cell, race_changes, gaps_restart, is_imported in candidates:
        if first_winner and (race_changes or gaps_restart):
            winners.append(row)
        elif is_imported and (first_winner or race_changes):
            raise source.build_error(
                f"{quote_text(cell)} may mark the winner of another race, or a player with no score. Give a "
                f"winner {'+0' if first_winner else 'their time'} and a non-finisher DNF",
                cells.locate_cell(row, "score"),
                "gaps",
            )
    return winners
