"""Aggregates a file to one row per player, as lua/write/keep_rule.lua would on an empty board."""

from cutline.formats.staged_table import Staged
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.codec_sql import build_decimal_sql


def can_merge_rows(staged: Staged, handle: BoardHandle) -> bool:
    """Return whether rows can be aggregated. A sum is rounded at each step, so no row may need rounding."""
    options = handle.options
    if options.keep != "sum":
        return True
    rounded = f"({build_decimal_sql('score', options.decimals)})::VARCHAR::DOUBLE"
    query = f"SELECT 1 FROM staged WHERE CASE WHEN score != trunc(score) THEN {rounded} != score END LIMIT 1"
    return options.max_gain is None and not staged.space.fetch_one(query)


def may_have_duplicate_players(staged: Staged) -> bool:
    """Return False only if all ids are distinct. It sorts, as DuckDB's DISTINCT runs out of memory."""
    space = staged.space
    space.sql.execute(
        "CREATE OR REPLACE TABLE id_hashes AS SELECT hash(player) AS id_hash FROM staged ORDER BY id_hash"
    )
    duplicate = space.fetch_one("SELECT 1 FROM id_hashes QUALIFY id_hash = lag(id_hash) OVER () LIMIT 1")
    space.sql.execute("DROP TABLE id_hashes")
    return bool(duplicate)


def build_last_values_relation(staged: Staged) -> str:
    """Return a relation like `staged`, in which each row has its player's final segment values.

    This avoids the intermediate segment moves. A column `ROLE_us` has the event time of each value.
    """
    if not staged.dimensions or not may_have_duplicate_players(staged):
        return "staged"
    last = ", ".join(f"last_value({role} IGNORE NULLS) OVER w AS {role}" for role in staged.dimensions)
    times = "".join(
        f", max(time_us) FILTER ({role} IS NOT NULL) OVER w AS {role}_us" for role in staged.dimensions
    )
    staged.space.sql.execute(
        f"CREATE OR REPLACE TABLE last_values AS SELECT * REPLACE ({last}){times} FROM staged WINDOW w AS "
        "(PARTITION BY player ORDER BY time_us, row ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
    )
    return "last_values"


def build_merged_relation(staged: Staged, handle: BoardHandle) -> str:
    """Return a relation like `staged`, with one row per player and `weight`, the number of their rows."""
    if not may_have_duplicate_players(staged):
        return "(SELECT *, 1 AS weight FROM staged)"
    options = handle.options
    newest = "time_us DESC, row DESC"
    order = {
        "best": f"score * {handle.sign}, tiebreak * {handle.tiebreak_sign}, time_us, row",
        "latest": newest,
        # The last row that changed the total, or else the first.
        "sum": "score = 0, CASE WHEN score != 0 THEN time_us END DESC, "
        "CASE WHEN score != 0 THEN row END DESC, time_us, row",
    }[options.keep]
    score = (
        f"sum({build_decimal_sql('score', options.decimals)}) OVER w" if options.keep == "sum" else "score"
    )
    result = "total::VARCHAR::DOUBLE" if options.keep == "sum" else "total"
    source = build_last_values_relation(staged)
    other_columns = ", ".join(
        ["time_us, tiebreak, weight", *(f"{role}, {role}_us" for role in staged.dimensions)]
    )
    staged.space.sql.execute(
        f"CREATE OR REPLACE TABLE merged AS SELECT row, player, {result} AS score, {other_columns} "
        f"FROM (SELECT *, {score} AS total, count(*) OVER w AS weight, row_number() OVER w AS row_index "
        f"FROM {source} WINDOW w AS (PARTITION BY player ORDER BY {order} "
        "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)) WHERE row_index = 1"
    )
    return "merged"
