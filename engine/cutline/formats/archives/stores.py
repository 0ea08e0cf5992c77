"""The archive stores: a local directory, and a prefix of an S3 bucket."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from cutline.errors import InvalidInput, Unavailable
from cutline.formats.source import COPY_BUFFER_BYTES
from cutline_base.extras import import_optional
from cutline_base.target import fsync_directory, open_output

type Location = str | os.PathLike[str]

#: s3fs holds ten parts in memory at once, and its default size is 50 MiB.
_UPLOAD_PART_BYTES = 8 * 1024 * 1024


class ArchiveStore(Protocol):
    """Names are relative to `location`, with / between their parts."""

    location: str

    def put(self, name: str, source: Path) -> None:
        """Store `source` as `name`, atomically and durably."""

    def get(self, name: str, target: Path) -> bool:
        """Copy the file `name` to `target`. Return False if it does not exist."""

    def delete(self, name: str) -> None: ...

    def list_directories(self) -> list[str]: ...

    def list_files(self) -> Iterator[str]:
        """Yield the names of all files, at any depth."""


def open_store(location: Location) -> ArchiveStore:
    text = os.fspath(location)
    scheme, is_url, rest = text.partition("://")
    if not text or "\0" in text or (is_url and scheme != "s3"):
        raise InvalidInput("an archive's location is a directory, or s3://bucket/prefix", "location")
    return _S3Store(rest) if is_url else _LocalStore(text)


class _LocalStore:
    """Uses the standard library, because the local stores of fsspec and obstore do not call fsync."""

    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser().absolute()
        self.location = str(self._path)

    def put(self, name: str, source: Path) -> None:
        target = self._path / name
        with self._translate_errors():
            new = [directory for directory in target.parents if not directory.exists()]
            target.parent.mkdir(parents=True, exist_ok=True)
            # A new directory survives a power failure only after its parent has been synced.
            for directory in new:
                fsync_directory(directory.parent)
            with source.open("rb") as stream, open_output(target) as copy:
                shutil.copyfileobj(stream, copy, COPY_BUFFER_BYTES)

    def get(self, name: str, target: Path) -> bool:
        with self._translate_errors():
            return (self._path / name).is_file() and bool(shutil.copyfile(self._path / name, target))

    def list_directories(self) -> list[str]:
        with self._translate_errors():
            return sorted(entry.name for entry in self._path.iterdir() if entry.is_dir())

    def list_files(self) -> Iterator[str]:
        """Yield all file names, following symbolic links and visiting each directory once."""
        pending, visited = [self._path], set[Path]()
        with self._translate_errors():
            for directory in pending:
                if (real_path := directory.resolve()) in visited:
                    continue
                visited.add(real_path)
                for entry in sorted(directory.iterdir()):
                    if entry.is_dir():
                        pending.append(entry)
                    else:
                        yield entry.relative_to(self._path).as_posix()

    def delete(self, name: str) -> None:
        with self._translate_errors():
            (self._path / name).unlink(missing_ok=True)
            fsync_directory((self._path / name).parent)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InvalidInput(f"cannot use the directory {self.location!r}: {error}", "location") from error


class _S3Store:
    """An s3fs file system. botocore resolves its credentials, region and endpoint."""

    def __init__(self, path: str) -> None:
        self._root = path.rstrip("/")
        if not (bucket := self._root.partition("/")[0]) or "@" in bucket or ":" in bucket:
            raise InvalidInput("an S3 location is s3://bucket/prefix, with no credentials in it", "location")
        self.location = f"s3://{self._root}"
        # Without the caches, each store reads the current AWS settings, and each listing is current.
        self._s3 = import_optional("s3fs", "s3").S3FileSystem(
            skip_instance_cache=True, use_listings_cache=False
        )

    def put(self, name: str, source: Path) -> None:
        with self._translate_errors():
            self._s3.put_file(str(source), f"{self._root}/{name}", chunksize=_UPLOAD_PART_BYTES)

    def get(self, name: str, target: Path) -> bool:
        with self._translate_errors(allow_missing_key=True):
            # A concurrent download would request the object a second time, and buffer its parts.
            self._s3.get_file(f"{self._root}/{name}", str(target), max_concurrency=1)
            return True
        return False

    def list_directories(self) -> list[str]:
        with self._translate_errors(allow_missing_key=True):
            entries = self._s3.ls(self._root, detail=True)
            return sorted(
                x["name"].removeprefix(f"{self._root}/") for x in entries if x["type"] == "directory"
            )
        return []

    def list_files(self) -> Iterator[str]:
        with self._translate_errors():
            return (path.removeprefix(f"{self._root}/") for path in self._s3.find(self._root))

    def delete(self, name: str) -> None:
        with self._translate_errors():
            self._s3.rm_file(f"{self._root}/{name}")

    @contextmanager
    def _translate_errors(self, *, allow_missing_key: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # s3fs raises the errors of botocore and aiohttp too. It translates S3's replies to `OSError`,
            # and only the cause has the reply's code, which tells a missing bucket from a missing key.
            reason = str(error.__cause__ or error)
            if not (allow_missing_key and isinstance(error, FileNotFoundError)) or "NoSuchBucket" in reason:
                raise Unavailable(f"cannot use {self.location}: {reason}") from error
