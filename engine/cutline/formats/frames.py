"""Reads a pandas, polars or Arrow frame into the table `cells`."""

from dataclasses import replace
from typing import Any

from cutline.errors import InvalidInput
from cutline.formats.columns import CellTable
from cutline.formats.source import SourceFile
from cutline.formats.spec import FileSpec
from cutline.formats.typed import TypedColumn, get_column_types, read_typed_columns
from cutline.formats.workspace import Workspace
from cutline_base.frames import build_series, to_narwhals


def read_frame(frame: Any, spec: FileSpec, workspace: Workspace) -> tuple[SourceFile, CellTable]:
    wrapped = to_narwhals(frame)
    if wrapped.implementation.is_pandas():
        # DuckDB would ignore an index.
        wrapped = (
            to_narwhals(frame.reset_index(allow_duplicates=True)) if _needs_index(frame, spec) else wrapped
        )
        workspace.sql.execute(f"SET pandas_analyze_sample = {max(1, len(frame))}")
    # DuckDB renames a column that differs from another only in case, so it gets positional names.
    names = list(map(str, wrapped.columns))
    wrapped = _rename_by_position(wrapped)
    if _try_copy(workspace, wrapped) is not None:
        unsupported = [name for name in wrapped.columns if _try_copy(workspace, wrapped.select(name))]
        wrapped = wrapped.with_columns(*(_convert_to_text(wrapped.get_column(x)) for x in unsupported))
        if cause := _try_copy(workspace, wrapped):
            raise InvalidInput(f"the frame cannot be read: {cause}", "frame")
    (digest,) = workspace.fetch_one("SELECT sum(hash(rowid, *COLUMNS(*))::HUGEINT) FROM frame")
    source = SourceFile("the frame", workspace.directory, "frame", "", spec)
    columns = [
        TypedColumn(name, f"#{index + 1}", sql_type)
        for index, (name, sql_type) in enumerate(
            zip(names, get_column_types(workspace, "frame"), strict=True)
        )
    ]
    cells = read_typed_columns(source, workspace, "frame", columns)
    return replace(source, sha256=repr((digest, cells.names))), cells


def _needs_index(frame: Any, spec: FileSpec) -> bool:
    """Return whether a requested column is an index level. Otherwise the index would shift positions."""
    requested, levels = set(map(str, spec.columns.values())), set(map(str, frame.index.names))
    requested -= set(map(str, frame.columns))
    inexact = {name.casefold() for name in requested} - {str(name).casefold() for name in frame.columns}
    return bool(requested & levels or inexact & {name.casefold() for name in levels})


def _rename_by_position(wrapped: Any) -> Any:
    names = [f"column{index}" for index in range(len(wrapped.columns))]
    if wrapped.implementation.is_pandas():
        # `rename` cannot flatten a MultiIndex.
        return to_narwhals(wrapped.to_native().set_axis(names, axis="columns"))
    return wrapped.rename(dict(zip(wrapped.columns, names, strict=True)))


def _try_copy(workspace: Workspace, wrapped: Any) -> str | None:
    """Copy `wrapped` to the table `frame`. Returns DuckDB's error message if it cannot."""
    import duckdb

    try:
        # DuckDB reads pandas natively, so pandas users do not need pyarrow.
        workspace.sql.register(
            "given", wrapped.to_native() if wrapped.implementation.is_pandas() else wrapped
        )
        workspace.sql.execute("CREATE OR REPLACE TABLE frame AS FROM given")
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        return str(error).splitlines()[0]
    return None


def _convert_to_text(column: Any) -> Any:
    """Convert a column whose type DuckDB lacks, such as polars' Int128 or pandas' Period, to text."""
    values = zip(column.to_list(), column.is_null().to_list(), strict=True)
    texts = [None if is_null else str(value) for value, is_null in values]
    return build_series(column.name, texts, column.implementation, str)
