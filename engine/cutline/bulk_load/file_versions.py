"""Finds an earlier version of a file at the start or the end of its bytes."""

import hashlib
import mmap
import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cutline.formats.staged_table import Staged, StagedFile, compute_digest
from cutline.storage.import_records import FileVersion

#: Fewer rows than this can match the end of a file by coincidence.
_MIN_SUFFIX_ROWS = 10
_HEAD_BYTES = 64
#: The start row of a version that ends inside a line, because it was read while that line was being written.
TRUNCATED = -1


def _hash_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class FileBody:
    """A file's rows as lines of bytes, without the empty lines and the footers at its end."""

    def __init__(self, file: StagedFile, data: mmap.mmap) -> None:
        size, footer_count = len(data), file.parsed.footer_count
        while size > 0:
            start = data.rfind(b"\n", 0, size) + 1
            is_empty = not data[start:size].strip(b' \t,;|"\x1f')
            if not is_empty and not footer_count:
                break
            size, footer_count = max(0, start - 1), footer_count - (not is_empty)
        self._data, self._size, self._row_count = data, size, file.parsed.row_span
        head = self._hash_range(0, min(size, _HEAD_BYTES))
        self.version = FileVersion(size, self._hash_range(0, size), head, self._row_count)

    def _hash_range(self, start: int, stop: int) -> str:
        with memoryview(self._data)[start:stop] as part:
            return _hash_bytes(part)

    def has_same_head(self, version: FileVersion) -> bool:
        return version.size >= _HEAD_BYTES and version.head == self.version.head

    def find_versions(self, versions: Collection[FileVersion]) -> dict[FileVersion, int]:
        """Return the `versions` that the file starts or ends with, and the row at which each starts."""
        data, found, running, hashed_size = self._data, {}, hashlib.sha256(), 0
        for version in sorted((x for x in versions if x.size <= self._size), key=lambda x: x.size):
            size, offset = version.size, self._size - version.size
            head = self.version.head if size >= _HEAD_BYTES else _hash_bytes(data[:size])
            if head == version.head:
                with memoryview(data)[hashed_size:size] as part:
                    running.update(part)
                hashed_size = size
                if running.hexdigest()[:32] == version.sha256:
                    found[version] = 0 if not offset or data[size] == ord("\n") else TRUNCATED
                    continue
            if (
                version.row_count >= _MIN_SUFFIX_ROWS
                and offset
                and data[offset - 1] == ord("\n")
                and _hash_bytes(data[offset : offset + min(size, _HEAD_BYTES)]) == version.head
                and self._hash_range(offset, self._size) == version.sha256
            ):
                found[version] = self._row_count - version.row_count
        return found

    def hash_lines(self, *, reverse: bool = False) -> Iterator[int]:
        """Yield the CRC-32 of each line, ignoring quotes and spaces, which resaving a file can change."""
        data, start, stop = self._data, 0, self._size
        while start < stop:
            if reverse:
                boundary = data.rfind(b"\n", 0, stop)
                line, stop = data[boundary + 1 : stop], boundary
            else:
                boundary = data.find(b"\n", start)
                line, start = data[start:boundary], boundary + 1
            if line := line.translate(None, b'" \r'):
                yield zlib.crc32(line)


@contextmanager
def open_body(staged: Staged, file: StagedFile) -> Iterator[FileBody]:
    file.cells.dump_rows(path := staged.space.directory / "dump")
    with path.open("ab+") as stream:
        stream.write(b"\n")
        stream.flush()
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield FileBody(file, data)
    path.unlink()


def hash_path(file: StagedFile) -> str | None:
    """Return the digest of the file's real path, without `.gz`. None for a frame, a pipe or a stream."""
    name = file.source.name
    return compute_digest(os.path.realpath(name).removesuffix(".gz")) if os.path.isfile(name) else None


def hash_layout(file: StagedFile) -> str:
    """Return the digest of the format and the column names. Empty if the import reads every named column."""
    has_other_columns = len(file.cells.names) > len(set(file.indexes.values()))
    return compute_digest(file.source.format, list(file.cells.names)) if has_other_columns else ""
