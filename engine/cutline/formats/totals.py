"""Finds the total and average rows of spreadsheets, which would otherwise be ranked as players."""

import math
import re
from collections.abc import Mapping

from cutline.formats.columns import CellTable, quote_text
from cutline.formats.source import SourceFile
from cutline.formats.workspace import Workspace
from cutline.model.keywords import format_keyword
from cutline_base.tables import format_count

_TOTAL_WORDS = (
    "(grand |sub[- ]?|sous[- ])?totals?|total (général|general|geral)|totaal|totale|(zwischen|gesamt)?summe|"
    "(gesamt|teil)?ergebnis|gesamt|итого|всего|合計|合计|总计|総計|小計|小计|합계|총계|소계"
)
_AGGREGATE_WORDS = (
    "sum|average|avg\\.?|mean|median|durchschnitt|mittelwert|moyenne|promedio|média|среднее|平均|평균|Σ"
)
#: A word alone, or a total with the name of its group: "EU Total", "Total (EU)", "Subtotal EU".
_LABEL_FORMS = (
    f"({_TOTAL_WORDS}|{_AGGREGATE_WORDS})|.+ "
    f"({_TOTAL_WORDS}|average|avg\\.?|median)|({_TOTAL_WORDS}|{_AGGREGATE_WORDS})( ?[(:]| - | for | of "
    f").+|sub-?total .+|"
    "(total|average|avg\\.?|mean|median) (scores?|points|times?|values?)"
)
_LABEL_PATTERN = f"(?i)[-*=_ ]*({_LABEL_FORMS})[-*=_: ]*"
#: These may as well be names, so they count only if their score is the sum of the rows above.
_POSSIBLE_LABEL_PATTERN = r"(?i)(totals?|sum|all|overall)\b.*"
#: With fewer, a first or last row that equals the sum of the others may be chance.
_MIN_SUMMED_ROWS = 10
#: An average may have been rounded to a whole number.
_MEAN_TOLERANCE = 0.5
_LONG_LIST_ROWS, _END_MARGIN_ROWS = 1000, 10
_MAX_ROWS_WITHOUT_ID = 1000
_MAX_SHOWN = 5


def handle_total_rows(source: SourceFile, workspace: Workspace, cells: CellTable) -> None:
    """Delete total rows from `parsed` if `spec.totals` is "drop". If it is None, reject the file."""
    spec = source.spec
    if spec.totals == "keep" or cells.is_export or (spec.totals is None and spec.footer == 0):
        return
    workspace.sql.execute(
        "CREATE OR REPLACE TABLE totals AS SELECT row, player AS label, "
        f"regexp_full_match(player, '{_LABEL_PATTERN}') AS sure FROM parsed WHERE score IS NOT NULL "
        "AND (player IS NULL OR player = '' OR regexp_full_match(player, "
        f"'(?:{_LABEL_PATTERN})|{_POSSIBLE_LABEL_PATTERN}'))"
    )
    if workspace.fetch_one("SELECT 1 FROM totals LIMIT 1"):
        _exclude_mid_list_labels(workspace)
        _confirm_totals(workspace, cells)
    sum_row = _detect_total_by_sum(workspace, cells)
    found = workspace.sql.execute(
        f"SELECT row, label, count(*) OVER () FROM totals ORDER BY row LIMIT {_MAX_SHOWN}"
    ).fetchall()
    if not found:
        return
    (row, label, count), labels = found[0], ", ".join(quote_text(label or "") for _, label, _ in found)
    labels += ", ..." * (count > len(found))
    if spec.totals == "drop":
        workspace.sql.execute("DELETE FROM parsed WHERE row IN (SELECT row FROM totals)")
        cells.notes.append(f"{format_count(count, 'row')} of totals left out: {labels}")
        return
    reason = ", since its score is the sum of the others'" * (row == sum_row)
    others = f". {count:,} rows do: {labels}" * (count > 1)
    raise source.build_error(
        f"{quote_text(label or '')} looks like a row of totals{reason}{others}. Pass "
        f"{format_keyword('totals', 'drop')} to "
        f"leave such "
        f"rows out, or {format_keyword('totals', 'keep')} if they are players",
        cells.locate_row(row),
        "totals",
    )


def _exclude_mid_list_labels(workspace: Workspace) -> None:
    """Ignore labels far from both ends of a long list sorted by score, such as a word frequency list."""
    steps = (
        "SELECT row, sign(score - lag(score) OVER (ORDER BY row)) AS step FROM parsed WHERE isfinite(score)"
    )
    count, first, last, spread = workspace.fetch_one(
        f"SELECT count(*), min(row), max(row), max(step) - min(step) FROM ({steps})"
    )
    if count > _LONG_LIST_ROWS and spread < 2:
        workspace.sql.execute(
            f"DELETE FROM totals WHERE row BETWEEN {first + _END_MARGIN_ROWS} AND "
            f"{last - _END_MARGIN_ROWS} AND NOT "
            f"contains(label, ' ')"
        )


def _confirm_totals(workspace: Workspace, cells: CellTable) -> None:
    """Keep only the rows of `totals` that equal a sum or have an unambiguous label.

    A row without an id can have its label in any column.
    """
    query = f"SELECT row FROM totals WHERE coalesce(label, '') = '' ORDER BY row LIMIT {_MAX_ROWS_WITHOUT_ID}"
    rows = [row for (row,) in workspace.sql.execute(query).fetchall()]
    for row, (_, original) in zip(rows, cells.read_originals(rows), strict=False):
        if label := _find_total_label(original):
            workspace.sql.execute("UPDATE totals SET label = ?, sure = true WHERE row = ?", [label, row])
    if workspace.fetch_one("SELECT 1 FROM totals WHERE sure IS NOT true LIMIT 1"):
        # `upto` is the sum of the plain rows so far, and `since` that of those since the last possible total.
        plain = "totals.row IS NULL AND isfinite(score) AND score != 0"
        running = (
            f"SELECT row, totals.row IS NOT NULL AS possible, score, sum(score) FILTER ({plain}) OVER "
            f"so_far AS upto, "
            f"count(*) FILTER ({plain}) OVER so_far AS seen FROM parsed LEFT JOIN totals USING (row) "
            "WINDOW so_far AS (ORDER BY row)"
        )
        groups = (
            "SELECT row, score, upto, seen, upto - lag(upto, 1, 0) OVER in_order AS since, "
            f"seen - lag(seen, 1, 0) OVER in_order AS grouped FROM ({running}) WHERE possible WINDOW "
            f"in_order AS (ORDER BY row)"
        )
        adds_up = "(grouped > 1 AND abs(score - since) < 0.005) OR (seen > 1 AND abs(score - upto) < 0.005)"
        workspace.sql.execute(
            f"DELETE FROM totals WHERE sure IS NOT true AND row NOT IN (SELECT row FROM ({groups}) WHERE "
            f"{adds_up})"
        )


def _find_total_label(cells: Mapping[str, str | None]) -> str | None:
    return next((x.strip() for x in cells.values() if x and re.fullmatch(_LABEL_PATTERN, x.strip())), None)


def _detect_total_by_sum(workspace: Workspace, cells: CellTable) -> int | None:
    """Add to `totals` a first or last row that is the sum of the others, whatever its label. Returns its row.

    An average may stand beside it.
    """
    rows = "FROM parsed WHERE isfinite(score) AND row NOT IN (SELECT row FROM totals)"
    count, total, fractions, first_rows, last_rows = workspace.fetch_one(
        f"SELECT count(*), fsum(score), bool_or(score != trunc(score)), min(row, 2), max(row, 2) {rows}"
    )
    for end_rows in (last_rows, first_rows) if count > 2 else ():
        ends = [workspace.fetch_one(f"SELECT row, score FROM parsed WHERE row = {row}") for row in end_rows]
        for (row, score), *beside in (ends[:1], ends, ends[::-1]):
            others, rest = count - 1 - len(beside), total - score - sum(mean for _, mean in beside)
            # Rows that were rounded to cents need not add up to their rounded total.
            tolerance = min(0.005 * count**0.5, abs(score) / 1e4) * fractions
            adds_up = math.isclose(rest, score, rel_tol=1e-12, abs_tol=tolerance)
            if not adds_up or any(abs(mean - score / others) > _MEAN_TOLERANCE for _, mean in beside):
                continue
            # Scores around zero often add up to one of their own.
            (as_large,) = workspace.fetch_one(
                f"SELECT count(*) {rows} AND abs(score) >= '{abs(score)!r}'::DOUBLE"
            )
            if as_large == 1 and (
                others >= _MIN_SUMMED_ROWS or _find_total_label(next(cells.read_originals([row]))[1])
            ):
                found = ", ".join(str(each) for each, _ in [(row, score), *beside])
                workspace.sql.execute(
                    f"INSERT INTO totals SELECT row, player, true FROM parsed WHERE row IN ({found})"
                )
                return int(row)
    return None
