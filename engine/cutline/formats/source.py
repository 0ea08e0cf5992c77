"""A private, uncompressed copy of the input.

Working on a copy makes a pipe as good as a file, keeps user paths away from DuckDB (which would
expand patterns and fetch URLs), and ties the fingerprint to the very bytes that were read.
"""

import codecs
import errno
import gzip
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, TextIO

from cutline.errors import InvalidInput
from cutline.formats.spec import FileSpec
from cutline.model.keywords import format_keyword

FileInput = str | os.PathLike[str] | IO[bytes]

MAX_LINE_CHARS = 2_000_000
COPY_BUFFER_BYTES = 1 << 20

_SAVE_AS_HINT = "Save or unpack it as CSV, JSON, Parquet or .xlsx"
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}


def detect_format(name: str) -> str | None:
    """Return the format that a file's suffix declares, under any `.gz`."""
    return _SUFFIXES.get(PurePath(name.lower().removesuffix(".gz")).suffix)


@dataclass(frozen=True)
class SourceFile:
    name: str
    path: Path
    format: str
    sha256: str
    spec: FileSpec
    #: The encoding of `path`.
    codec: str = "utf-8"
    #: The word for a line of `path` in messages. It differs if `path` was converted from a sheet.
    unit: str = "line"
    #: The partition directories of a Parquet file, such as `year=2024`, which give it further columns.
    partitions: Sequence[str] = ()

    def build_error(self, problem: str, location: str = "", field: str | None = None) -> InvalidInput:
        return InvalidInput(f"{self.name}{', ' if location else ''}{location}: {problem}", field)

    @contextmanager
    def open_text(self, newline: str | None = "") -> Iterator[TextIO]:
        """Open the file as text. A decoding failure raises an error that names the line."""
        try:
            with self.path.open(encoding=self.codec, newline=newline) as stream:
                yield stream
        except UnicodeError:
            raise self.build_error(
                f"this is not {self.spec.encoding} text. Name its encoding with {format_keyword('encoding')} "
                "(Excel on Windows saves cp1252), or save it as UTF-8 CSV",
                self._find_undecodable_line(),
                "encoding",
            ) from None

    def reject_binary(self) -> None:
        """Raise an error if the file, which could not be parsed as text, has a binary format."""
        import puremagic

        with self.path.open("rb") as stream:
            head = stream.read(4096)
        # Text has none of these bytes, except in UTF-16, where every other byte can be zero.
        binary = self.codec.startswith("utf-8") and not set(head).isdisjoint(range(9))
        with suppress(puremagic.PureError):
            for match in puremagic.magic_string(head):
                # A signature of two or three letters may well start a line of text.
                if (
                    match.offset >= 0
                    and len(match.byte_match or b"") > (2 if binary else 3)
                    and not match.mime_type.startswith("text")
                ):
                    raise self.build_error(
                        f"this looks like another format ({match.name}). {_SAVE_AS_HINT}", field="file"
                    ) from None
        if binary and "\ufffd" in head.decode(errors="replace")[:-3]:
            raise self.build_error(
                f"this is binary data of another format. {_SAVE_AS_HINT}", field="file"
            ) from None

    def iter_lines(self, stream: TextIO) -> Iterator[str]:
        """Yield the lines of `stream`.

        A line of `MAX_LINE_CHARS` or more is an error, which bounds memory.
        """
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARS), ""), 1):
            if len(line) == MAX_LINE_CHARS:
                raise self.build_error(
                    f"a line must be under {MAX_LINE_CHARS:,} characters", f"line {number}"
                )
            yield line

    def _find_undecodable_line(self) -> str:
        try:
            with self.path.open(encoding=self.codec, errors="replace") as stream:
                return next(
                    f"line {n}" for n, line in enumerate(self.iter_lines(stream), 1) if "\ufffd" in line
                )
        except UnicodeError, InvalidInput, StopIteration:
            return ""


def copy_input(
    file: FileInput, spec: FileSpec, directory: Path, partitions: Sequence[str] = ()
) -> SourceFile:
    """Copy `file`, a local path or a binary stream, into `directory`."""
    is_path = isinstance(file, str | os.PathLike)
    name = str(file if is_path else getattr(file, "name", "the input"))
    name = "standard input" if name == "<stdin>" else name if name.isprintable() else ascii(name)
    path = directory / "input"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy, COPY_BUFFER_BYTES)
        if _read_first_bytes(path).startswith(b"\x1f\x8b"):
            packed = path.rename(directory / "input.gz")
            with gzip.open(packed) as unpacked, path.open("wb") as copy:
                shutil.copyfileobj(unpacked, copy, COPY_BUFFER_BYTES)
            packed.unlink()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidInput(f"{name}: the gzip data is damaged or truncated ({error})", "file") from error
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise InvalidInput(f"cannot read {name}: {error.strerror or error}", "file") from error
    # This is the standard library's one call that reads every byte-order mark.
    codec = json.detect_encoding(_read_first_bytes(path)) if spec.encoding == "utf-8" else spec.encoding
    codec = "utf-8-sig" if codecs.lookup(codec).name == "utf-8" else codec
    if not (opening := _read_first_bytes(path).decode(codec, "ignore")) and path.stat().st_size <= 4:
        raise InvalidInput(f"{name} is empty", "file")
    # A pipe has no suffix, so the format is inferred from its first bytes.
    inferred_format = "jsonl" if opening.startswith(("{", "[{", "[\n", "[\r")) else "csv"
    format = (
        spec.format or _SIGNATURES.get(_read_first_bytes(path)[:4]) or detect_format(name) or inferred_format
    )
    with path.open("rb") as written:
        sha256 = hashlib.file_digest(written, "sha256").hexdigest()
    return SourceFile(
        name, path, format, sha256, spec, codec, partitions=partitions if format == "parquet" else ()
    )


def _read_first_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(16)
