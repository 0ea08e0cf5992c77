"""Reads a Parquet file, with the columns of its partition directories, into the table `cells`."""

import base64
import struct
from collections.abc import Iterator
from urllib.parse import unquote

from cutline.formats.arrow_schema import ArrowType, read_arrow_types
from cutline.formats.columns import CellTable, normalize_name
from cutline.formats.source import SourceFile
from cutline.formats.typed import INT128, TypedColumn, get_column_types, read_typed_columns
from cutline.formats.workspace import Workspace, quote_literal, quote_path

_NULL_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(source: SourceFile, workspace: Workspace) -> CellTable:
    import duckdb

    table = f"read_parquet({quote_path(source.path)}, hive_partitioning = false)"
    try:
        columns = list(_read_columns(source, workspace, table))
        return read_typed_columns(source, workspace, table, columns + _get_partition_columns(source, columns))
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].replace(str(source.path), source.name)
        raise source.build_error(f"this is not a whole, readable Parquet file: {cause!r}") from error


def _read_columns(source: SourceFile, workspace: Workspace, table: str) -> Iterator[TypedColumn]:
    """Yield the columns, named from the file's schema, as DuckDB renames those that differ only in case."""
    fields, arrow_types = _read_fields(source, workspace), _read_stored_types(source, workspace)
    for index, ((name, is_utc), sql_type) in enumerate(
        zip(fields, get_column_types(workspace, table), strict=True)
    ):
        arrow_type = arrow_types.get(name, ArrowType())
        sql_type = INT128 if arrow_type.is_int128 else sql_type
        yield TypedColumn(name, f"#{index + 1}", sql_type, arrow_type.duration_digits, is_utc)


def _read_fields(source: SourceFile, workspace: Workspace) -> Iterator[tuple[str, bool]]:
    """Yield each top-level column's name, and whether it has one of the legacy timestamp types, which are
    UTC.
    """
    is_utc = "type = 'INT96' OR (logical_type IS NULL AND converted_type LIKE 'TIMESTAMP%')"
    _root, *elements = workspace.sql.execute(
        f"SELECT name, coalesce(num_children, 0), coalesce({is_utc}, false) "
        f"FROM parquet_schema({quote_path(source.path)})"
    ).fetchall()
    # The elements are the schema's tree in depth-first order.
    pending_descendants = 0
    for name, child_count, is_legacy_timestamp in elements:
        if not pending_descendants:
            yield name, is_legacy_timestamp
        pending_descendants = max(pending_descendants - 1, 0) + child_count


def _read_stored_types(source: SourceFile, workspace: Workspace) -> dict[str, ArrowType]:
    """Return the types in the stored Arrow schema, which has the unit of durations that Parquet lacks."""
    stored = workspace.fetch_one(
        f"SELECT value FROM parquet_kv_metadata({quote_path(source.path)}) WHERE key = 'ARROW:schema'"
    )
    try:
        return read_arrow_types(base64.b64decode(stored[0])) if stored else {}
    except (struct.error, ValueError) as error:
        raise source.build_error(
            f"its Arrow schema, which has its columns' units, cannot be read: {error}"
        ) from error


def _get_partition_columns(source: SourceFile, columns: list[TypedColumn]) -> list[TypedColumn]:
    """Return the partition columns. A file column overrides them, and an inner directory an outer one."""
    own_names = {normalize_name(column.name) for column in columns}
    parts = [part for part in source.partitions if part.count("=") == 1]
    values = {name: unquote(value) for name, _, value in (part.partition("=") for part in parts)}
    return [
        TypedColumn(name, "NULL" if value == _NULL_PARTITION_VALUE else quote_literal(value), "VARCHAR")
        for name, value in sorted(values.items())
        if normalize_name(name) not in own_names
    ]
