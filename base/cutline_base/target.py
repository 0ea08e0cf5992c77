"""Atomic file output: a path is either replaced with the complete file or left unchanged."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cutline_base.errors import InvalidInput

OutputTarget = str | os.PathLike[str] | IO[bytes]


@contextmanager
def open_output(target: OutputTarget) -> Iterator[IO[bytes]]:
    """Open a binary stream for `target`. A file is renamed into place only after it is written and synced."""
    if not isinstance(target, str | os.PathLike):
        yield target
        target.flush()
        return
    try:
        if os.path.exists(target) and not os.path.isfile(target):
            # A pipe or a device cannot be replaced, and a directory fails here with its own message.
            with open(target, "wb") as stream:
                yield stream
        else:
            with _replace_atomically(Path(target).resolve()) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInput(
            f"cannot write {os.fspath(target)!r}: {error.strerror or error}", "file"
        ) from error


@contextmanager
def _replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            yield stream
            stream.flush()
            _fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    fsync_directory(path.parent)


def _fsync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync does not flush the drive's cache. Some file systems reject F_FULLFSYNC.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def fsync_directory(path: Path) -> None:
    """Make created and removed directory entries durable, on systems that can sync a directory."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _fsync(descriptor)
        finally:
            os.close(descriptor)
