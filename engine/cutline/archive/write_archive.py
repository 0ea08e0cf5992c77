"""Writes an archive and reads it back, and only then deletes the archived data from Redis."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, assert_never

import msgspec
import numpy as np

from cutline.archive.verification import compute_file_checksum, compute_period_checksum
from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board
from cutline.client.lease_thread import hold_lease
from cutline.errors import Conflict, CutlineError, ReadOnly
from cutline.files.file_export import get_export_columns
from cutline.formats.archives.erasure import remove_erased_rows
from cutline.formats.archives.manifest import (
    ARCHIVE_FORMAT,
    ArchivePart,
    Manifest,
    build_part_name,
    fetch_part,
    hash_file,
    slugify,
    write_manifest,
)
from cutline.formats.archives.stores import ArchiveStore, Location, open_store
from cutline.formats.workspace import Workspace, open_workspace
from cutline.formats.writers import write_parquet, write_parquet_blocks
from cutline.model.values import to_datetime, to_timestamp_us
from cutline.ops.admin import catalog, erasure_log, recovery
from cutline.ops.core import import_history, import_jobs, period_states
from cutline.ops.period_tasks import drops, locks
from cutline.ops.read import record_scan
from cutline.ops.read.record_scan import build_period_dropped_error, require_tracked
from cutline.ops.transfer import export
from cutline.ops.write import moves
from cutline.storage.codec.assignment_times import get_time_column
from cutline.storage.key_registry import DATASETS, Dataset
from cutline.storage.keys import ASSIGNMENTS_PERIOD

#: A lock does not stop bans or erasures. After one, the period's file is written again.
_MAX_ATTEMPTS = 3


class Archived(msgspec.Struct, frozen=True):
    #: The archive's own directory, which `restore` takes.
    location: str
    board: str
    #: The player count of each period.
    periods: dict[str, int]
    deleted: bool


class _ArchiveContext(NamedTuple):
    store: ArchiveStore
    directory: str
    workspace: Workspace
    #: Whether writes are locked out, in which case each file must equal its period.
    locked: bool
    started_us: int


def archive(board: Board, location: Location, *, delete: bool = False) -> Archived:
    """Write a board, or the period of a view, to a new directory in a directory or an `s3://` prefix.

    With `delete`, writes are refused during the call, and the data is deleted once the stored files are
    verified to contain every record. Otherwise writes continue, so an open period's file is not a snapshot.
    """
    store, (driver, view, handle) = open_store(location), get_backend(board)
    run = driver.run
    view.require_whole_board()
    require_tracked(handle)
    if delete and handle.session.settings.read_only:
        raise ReadOnly("a read-only connection can archive, but not delete")
    period = view.selector and board.period_name
    board = board.period(period) if period else board
    run(recovery.recover_before_read(get_backend(board).view))
    if period and period not in run(period_states.list_stored_periods(handle)):
        raise Conflict(f"period {period!r} of board {board.name!r} holds nothing to archive")
    _list_archivable_periods(board)
    if period and delete:
        run(moves.backfill_assignments(handle, period))
    # The catalog's clock also dates erasures, so a restore can tell which of them came later.
    archive_id, now = secrets.token_hex(4), to_datetime(run(erasure_log.read_catalog_time_us(handle.session)))
    directory = "-".join(
        [slugify(board.name), *([slugify(period)] if period else []), f"{now:%Y%m%dT%H%M%SZ}", archive_id]
    )
    lock_owner = locks.ARCHIVE_OWNER_PREFIX + archive_id
    with _lock_writes(board, lock_owner, delete), open_workspace() as workspace:
        context = _ArchiveContext(store, directory, workspace, delete, to_timestamp_us(now))
        manifest = _save_datasets(board, context, archive_id)
        write_manifest(store, f"{directory}/", manifest, workspace.directory)
        archive_location = f"{store.location}/{directory}"
        if delete:
            try:
                _delete_archived(board, lock_owner)
            except CutlineError as error:
                raise type(error)(
                    f"the archive {archive_location} is complete, but the deletion failed: {error}"
                ) from error
    return Archived(
        archive_location,
        board.name,
        {part.period: part.players for part in manifest.parts if part.period != ASSIGNMENTS_PERIOD},
        delete,
    )


def _save_datasets(board: Board, context: _ArchiveContext, archive_id: str) -> Manifest:
    """Upload the archive's files, and return the manifest that describes them."""
    driver, view, handle = get_backend(board)
    parts: list[ArchivePart] = []
    banned: list[str] = []
    imports = driver.run(import_history.read_history(handle)).entries
    for dataset in DATASETS:
        match dataset:
            case Dataset.SCORES:
                for name, is_closed in _list_archivable_periods(board).items():
                    file_name = build_part_name(len(parts), name)
                    parts.append(_save_period(board.period(name), context, file_name, is_closed))
            case Dataset.ASSIGNMENTS:
                if handle.assignment_periods and not view.selector:
                    file_name = build_part_name(len(parts), ASSIGNMENTS_PERIOD)
                    parts.append(_save_assignments(board, context, file_name))
            case Dataset.BANS:
                banned = board.bans()
            case Dataset.IMPORT_HISTORY:
                current_imports = driver.run(import_history.read_history(handle)).entries
                imports = import_history.reconcile_entries(imports, current_imports)
            case _:
                assert_never(dataset)
    return Manifest(
        ARCHIVE_FORMAT if board.options.segments else 1,
        archive_id,
        to_datetime(context.started_us),
        board.name,
        handle.definition.id,
        board.options,
        banned,
        parts,
        handle.definition.amended,
        import_history.encode_entries(imports),
    )


def release(board: Board) -> None:
    """Unlock a board or period immediately, after an `archive` with `delete` was killed."""
    driver, view, handle = get_backend(board)
    run = driver.run
    for board_lock_owner in run(locks.read_board_lock_owners(handle)) - {""}:
        run(locks.unlock_board(handle, board_lock_owner))
    for name in run(period_states.list_view_periods(view)):
        for lock_owner in run(locks.read_lock_status(handle, name)).lock_owners:
            if lock_owner.startswith(locks.ARCHIVE_OWNER_PREFIX):
                _unlock_writes(board.period(name), lock_owner)


def _list_archivable_periods(board: Board) -> dict[str, bool]:
    """Return the periods to archive, and whether each is closed."""
    driver, view, handle = get_backend(board)
    run = driver.run
    closed = {}
    for name in run(period_states.list_view_periods(view)):
        status, subject = (
            run(locks.read_lock_status(handle, name)),
            f"period {name!r} of board {board.name!r}",
        )
        if any(lock_owner.startswith(locks.RESTORE_OWNER_PREFIX) for lock_owner in status.lock_owners):
            raise Conflict(f"{subject} is half restored. Finish the restore, or drop the period")
        if not status.is_dropping:
            closed[name] = status.closed
        elif view.selector:
            raise Conflict(f"{subject} is being dropped")
    return closed


@contextmanager
def _lock_writes(board: Board, lock_owner: str, enabled: bool) -> Iterator[None]:
    driver, view, handle = get_backend(board)
    run, period = driver.run, view.selector
    if not enabled:
        yield
        return
    with hold_lease(driver, handle.session, lock_owner):
        try:
            if period:
                run(locks.lock_period(handle, period, lock_owner))
            else:
                run(locks.lock_board(handle, lock_owner))
                _wait_for_journal_drain(board)
            yield
        except BaseException:
            with suppress(CutlineError):
                _unlock_writes(board, lock_owner)
            raise


def _unlock_writes(board: Board, lock_owner: str) -> None:
    driver, view, handle = get_backend(board)
    if view.selector:
        driver.run(locks.unlock_period(handle, view.get_read_period(), lock_owner))
    else:
        driver.run(locks.unlock_board(handle, lock_owner))


def _wait_for_journal_drain(board: Board) -> None:
    """Wait until a running journal worker has drained the board's last changes."""
    driver, _, handle = get_backend(board)
    deadline = handle.session.start_deadline()
    while backlog := driver.run(catalog.read_journal_backlog(handle)):
        if deadline.has_expired():
            raise Conflict(
                f"the journal of board {board.name!r} still holds {backlog:,} changes. Drain it first"
            )
        time.sleep(0.05)


def _save_period(board: Board, context: _ArchiveContext, file: str, closed: bool) -> ArchivePart:
    driver, view, handle = get_backend(board)
    run, local_path = driver.run, context.workspace.directory / "period.parquet"
    period, states = board.period_name, run(period_states.read_period_states(handle, board.period_name))
    incarnations = [each.incarnation for each in states]
    for _ in range(_MAX_ATTEMPTS):
        before = run(import_jobs.read_period_imports(handle, period))
        players = _write_period(board, local_path, empty=any(each.archived for each in states))
        current_incarnations = [
            each.incarnation for each in run(period_states.read_period_states(handle, period))
        ]
        if set(incarnations) == {None} or any(
            expected not in (None, incarnation)
            for expected, incarnation in zip(incarnations, current_incarnations, strict=True)
        ):
            raise build_period_dropped_error(handle, period)
        # An import that advanced during the export is omitted, since the file has an unknown part of it.
        imports = {
            plan: checkpoint
            for plan, checkpoint in run(import_jobs.read_period_imports(handle, period)).items()
            if before.get(plan) == checkpoint
        }
        part = _upload_and_verify(
            board, context, local_path, ArchivePart(period, file, players, closed, "", imports)
        )
        if not context.locked or (
            part.players == board.count()
            and compute_file_checksum(context.workspace, local_path, board.options)
            == run(compute_period_checksum(view))
        ):
            return part
    raise Conflict(
        f"period {period!r} of board {board.name!r} differs from its file, as under many erasures or "
        "on a board that fails its audit. Nothing was deleted"
    )


def _write_period(board: Board, file: Path, *, empty: bool) -> int:
    (driver, view, _), period, names = get_backend(board), board.period_name, board.options.segments
    columns = get_export_columns(board.options) | {"period": "text"} | _list_time_columns(names)
    with closing(driver.stream(export.export_with_times(view))) as exported:
        blocks = () if empty else exported
        return write_parquet_blocks(
            file,
            columns,
            (
                block.columns | {"period": np.array([period], object).repeat(block.row_count)}
                for block in blocks
            ),
        )


def _list_time_columns(dimensions: Sequence[str]) -> dict[str, str]:
    return dict.fromkeys(map(get_time_column, dimensions), "int")


def _save_assignments(board: Board, context: _ArchiveContext, file: str) -> ArchivePart:
    driver, _, handle = get_backend(board)
    local_path, names = context.workspace.directory / "period.parquet", board.options.segments
    rows = (
        (entry.player, *map((entry.segments or {}).get, names), *map(times.get, names))
        for entry, times in driver.stream(record_scan.stream_assignments(handle))
    )
    players = write_parquet(
        local_path, dict.fromkeys(("player", *names), "text") | _list_time_columns(names), rows
    )
    return _upload_and_verify(
        board, context, local_path, ArchivePart(ASSIGNMENTS_PERIOD, file, players, False, "")
    )


def _upload_and_verify(
    board: Board, context: _ArchiveContext, local_path: Path, part: ArchivePart
) -> ArchivePart:
    """Upload a file and read it back. Return `part` with the stored file's checksum and player count."""
    (driver, _, handle), erased = get_backend(board), None
    while erased != 0:
        part = msgspec.structs.replace(
            part, players=part.players - (erased or 0), sha256=hash_file(local_path)
        )
        context.store.put(f"{context.directory}/{part.file}", local_path)
        local_path.unlink()
        fetch_part(context.store, f"{context.directory}/", part, local_path)
        # An erasure that finished before this file was stored could not rewrite it.
        erased = remove_erased_rows(
            context.workspace,
            local_path,
            driver.run(erasure_log.read_erasures_since(handle.session, context.started_us)),
        )
    return part


def _delete_archived(board: Board, lock_owner: str) -> None:
    driver, view, handle = get_backend(board)
    run, period = driver.run, view.selector
    if period:
        run(drops.drop_period(handle, period, lock_owner=lock_owner))
    elif run(locks.read_board_lock_owners(handle)) == {lock_owner}:
        run(catalog.drop_board_by_handle(handle))
    else:
        raise Conflict(f"another process or a failover has released the lock on board {board.name!r}")
