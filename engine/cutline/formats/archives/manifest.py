"""The archive manifest. It is written last, so an archive that has one is complete."""

import hashlib
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec

from cutline.errors import FormatError, InvalidInput
from cutline.formats.archives.stores import ArchiveStore
from cutline.model.options import Options
from cutline.storage.keys import ASSIGNMENTS_PERIOD

#: Format 2 adds segments. An archive of a board without them is still written as format 1.
ARCHIVE_FORMAT = 2
MANIFEST_NAME = "manifest.json"
#: The file name suffix of the part with the segment assignments, which is also Parquet.
ASSIGNMENTS_SUFFIX = "roster"


class ArchivePart(msgspec.Struct, frozen=True, omit_defaults=True):
    """One period's Parquet file."""

    period: str
    file: Annotated[str, msgspec.Meta(pattern=rf"\A[\w-]+\.(parquet|{ASSIGNMENTS_SUFFIX})\Z")]
    players: int
    closed: bool
    sha256: str
    #: The checkpoints of the imports in this period, so that repeating one after a restore adds no row.
    imports: dict[str, list[int]] = {}


class Manifest(msgspec.Struct, frozen=True):
    format: int
    id: str
    created: datetime
    board: str
    board_id: str
    options: Options
    bans: list[str]
    parts: list[ArchivePart]
    #: As in the board's definition.
    amended: tuple[str, ...] = ()
    #: The board's import history, with which it recognises a file that has grown since.
    pieces: dict[str, str] = {}


class _ManifestHeader(msgspec.Struct):
    format: int


def slugify(name: str) -> str:
    """Convert a board or period name to text that is safe in a file name."""
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[:60]


def build_part_name(number: int, period: str, version: str = "") -> str:
    """Return a part's file name. Assignments have other columns, so they must not match `*.parquet`."""
    suffix = ASSIGNMENTS_SUFFIX if period == ASSIGNMENTS_PERIOD else "parquet"
    return f"{number:04}-{slugify(period)}{version}.{suffix}"


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_manifest(store: ArchiveStore, directory: str, temp_directory: Path) -> Manifest | None:
    """Return the manifest in `directory` ("" or ending in a slash), or None if there is none."""
    local_path, location = temp_directory / MANIFEST_NAME, f"{store.location}/{directory}{MANIFEST_NAME}"
    if not store.get(directory + MANIFEST_NAME, local_path):
        return None
    try:
        version = msgspec.json.decode(local_path.read_bytes(), type=_ManifestHeader).format
        if version > ARCHIVE_FORMAT:
            raise FormatError(
                f"{location} has format {version}, and this Cutline reads {ARCHIVE_FORMAT}. Upgrade Cutline"
            )
        manifest = msgspec.json.decode(local_path.read_bytes(), type=Manifest)
        Options().replace(msgspec.structs.asdict(manifest.options))
    except (msgspec.DecodeError, UnicodeError, InvalidInput) as error:
        raise FormatError(f"{location} is damaged: {error}") from error
    return manifest


def write_manifest(store: ArchiveStore, directory: str, manifest: Manifest, temp_directory: Path) -> None:
    (temp_directory / MANIFEST_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    store.put(directory + MANIFEST_NAME, temp_directory / MANIFEST_NAME)
    if read_manifest(store, directory, temp_directory) != manifest:
        raise FormatError(f"{store.location}/{directory}{MANIFEST_NAME} does not read back as it was written")


def fetch_part(store: ArchiveStore, directory: str, part: ArchivePart, target: Path) -> None:
    """Copy the file of `part` to `target`, and verify its SHA-256."""
    location = f"{store.location}/{directory}{part.file}"
    if not store.get(directory + part.file, target):
        raise FormatError(f"{location} is missing")
    if hash_file(target) != part.sha256:
        raise FormatError(f"{location} is damaged: its SHA-256 is not that of the file that was written")
