"""Writes any rows as CSV, TSV, JSON Lines or Parquet, a chunk at a time."""

import csv
import gzip
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from types import SimpleNamespace
from typing import IO, Any, cast

import msgspec

from cutline.errors import InvalidInput
from cutline.formats.formula_escape import escape_formula
from cutline.formats.source import COPY_BUFFER_BYTES, detect_format
from cutline.formats.spec import WRITE_FORMATS
from cutline.formats.workspace import Workspace, open_workspace, quote_identifier, quote_literal, quote_path
from cutline_base.target import OutputTarget, open_output

#: Column names, in order, each with one of the kinds in `_PARQUET_TYPES`.
ColumnKinds = Mapping[str, str]
RowIterable = Iterable[Sequence[Any]]

_PARQUET_TYPES = {
    "text": "VARCHAR",
    "int": "BIGINT",
    "float": "DOUBLE",
    "bool": "BOOLEAN",
    "time": "TIMESTAMPTZ",
}
_CHUNK_ROWS = 10_000
#: A higher level, or a dictionary for columns of mostly distinct values, takes longer and saves no space.
_PARQUET_OPTIONS = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, DICTIONARY_SIZE_LIMIT 4096"


def _get_target_name(target: OutputTarget) -> str:
    return os.fspath(target) if isinstance(target, str | os.PathLike) else ""


def resolve_format(target: OutputTarget, format: str | None) -> str:
    """Return `format`, or else the one that the path's suffix names, or else CSV."""
    format = format or detect_format(_get_target_name(target)) or "csv"
    if format not in WRITE_FORMATS:
        raise InvalidInput(f"format must be one of {', '.join(WRITE_FORMATS)}, not {format!r}", "format")
    return format


@contextmanager
def _open_target(target: OutputTarget) -> Iterator[IO[bytes]]:
    with open_output(target) as stream:
        if _get_target_name(target).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressed:
                yield cast("IO[bytes]", compressed)
        else:
            yield stream


def write_rows(
    target: OutputTarget,
    columns: ColumnKinds,
    rows: RowIterable,
    format: str | None = None,
    *,
    header: bool = True,
) -> int:
    """Write `rows` to a path or a binary stream, and return how many there were.

    A column's kind is `text`, `int`, `float`, `bool` or `time` (an aware `datetime`); any cell may be
    None. The format defaults to the path's suffix, then to CSV. A path ending in `.gz` is compressed.
    Without `header`, delimited rows can follow others.
    """
    format = resolve_format(target, format)
    if unknown := set(columns.values()) - set(_PARQUET_TYPES):
        raise InvalidInput(f"unknown column kind {min(unknown)!r}", "columns")
    count = 0

    def iter_chunks() -> Iterator[list[Sequence[Any]]]:
        nonlocal count
        remaining = iter(rows)
        while chunk := list(islice(remaining, _CHUNK_ROWS)):
            count += len(chunk)
            yield chunk

    with _open_target(target) as stream:
        if format == "parquet":
            _write_parquet(stream, columns, iter_chunks())
        elif format == "jsonl":
            _write_json_lines(stream, list(columns), iter_chunks())
        else:
            _write_delimited(stream, columns, iter_chunks(), "\t" if format == "tsv" else ",", header)
    return count


def write_parquet(target: OutputTarget, columns: ColumnKinds, rows: RowIterable) -> int:
    """Call `write_rows` with the Parquet format, regardless of the target's name."""
    return write_rows(target, columns, rows, "parquet")


def _format_iso_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _write_delimited(
    stream: IO[bytes], columns: ColumnKinds, chunks: Iterable[RowIterable], separator: str, header: bool
) -> None:
    formatters: dict[str, Callable[[Any], str]] = {"text": escape_formula, "time": _format_iso_time}
    column_formatters = [
        (index, formatters[kind]) for index, kind in enumerate(columns.values()) if kind in formatters
    ]
    lines: list[str] = []
    # The writer quotes only the line breaks in its terminator, so it uses "\r\n", replaced on output.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=separator)

    def flush_lines() -> None:
        stream.write("".join([line[:-2] + "\n" for line in lines]).encode())
        lines.clear()

    if header:
        writer.writerow(map(escape_formula, columns))
    for chunk in chunks:
        for row in chunk:
            cells = list(row)
            for index, format_cell in column_formatters:
                if cells[index] is not None:
                    cells[index] = format_cell(cells[index])
            writer.writerow(cells)
        flush_lines()
    flush_lines()


def _write_json_lines(stream: IO[bytes], keys: Sequence[str], chunks: Iterable[RowIterable]) -> None:
    encoder = msgspec.json.Encoder()
    for chunk in chunks:
        stream.write(encoder.encode_lines([dict(zip(keys, row, strict=True)) for row in chunk]))


def _write_parquet(stream: IO[bytes], columns: ColumnKinds, chunks: Iterable[RowIterable]) -> None:
    """Write Parquet through a temporary file, as DuckDB cannot read a Python iterator without Arrow."""
    keys = [f"c{index}" for index in range(len(columns))]
    types = ", ".join(
        f"{key}: '{_PARQUET_TYPES[kind]}'" for key, kind in zip(keys, columns.values(), strict=True)
    )
    select_list = ", ".join(
        f"{key} AS {quote_identifier(name)}" for key, name in zip(keys, columns, strict=True)
    )
    with open_workspace() as workspace:
        temp_path = workspace.directory / "rows.jsonl"
        with temp_path.open("wb") as lines:
            _write_json_lines(lines, keys, chunks)
        # With one thread, keeping the order needs no buffering.
        workspace.sql.execute("SET threads = 1")
        query = (
            f"SELECT {select_list} FROM read_json({quote_path(temp_path)}, "
            f"format = 'newline_delimited', columns = {{{types}}}, hive_partitioning = false)"
        )
        _copy_as_parquet(workspace, query, stream)


def write_parquet_blocks(
    target: OutputTarget, columns: ColumnKinds, blocks: Iterable[Mapping[str, Any]]
) -> int:
    """Write blocks of numpy arrays, by column name, as Parquet. Return the number of rows.

    Text is in object arrays and times are `datetime64` in UTC. None and NaN are missing values.
    """
    select_list = ", ".join(
        f"make_timestamptz(epoch_us({name})) AS {name}"
        if kind == "time"
        else f"{name}::{_PARQUET_TYPES[kind]} AS {name}"
        for name, kind in zip(map(quote_identifier, columns), columns.values(), strict=True)
    )
    definitions = ", ".join(
        f"{quote_identifier(name)} {_PARQUET_TYPES[kind]}" for name, kind in columns.items()
    )
    with _open_target(target) as stream, open_workspace() as workspace:
        workspace.sql.execute(f"CREATE TABLE earlier_rows ({definitions})")
        last_query = ""
        # The last block is not copied into the table, which saves a lone block that step.
        for block in blocks:
            if last_query:
                workspace.sql.execute(f"INSERT INTO earlier_rows {last_query}")
            workspace.sql.register("block", {name: block[name] for name in columns})
            last_query = f"SELECT {select_list} FROM block"
        query = "FROM earlier_rows" + (last_query and f" UNION ALL {last_query}")
        return _copy_as_parquet(workspace, query, stream)


def _copy_as_parquet(workspace: Workspace, query: str, stream: IO[bytes]) -> int:
    """Write the result of `query` to `stream`, and return its row count."""
    result = workspace.directory / "rows.parquet"
    row_count: int = workspace.fetch_one(
        f"COPY ({query}) TO {quote_literal(str(result))} ({_PARQUET_OPTIONS})"
    )[0]
    with result.open("rb") as finished:
        shutil.copyfileobj(finished, stream, COPY_BUFFER_BYTES)
    return row_count
