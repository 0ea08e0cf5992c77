"""Finds an archive, verifies all of its files, and restores it."""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import msgspec

from cutline.bulk_load.parquet_load import restore_assignments_file, restore_period_file
from cutline.client.backend import get_backend
from cutline.client.blocking.database import Board, Database
from cutline.client.lease_thread import hold_lease
from cutline.errors import BoardNotFound, Conflict, InvalidInput
from cutline.formats.archives.erasure import remove_erased_rows
from cutline.formats.archives.manifest import Manifest, fetch_part, read_manifest
from cutline.formats.archives.stores import ArchiveStore, Location, open_store
from cutline.formats.workspace import open_workspace
from cutline.model.calendar import Calendar
from cutline.model.options import Options
from cutline.model.values import to_timestamp_us
from cutline.ops.admin import erasure_log
from cutline.ops.core.import_history import decode_archive_entries
from cutline.ops.period_tasks import retention
from cutline.ops.transfer import restore as restore_ops
from cutline.storage.keys import ASSIGNMENTS_PERIOD

#: With another value of any of these, the same records would rank differently or mean something else.
_MUST_MATCH_OPTIONS = ("order", "keep", "ties", "tiebreak", "track", "timezone")
_MAX_LISTED = 20


class Restored(msgspec.Struct, frozen=True):
    board: str
    #: Whether the board is new.
    created: bool
    #: The player count of each period.
    periods: dict[str, int]
    notes: list[str]


def restore(
    db: Database, location: Location, *, into: str | None = None, period: str | None = None
) -> Restored:
    """Restore an archive, or one `period` of it, under its board's name or as the board `into`.

    `location` is the archive's directory, or a directory that contains exactly one matching archive. An
    existing board receives the periods, in which it must have no players. A new board appears only when it is
    complete.
    """
    store, (driver, session) = open_store(location), get_backend(db)
    run = driver.run
    with open_workspace() as workspace:
        directory, manifest = _find_archive(store, period, workspace.directory)
        name, options = manifest.board if into is None else into, manifest.options
        parts = [part for part in manifest.parts if period in (None, part.period)]
        names, notes = [part.period for part in parts if part.period != ASSIGNMENTS_PERIOD], list[str]()
        try:
            existing = db.board(name)
            _check_compatible(existing, options, names)
        except BoardNotFound:
            existing = None
        read_us = to_timestamp_us(manifest.created)
        load_assignments = None
        periods: list[restore_ops.RestorePeriod] = []
        erased = run(erasure_log.read_erasures_since(session, read_us))
        for index, part in enumerate(parts):
            file = workspace.directory / f"{index}.parquet"
            fetch_part(store, directory, part, file)
            erased_count = remove_erased_rows(workspace, file, erased)
            if part.period == ASSIGNMENTS_PERIOD:
                load_assignments = partial(restore_assignments_file, file, options.segments)
                continue
            if erased_count:
                notes.append(f"period {part.period} is without {erased_count:,} who were erased since")
            load = partial(restore_period_file, file, options.segments, part.imports)
            periods.append(
                restore_ops.RestorePeriod(part.period, part.players - erased_count, part.closed, load)
            )
        imports = decode_archive_entries(
            options, manifest.pieces, {x.period: x.imports for x in manifest.parts}
        )
        saved = restore_ops.RestoreSource(periods, read_us, erased, load_assignments, imports)
        if existing:
            with hold_lease(driver, session, restore_ops.get_restore_lock_owner(manifest.id)):
                run(restore_ops.restore_into_periods(get_backend(existing).handle, saved, manifest.id))
            return Restored(name, False, {each: existing.period(each).count() for each in names}, notes)
        now_us = int(session.settings.clock() * 1e6)
        if _get_expired_periods(
            options, names, now_us, [each.name for each in periods if not each.player_count]
        ):
            notes.append(f"retain={options.retain} would delete restored periods, so the board has no retain")
            options = options.replace({"retain": None})
        with hold_lease(driver, session, restore_ops.get_draft_lease_name(name)):
            view = run(
                restore_ops.restore_into_new_board(
                    session, name, options, saved, manifest.bans, manifest.board_id, manifest.amended
                )
            )
    counts = {info.name: info.players for info in Board(driver, view).periods()}
    return Restored(name, True, {each: counts.get(each, 0) for each in names}, notes)


def _find_archive(store: ArchiveStore, period: str | None, temp_directory: Path) -> tuple[str, Manifest]:
    direct_manifest = read_manifest(store, "", temp_directory)
    nested = (
        ()
        if direct_manifest
        else (
            (f"{name}/", read_manifest(store, f"{name}/", temp_directory))
            for name in store.list_directories()
        )
    )
    found = [
        (directory, manifest)
        for directory, manifest in nested or [("", direct_manifest)]
        if manifest and (period is None or period in [part.period for part in manifest.parts])
    ]
    period_clause = "" if period is None else f" of period {period!r}"
    if not found:
        raise InvalidInput(f"{store.location} holds no finished archive{period_clause}", "location")
    if len(found) > 1:
        listed = "".join(f"\n  {store.location}/{directory[:-1]}" for directory, _ in found[-_MAX_LISTED:])
        raise InvalidInput(
            f"{store.location} holds {len(found)} archives{period_clause}. Name one, such as:{listed}",
            "location",
        )
    return found[0]


def _get_expired_periods(
    options: Options, names: list[str], now_us: int, empty: Collection[str]
) -> list[str]:
    calendar = Calendar(options.periods, options.timezone)
    return calendar.select_expired(set(names), now_us, options.retain, empty)


def _check_compatible(board: Board, archived: Options, names: list[str]) -> None:
    differences = board.options.find_differences(archived)
    problems = [
        f"its {option} is {actual!r}, not {expected!r}"
        for option, (actual, expected) in differences.items()
        if option in _MUST_MATCH_OPTIONS
    ]
    problems += [f"it has no dimension {x!r}" for x in archived.segments if x not in board.options.segments]
    try:
        for name in names:
            board.period(name)
    except InvalidInput as error:
        problems.append(str(error))
    else:
        driver, _, handle = get_backend(board)
        ended = driver.run(retention.read_ended_periods(handle))
        if expiring := {*ended.list_expired(names)} - {*ended.list_expired()}:
            problems.append(f"its retain={board.options.retain} would delete period {min(expiring)!r}")
    if problems:
        raise Conflict(
            f"board {board.name!r} cannot take this archive: {'; '.join(problems)}. Give another name"
        )
