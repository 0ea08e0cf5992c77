"""Removes erased players from archives."""

import re
import secrets
from collections.abc import Callable, Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from cutline.errors import CutlineError, FormatError, InvalidInput
from cutline.formats.archives.manifest import (
    ASSIGNMENTS_SUFFIX,
    MANIFEST_NAME,
    ArchivePart,
    Manifest,
    build_part_name,
    fetch_part,
    hash_file,
    read_manifest,
    write_manifest,
)
from cutline.formats.archives.stores import Location, open_store
from cutline.formats.workspace import Workspace, open_workspace, quote_path
from cutline.storage.codec.codec_sql import ENCODED_ID_SQL
from cutline.storage.codec.values import compute_digest

_PART_FILE_PATTERN = re.compile(
    rf"[0-9]{{4,}}-[\w-]+\.(parquet|{ASSIGNMENTS_SUFFIX})|\.[0-9]{{4,}}-.*\.partial"
)


def remove_erased_rows(workspace: Workspace, file: Path, digests: Collection[bytes]) -> int:
    """Rewrite the local period `file` without the players of `digests`, and return how many it had."""
    if not digests:
        return 0
    rows = f"read_parquet({quote_path(file)}, hive_partitioning = false)"
    filtered_path = file.with_suffix(".kept")
    workspace.sql.execute(
        "CREATE OR REPLACE TABLE erased AS SELECT unnest(?) AS digest", [[*map(bytes.hex, digests)]]
    )
    is_erased = f"sha1({ENCODED_ID_SQL}) IN (FROM erased)"
    erased_count = int(workspace.fetch_one(f"SELECT count(*) FROM {rows} WHERE {is_erased}")[0])
    if erased_count:
        # The file's rows are in rank order, and a filter keeps their order.
        workspace.sql.execute(
            f"COPY (FROM {rows} WHERE NOT {is_erased}) TO {quote_path(filtered_path)} (FORMAT parquet)"
        )
        filtered_path.replace(file)
    return erased_count


class ArchiveRewriter:
    """Rewrites the archive at `location`, or all archives at any depth under it."""

    def __init__(self, location: Location) -> None:
        self._store = open_store(location)
        #: Directories with Parquet files and no manifest. An archive may still be in progress there.
        self.unfinished: list[str] = []
        # Runs before anything is erased, so that a mistyped location changes nothing.
        if not self._find_archives():
            raise InvalidInput(
                f"{self._store.location} holds no archive, at any depth. Nothing was erased", "archives"
            )

    def _find_archives(self) -> dict[str, set[str]]:
        """Return the part files, even partial ones, by archive directory ("" or ending in a slash)."""
        part_files, manifest_directories = dict[str, set[str]](), set[str]()
        for path in self._store.list_files():
            parent, slash, name = path.rpartition("/")
            if name == MANIFEST_NAME:
                manifest_directories.add(parent + slash)
            elif _PART_FILE_PATTERN.fullmatch(name):
                part_files.setdefault(parent + slash, set()).add(name)
        for directory in filter(self._has_valid_manifest, manifest_directories - part_files.keys()):
            part_files[directory] = set()
        return dict(sorted(part_files.items()))

    def _has_valid_manifest(self, directory: str) -> bool:
        """Return whether `directory` has an archive manifest, and not another program's manifest.json."""
        with TemporaryDirectory() as scratch_directory:
            try:
                return read_manifest(self._store, directory, Path(scratch_directory)) is not None
            except FormatError:
                return False

    def erase(self, encoded_id: bytes, check_lease: Callable[[], None]) -> list[str]:
        """Remove the player from every archive, and return the archives that contained the player.

        `check_lease` raises if another process may have taken over. If one archive fails, the others are
        still processed, and its error is raised at the end.
        """
        rewritten, failures = [], list[CutlineError]()
        with open_workspace() as workspace:
            for directory, stored_files in self._find_archives().items():
                location = f"{self._store.location}/{directory}".rstrip("/")
                try:
                    manifest = read_manifest(self._store, directory, workspace.directory)
                    if manifest is None:
                        self.unfinished.append(location)
                    elif self._erase_from(
                        directory, manifest, stored_files, compute_digest(encoded_id), workspace, check_lease
                    ):
                        rewritten.append(location)
                except CutlineError as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        return rewritten

    def _erase_from(
        self,
        directory: str,
        old: Manifest,
        stored_files: set[str],
        digest: bytes,
        workspace: Workspace,
        check_lease: Callable[[], None],
    ) -> bool:
        """Write new files, then the manifest, then delete old files, so the archive is always complete."""
        store = self._store
        local_path = workspace.directory / "period.parquet"
        parts = list[ArchivePart]()
        for part in old.parts:
            fetch_part(store, directory, part, local_path)
            if remove_erased_rows(workspace, local_path, [digest]):
                file = build_part_name(len(parts), part.period, f"-{secrets.token_hex(4)}")
                part = msgspec.structs.replace(
                    part, file=file, players=part.players - 1, sha256=hash_file(local_path)
                )
                store.put(directory + file, local_path)
                fetch_part(store, directory, part, local_path)
            parts.append(part)
        if parts != old.parts:
            check_lease()
            write_manifest(store, directory, msgspec.structs.replace(old, parts=parts), workspace.directory)
        orphans = (stored_files | {part.file for part in old.parts}) - {part.file for part in parts}
        for name in orphans:
            check_lease()
            store.delete(directory + name)
        return bool(orphans)
