"""The stored form of a board's import history. It holds digests of rows and paths, and never a player id."""

import hashlib
from collections.abc import Mapping, Sequence

import msgspec

#: In the first shard's metadata hash: the prefix of a record's field, which ends in its job name, and a
#: counter that increases whenever a record is written.
RECORD_PREFIX, REVISION_FIELD = "import:", "imports:revision"
#: The prefix of a `LegacyRecord`'s field, which continues with a digest of its columns and period.
LEGACY_PREFIX = "pieces:"

#: A half-open range of row indexes in one file.
type RowRange = tuple[int, int]


class FileVersion(msgspec.Struct, frozen=True, array_like=True):
    """A file's rows as bytes, without its header and footers."""

    size: int
    sha256: str
    #: The digest of the first bytes, which rules out most other files without hashing them whole.
    head: str
    row_count: int


class RowSketch(msgspec.Struct, frozen=True):
    """A summary of bounded size of the row hashes of one file. See bulk_load/row_sequences.py."""

    row_count: int
    #: The 32-bit hashes of the first rows and of the last rows.
    head: bytes
    tail: bytes
    #: For evenly spaced windows of rows: each one's 64-bit hash, and the checksum of all rows before it.
    window_hashes: bytes
    prefix_checksums: bytes
    checksum: int
    #: The smallest distinct 32-bit row hashes, and how often each occurs, up to 255.
    sample_hashes: bytes
    sample_counts: bytes
    #: The rows that were bad, filtered or without a score. None if they form too many ranges.
    gaps: list[RowRange] | None
    #: Whether another file is unlikely to have these rows by coincidence.
    is_distinctive: bool
    #: Only if the file has columns that were not imported: a digest of the format and the column names, and
    #: the CRC-32 of the first and last lines.
    layout: str = ""
    line_checksums: bytes = b""


class FileRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    version: FileVersion
    #: The rows that the job loads. Earlier jobs have counted the file's other rows.
    ranges: list[RowRange]
    #: Digests of the paths under which it was imported. A stream or a frame has none.
    paths: tuple[str, ...] = ()
    #: None if the record was converted from a `LegacyRecord`.
    sketch: RowSketch | None = None


class ImportRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """The rows that one job adds to a board."""

    job: str
    #: The rows that have a score. None if only the job's plan was stored; `files` is then empty.
    row_count: int | None
    files: list[FileRecord]
    #: The digest of the imported columns, and that of the player and score columns alone.
    columns: str = ""
    score_columns: str = ""
    #: By column, the digests of the values that `where` allowed. See `hash_filter`.
    where: dict[str, list[str]] = {}
    #: The `period` argument, which a resumed job uses again.
    selector: str | None = None
    #: The entries of the board's `periods` option that the job writes to, and whether the board had no other.
    scope: tuple[str, ...] = ()
    is_whole_board: bool = True
    #: The periods of all rows, if they do not depend on event times.
    periods: tuple[str, ...] | None = None
    started_us: int = 0
    region: str = ""
    is_complete: bool = False
    #: Whether it came from another board or region, which has the job's checkpoints.
    is_transferred: bool = False

    @property
    def fingerprint(self) -> str:
        return self.job.partition(":")[0]


def hash_filter(where: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return `where` with its values hashed, because they can be ids or segment values that get erased."""
    return {
        column: sorted(hashlib.sha256(value.encode()).hexdigest()[:32] for value in values)
        for column, values in where.items()
    }


class LegacyRecord(msgspec.Struct, frozen=True, array_like=True):
    """The record that version 0.2 stored for a job."""

    fingerprint: str
    row_count: int
    ranges: list[tuple[FileVersion, int, int]]
    where: dict[str, list[str]] = {}
