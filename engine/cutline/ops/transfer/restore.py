"""Restores periods from an archive or a journal, without overwriting anything."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from cutline.errors import BoardNotFound, Conflict, CutlineError
from cutline.model.options import Options
from cutline.ops.admin import bans, catalog, erasure, period_status
from cutline.ops.admin.erasure_log import ErasureTimes
from cutline.ops.core import import_history, period_states, revisions
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import drops, locks
from cutline.ops.read import ban_list
from cutline.ops.read.record_scan import build_period_dropped_error
from cutline.storage import definition, scripts
from cutline.storage.codec.values import compute_digest
from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import ASSIGNMENTS_PERIOD
from cutline.transport.effects import Op, build_command
from cutline.transport.session import Session

#: Fields of a shard's metadata: the checkpoint of the SQL database that its journal is drained into, and the
#: id of the lost board that this board was rebuilt from.
JOURNAL_FIELD, JOURNAL_PARENT_FIELD = "journal", "journal:parent"
#: The journal checkpoint of a board whose initial scores did not pass through its journal.
UNJOURNALLED = b"unjournalled"


@dataclass(frozen=True)
class RestorePeriod:
    name: str
    player_count: int
    closed: bool
    #: Loads the players that a period lacks, with their scores and their order within ties. The second
    #: argument is the restore's job name, which is the only writer that the locked period accepts.
    load: Callable[[BoardView, str], Op[None]]


class RestoreSource(NamedTuple):
    periods: Sequence[RestorePeriod]
    #: When the data was read, by the server's clock, and the later erasures that have been applied to it.
    read_us: float
    applied_erasures: ErasureTimes
    #: Loads the segment assignments, if they were saved separately from the periods.
    load_assignments: Callable[[BoardHandle], Op[None]] | None = None
    imports: import_history.Entries | None = None


def get_draft_name(name: str) -> str:
    return f"{name[:100]} (restoring {compute_digest(name.encode()).hex()[:8]})"


def get_draft_lease_name(name: str) -> str:
    return catalog.DRAFT_LEASE_PREFIX + get_draft_name(name)


def get_restore_lock_owner(source: str) -> str:
    """Return the owner of the locks of `restore_into_periods`. The caller holds a lease of this name."""
    return f"{locks.RESTORE_OWNER_PREFIX}{source}:1"


def build_name_taken_error(name: str) -> Conflict:
    return Conflict(f"board {name!r} exists, and is not overwritten. Give another name, or drop it first")


def _build_not_empty_error(handle: BoardHandle, period: str) -> Conflict:
    return Conflict(
        f"period {period!r} of board {handle.name!r} is not empty, and a restore overwrites nothing. "
        "Restore under another name, or drop the period first"
    )


def restore_into_periods(handle: BoardHandle, saved: RestoreSource, source: str) -> Op[None]:
    """Lock empty periods and load them. A later call with the same `source` resumes the load."""
    lock_owner, names = get_restore_lock_owner(source), [period.name for period in saved.periods]
    yield from locks.release_abandoned_locks(
        handle, (yield from period_states.read_states_by_period(handle, names))
    )
    statuses = {}
    for name in names:
        yield from drops.recover_period_drop(handle, name)
        statuses[name] = yield from locks.read_lock_status(handle, name)
    # A period is unlocked only when it is complete, so one such shard shows that all are loaded.
    unrestored = [name for name in names if lock_owner not in statuses[name].restored_by]
    if not unrestored and not any(lock_owner in status.lock_owners for status in statuses.values()):
        unrestored = names
    for name in unrestored:
        if statuses[name].player_count and lock_owner not in statuses[name].lock_owners:
            raise _build_not_empty_error(handle, name)
    for name in unrestored:
        if not (yield from locks.lock_period(handle, name, lock_owner, require_empty=True)):
            for untouched in unrestored:
                if not statuses[untouched].player_count:
                    yield from locks.unlock_period(handle, untouched, lock_owner)
            raise _build_not_empty_error(handle, name)
    yield from import_history.install_entries(handle, saved.imports or {}, unrestored)
    yield from _restore_assignments(handle, saved)
    for period in saved.periods:
        if period.name in unrestored:
            try:
                yield from _restore_period(
                    BoardView(handle, period.name), period, saved, locks.RESTORE_OWNER_PREFIX + source
                )
            except CutlineError as error:
                raise type(error)(
                    f"the restore stopped in period {period.name!r}: {error}. Run it again. Otherwise the "
                    "periods that it has not finished are emptied again, and take no writes until then"
                ) from error
        released = yield from locks.unlock_period(
            handle, period.name, lock_owner, restored=True, close=period.closed
        )
        if period.name in unrestored and not released:
            raise build_period_dropped_error(handle, period.name)
        yield from bans.recover_bans(handle)


def _restore_assignments(handle: BoardHandle, saved: RestoreSource) -> Op[None]:
    if saved.load_assignments and handle.assignment_periods:
        yield from saved.load_assignments(handle)
        yield from erasure.apply_erasures_since(
            handle, [ASSIGNMENTS_PERIOD], saved.read_us, saved.applied_erasures
        )


def _restore_period(view: BoardView, period: RestorePeriod, saved: RestoreSource, job: str) -> Op[None]:
    if period.player_count:
        yield from period.load(view, job)
    players = yield from period_states.count_stored_players(view)
    erased = yield from erasure.apply_erasures_since(
        view.handle, [period.name], saved.read_us, saved.applied_erasures
    )
    if not period.player_count - erased <= players <= period.player_count:
        raise Conflict(
            f"period {period.name!r} has {players:,} players, and {period.player_count:,} were saved"
        )


def restrict_to_available_sketches(session: Session, options: Options) -> Op[Options]:
    """Return `options` without the sketches for which this server has no module."""
    available = ("bands", *(yield from session.ensure_ready()))
    return options.replace({"sketches": [sketch for sketch in options.sketches if sketch in available]})


def create_draft_board(
    session: Session, name: str, options: Options, created_us: int | None = None
) -> Op[BoardHandle]:
    """Create an empty board under the draft name of `name`, replacing any draft of an earlier run."""
    draft_name = get_draft_name(name)
    with suppress(BoardNotFound):
        yield from catalog.drop_board(session, draft_name)
    # `retain` must not drop a partly loaded period, and a journal or an outbox would double the memory.
    draft_options = msgspec.structs.asdict(options.replace({"retain": None, "journal": False, "regions": ()}))
    return (yield from catalog.create_board_as_of(session, draft_name, draft_options, created_us)).handle


def restore_into_new_board(
    session: Session,
    name: str,
    options: Options,
    saved: RestoreSource,
    banned: Sequence[str],
    parent: str,
    amended: tuple[str, ...],
) -> Op[BoardView]:
    """Load a draft board, and rename it to `name` when it is complete.

    `parent` is the id of the board that was saved. The caller holds the draft's lease.
    """
    with suppress(BoardNotFound):
        yield from catalog.open_board(session, name)
        raise build_name_taken_error(name)
    # The board has no replication positions. Regions can be added again, and seeded from it.
    options = (yield from restrict_to_available_sketches(session, options)).replace({"regions": ()})
    handle = yield from create_draft_board(session, name, options)
    try:
        yield from _restore_assignments(handle, saved)
        for period in saved.periods:
            yield from _restore_period(
                BoardView(handle, period.name), period, saved, locks.RESTORE_OWNER_PREFIX + parent
            )
            if period.closed:
                yield from period_status.set_period_status(handle, period.name, "close")
        names = [period.name for period in saved.periods]
        yield from import_history.install_entries(handle, saved.imports or {}, names)
        # An archive is not a snapshot, so an open period can contain a player who was banned while it was
        # written. It can also contain a player who is banned from every board of this database.
        yield from bans.ban_players(
            handle, [*banned, *(yield from ban_list.list_bans(BoardView(handle)))], "stored"
        )
        if options.journal:
            yield from _mark_unjournalled(handle, parent)
        yield from _publish_draft(handle, name=name, options=options, amended=amended)
    except CutlineError:
        with suppress(CutlineError):
            yield from catalog.drop_board_by_handle(handle)
        raise
    return (yield from catalog.open_board(session, name))


def _mark_unjournalled(handle: BoardHandle, parent: str) -> Op[None]:
    """Make the journal worker copy the board, and continue the history of `parent` if that is dropped."""
    metadata: list[str | bytes] = [JOURNAL_FIELD, UNJOURNALLED]
    if parent not in {each.id for each in (yield from catalog.list_definitions(handle.session))}:
        metadata += JOURNAL_PARENT_FIELD, parent
    yield from handle.executor.execute_all(
        [build_command(s.slot, "HSET", s.metadata_key, *metadata, writes=True) for s in handle.shards]
    )


def replace_board(
    draft: BoardHandle, old: BoardHandle | None, source: BoardDefinition, options: Options, region: str
) -> Op[None]:
    """Replace a region's `old` board with the seeded `draft`, of which the journal then takes a copy."""
    session = draft.session
    if old:
        # The old board's keys are deleted afterwards, so that the name is unused only briefly.
        stored = yield from catalog.read_stored_definition(session, old.name)
        if stored and definition.decode_definition(old.name, stored).id == old.definition.id:
            yield from scripts.swap_definition(session, old.definition, expected=stored, new=b"")
    if options.journal:
        yield from _mark_unjournalled(draft, old.definition.id if old else source.id)
    kept = {name: getattr(source, name) for name in ("name", "amended", "older_players")}
    yield from _publish_draft(draft, options=options, region=region, **kept)
    yield from catalog.recover_board_drops(session)


def _publish_draft(handle: BoardHandle, **changes: Any) -> Op[None]:
    old = None
    while old != handle.definition:
        old, new = handle.definition, msgspec.structs.replace(handle.definition, **changes)
        if stored := (yield from scripts.rename_board(handle.session, old, new)):
            break
        # Freeing segment values may have incremented the draft's revision.
        with suppress(BoardNotFound):
            yield from revisions.reload_definition(handle)
    if stored != new.encode():
        reason = "was created by someone else" if stored else "was taken over by another run"
        raise Conflict(f"board {new.name!r} {reason} during the restore, which has changed nothing")
