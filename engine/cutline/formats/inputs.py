"""Expands paths, streams, patterns and directories into a list of input files."""

import glob
import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from cutline.errors import InvalidInput
from cutline.formats.columns import quote_list
from cutline.formats.source import FileInput
from cutline_base.tables import format_count

MAX_FILES = 10_000
#: Metadata files of Spark, Hadoop, Hive, macOS and Excel. Some have the suffix of a data file.
_AUXILIARY_NAME = re.compile(
    r"_(temporary|SUCCESS|(common_|spark_)?metadata|delta_log|_MACOSX|(started|committed)_\d+|tmp\..*)"
    r"|\.(spark|hive)-staging.*|\._.*|\..*\.crc|~\$.*\.xls[xm]"
)
#: Partial and backup copies, whose rows the directory also has in another file.
_COPY_NAME = re.compile(r".*(\.(tmp|temp|bak|old|orig|part|partial|inprogress|crdownload|_COPYING_)|~)")
#: By table format, a pattern that matches in the root directory of such a table.
_TABLE_LOG_DIRECTORIES = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Spark streaming": "_spark_metadata",
}


class InputFile(NamedTuple):
    file: FileInput
    #: The partition directories above the file, such as `year=2024`, if a directory or pattern matched it.
    partitions: Sequence[str] = ()


class Inputs(NamedTuple):
    files: list[InputFile]
    #: Says which files were left out, if any was.
    notes: list[str]


def expand_inputs(given: FileInput | Sequence[FileInput]) -> Inputs:
    """Return the files in the given order, sorted by name within a pattern or directory, each once."""
    items = given if isinstance(given, list | tuple) else [given]
    paths = [os.path.abspath(item) for item in items if isinstance(item, str | os.PathLike)]
    # A shell expands a pattern to a list of files, which must give the same result as the pattern.
    common_parent = Path(os.path.commonpath(paths) if paths else "")
    found, excluded = dict[object, InputFile](), list[Path]()
    for item in items:
        if isinstance(item, str | os.PathLike):
            for input_file in _expand_path(Path(item), common_parent, excluded):
                found.setdefault(os.path.realpath(str(input_file.file)), input_file)
        elif hasattr(item, "read") and not hasattr(item, "columns"):
            found[id(item)] = InputFile(item)  # type: ignore[arg-type]
        else:
            hint = ". For a data frame, use import_frame" * hasattr(item, "columns")
            raise InvalidInput(
                f"file must be a path or a binary stream, not {type(item).__name__}{hint}", "file"
            )
    names = quote_list([path.name for path in excluded])
    notes = [f"{format_count(len(excluded), 'file')} left out as not data: {names}"] * bool(excluded)
    if not 0 < len(found) <= MAX_FILES:
        problem = f"an import takes 1 to {MAX_FILES:,} files, not {len(found):,}"
        raise InvalidInput("; ".join([problem, *notes]), "file")
    _refuse_table_files([Path(path) for path in found if isinstance(path, str)])
    return Inputs(list(found.values()), notes)


def _expand_path(path: Path, common_parent: Path, excluded: list[Path]) -> Iterator[InputFile]:
    """Yield the files of `path`, and append omitted ones to `excluded`. An existing name is no pattern."""
    matches = [] if os.path.lexists(path) else sorted(map(Path, glob.glob(str(path), recursive=True)))
    root = Path(*takewhile(lambda part: glob.escape(part) == part, path.parts)) if matches else common_parent
    for match in matches or [path]:
        is_directory = os.path.isdir(match)
        if is_directory and matches and "**" in str(path):
            continue
        parts = Path(os.path.relpath(match, root)).parts
        if (matches or not is_directory) and any(map(_AUXILIARY_NAME.fullmatch, parts)):
            excluded.append(match)
        elif is_directory:
            yield from map(_with_partitions, _list_parquet_files(match, excluded))
        else:
            yield _with_partitions(match) if matches else InputFile(match)


def _list_parquet_files(directory: Path, excluded: list[Path]) -> list[Path]:
    files = list[Path]()
    for path in sorted(_walk_files(directory)):
        (files if _is_parquet(path) and not _COPY_NAME.fullmatch(path.name) else excluded).append(path)
    if not files:
        raise InvalidInput(
            f"the directory {directory} has no Parquet file. For others, give a pattern such as *.csv", "file"
        )
    return files


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield all files, following symbolic links. As in Hadoop, names starting `_` or `.` are not data."""

    def is_visible(name: str) -> bool:
        return "=" in name or not name.startswith(("_", "."))

    def raise_unreadable(error: OSError) -> None:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}", "file") from error

    visited = set[Path]()
    for parent, subdirectories, names in directory.walk(on_error=raise_unreadable, follow_symlinks=True):
        if parent.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(parent.resolve())
        subdirectories[:] = sorted(filter(is_visible, subdirectories))
        yield from (parent / name for name in names if is_visible(name))


def _is_parquet(path: Path) -> bool:
    """Detect Parquet by suffix or content. An unreadable file counts, so that it stops the import."""
    if {".parquet", ".pq"} & set(map(str.lower, path.suffixes[-2:])) and path.suffix not in (".crc", ".md5"):
        return True
    # Reading a pipe would consume it.
    if not path.is_file():
        return False
    with suppress(OSError, EOFError, zlib.error), path.open("rb") as stream:
        is_gzip = stream.peek(2).startswith(b"\x1f\x8b")
        return (gzip.GzipFile(fileobj=stream) if is_gzip else stream).read(4) in (b"PAR1", b"PARE")
    return True


def _refuse_table_files(paths: list[Path]) -> None:
    """Reject the Parquet files of table formats such as Delta, which include deleted or uncommitted rows."""

    @cache
    def find_table_format(directory: Path) -> str | None:
        return next(
            (name for name, log in _TABLE_LOG_DIRECTORIES.items() if glob.glob(log, root_dir=directory)), None
        )

    for path in paths:
        for directory in path.parents:
            if (table_format := find_table_format(directory)) and _is_parquet(path):
                raise InvalidInput(
                    f"{path} belongs to {table_format} table, {directory}, whose files also have deleted or "
                    "uncommitted rows. Export the table as plain Parquet to another directory",
                    "file",
                )


def _with_partitions(path: Path) -> InputFile:
    return InputFile(path, [part for part in path.parent.parts if "=" in part])
