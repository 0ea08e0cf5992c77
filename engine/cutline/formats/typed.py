"""Converts the typed columns of Parquet and data frames to text, so that one set of rules checks all."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cutline.formats.columns import (
    CellTable,
    OriginalRow,
    find_columns,
    quote_text,
    select_indexes,
    to_named_cells,
)
from cutline.formats.source import SourceFile
from cutline.formats.spec import SEGMENT_ROLE, WHERE_ROLE
from cutline.formats.workspace import Workspace, quote_literal

#: A column that polars stores in Parquet as 16 bytes with no annotation, which DuckDB reads as a BLOB.
INT128 = "Int128"
_INTEGER_TYPES = {sign + name for sign in ("", "U") for name in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")}


class TypedColumn(NamedTuple):
    name: str
    sql: str
    sql_type: str
    #: For integers that are durations, the decimal digits of a second in their unit.
    duration_digits: int | None = None
    #: Whether a TIMESTAMP is an instant in UTC, and not a local time.
    is_utc: bool = False


def get_column_types(workspace: Workspace, table: str) -> list[str]:
    return [sql_type for _, sql_type, *_ in workspace.sql.execute(f"DESCRIBE FROM {table}").fetchall()]


def read_typed_columns(
    source: SourceFile, workspace: Workspace, table: str, columns: Sequence[TypedColumn]
) -> CellTable:
    names = tuple(column.name for column in columns)
    indexes, select_list = find_columns(source, names, len(names)), []
    for role, index in indexes.items():
        _check_type(source, role, columns[index])
        select_list.append(f'{_build_text_sql(role, columns[index])} AS "{role}"')
    workspace.sql.execute(f"CREATE OR REPLACE TABLE cells AS SELECT {', '.join(select_list)} FROM {table}")
    whole_rows = f"SELECT {', '.join(_build_text_sql('', column) for column in columns)} FROM {table}"

    def read_originals(requested: Iterable[int]) -> Iterator[OriginalRow]:
        rows: Iterator[Sequence[str | None]] = workspace.stream(whole_rows)
        return (
            (f"row {index + 1}", to_named_cells(names, row))
            for index, row in select_indexes(enumerate(rows), requested)
        )

    score = columns[indexes["score"]]
    return CellTable(
        indexes,
        names,
        read_originals,
        lambda path: workspace.sql.execute(
            f"COPY ({whole_rows}) TO {quote_literal(str(path))} (FORMAT csv, HEADER false)"
        ),
        durations=score.sql_type == "INTERVAL" or score.duration_digits is not None,
        integer_roles=frozenset(
            role
            for role, index in indexes.items()
            if columns[index].sql_type in _INTEGER_TYPES and columns[index].duration_digits is None
        ),
    )


def _check_type(source: SourceFile, role: str, column: TypedColumn) -> None:
    sql_type, is_value = column.sql_type, role.startswith((SEGMENT_ROLE, WHERE_ROLE))
    if sql_type == INT128:
        raise source.build_error(
            f"column {quote_text(column.name)} has the type Int128. Cast it to Int64 or String"
        )
    if (
        (sql_type == "BOOLEAN" and not is_value)
        or sql_type.endswith("]")
        or sql_type.startswith(("STRUCT", "MAP", "UNION"))
    ):
        what = "single value" if is_value else role
        raise source.build_error(
            f"column {quote_text(column.name)} holds {quote_text(sql_type)}, which is no {what}"
        )


def _build_text_sql(role: str, column: TypedColumn) -> str:
    """Return SQL for the column as text. An empty `role` means a column not imported, which must not fail."""
    sql, sql_type = column.sql, column.sql_type
    if role not in ("score", "tiebreak", "time") and sql_type in ("FLOAT", "DOUBLE"):
        # pandas turns whole-number ids into floats as soon as one is missing.
        exact = 2**53 if sql_type == "DOUBLE" else 2**24
        whole = f"{sql} = trunc({sql}) AND abs({sql}) < {exact}"
        other = "" if role == "player" else f"WHEN NOT isnan({sql}) THEN {sql}::VARCHAR"
        return f"CASE WHEN {whole} THEN {sql}::BIGINT::VARCHAR {other} END"
    if sql_type == "INTERVAL":
        return f"epoch({sql})::VARCHAR"
    if column.duration_digits and sql_type == "BIGINT":
        return f"({sql} / 1e{column.duration_digits})::VARCHAR"
    if sql_type == "TIMESTAMP WITH TIME ZONE":
        return f"make_timestamp(epoch_us({sql}))::VARCHAR || 'Z'"
    if role and column.is_utc and sql_type == "TIMESTAMP":
        return f"{sql}::VARCHAR || 'Z'"
    if role and sql_type == "TIMESTAMPTZ_NS":
        return f"make_timestamp(epoch_us({sql}::TIMESTAMPTZ))::VARCHAR || 'Z'"
    if sql_type in ("BLOB", INT128):
        # Impala and Hive store text without the annotation that marks it as text.
        return f"decode({sql})" if role else f"coalesce(try(decode({sql})), {sql}::VARCHAR)"
    return f"{sql}::VARCHAR"
