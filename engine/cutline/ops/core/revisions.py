"""Keeps the client's, the catalog's and each shard's copy of a board's definition consistent."""

import time
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from cutline.errors import BoardNotFound, FormatError, Unavailable
from cutline.ops.core.handle import BoardHandle
from cutline.storage import definition, scripts
from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import CatalogKeys, Shard
from cutline.transport.effects import Op, Sleep, build_command
from cutline.transport.session import Session


def build_contention_error(handle: BoardHandle) -> Unavailable:
    message = f"board {handle.name!r} kept changing until the call's deadline"
    if handle.session.settings.read_only:
        message += ", or a change of its options was interrupted. The promoter finishes that"
    return Unavailable(message)


def build_migration_error(name: str) -> FormatError:
    return FormatError(
        f"board {name!r} is stored in an earlier format, and this connection may not write. "
        "Run the promoter once on a connection that may, and it will migrate the board"
    )


def migrate_definition(session: Session, stored: bytes, name: str) -> Op[BoardDefinition | None]:
    """Return the `stored` definition, migrated from format 1 if necessary, or None if the board is gone.

    Migration increments the revision, so older clients reload the definition and then reject the board. Each
    period's data is migrated when it is first needed: see migration.py.
    """
    while stored and (board := definition.decode_definition(name, stored)).format < definition.FORMAT_VERSION:
        if session.settings.read_only or session.executor.denied_commands:
            raise build_migration_error(name)
        shards = BoardHandle(session, board).shards
        revisions = yield from session.executor.execute_all(
            [build_command(s.slot, "GET", s.revision_key) for s in shards]
        )
        shard_definitions = yield from session.executor.execute_all(
            [build_command(s.slot, "HGET", s.metadata_key, "definition") for s in shards]
        )
        # A failover may have left the shards ahead of the catalog.
        newest = max(
            [board, *(definition.decode_definition(name, x) for x in shard_definitions if x)],
            key=attrgetter("revision"),
        )
        revision = max(board.revision, *(int(each or 0) for each in revisions)) + 1
        new = replace(board, format=definition.FORMAT_VERSION, revision=revision, options=newest.options)
        stored = yield from scripts.swap_definition(session, board, expected=stored, new=new.encode())
        if stored == new.encode():
            yield from scripts.update_revisions(session, shards, new)
    return board if stored else None


def reconcile_definition(handle: BoardHandle, shards: Sequence[Shard]) -> Op[None]:
    """Reload the definition. If it and `shards` disagree, as after a crash, update the older side."""
    cached = handle.definition
    yield from reload_definition(handle)
    if handle.definition != cached:
        return
    read_only = handle.session.settings.read_only
    if read_only:
        revisions = yield from read_revisions(handle, shards)
        yield Sleep(0.02)
    else:
        revisions = yield from scripts.update_revisions(handle.session, shards, cached)
    if not all(revisions):
        # A drop deletes the definition first, so reload it before reporting lost keys.
        yield from reload_definition(handle)
        if handle.session.settings.replicas:
            return  # A replica may only be lagging, so the caller tries again until its deadline.
        raise FormatError(f"a shard of board {handle.name!r} has lost its keys; restore it from a backup")
    if max(revisions) > cached.revision and not read_only:
        yield from recover_definition(handle, cached)


def read_revisions(handle: BoardHandle, shards: Sequence[Shard]) -> Op[list[int]]:
    """Return each shard's revision, or 0 for a shard that has lost its keys."""
    replies = yield from handle.executor.execute_all(
        [build_command(s.slot, "GET", s.revision_key) for s in shards]
    )
    return [int(reply or 0) for reply in replies]


def recover_definition(handle: BoardHandle, stale: BoardDefinition) -> Op[None]:
    """Restore a `configure` that the catalog lost in a failover, from the shards' copies.

    It gets a new revision, so that every client reloads it. If the catalog has changed since `stale` was
    read, nothing happens.
    """
    shards = handle.shards
    revision = max((yield from read_revisions(handle, shards)))
    shard_definitions = yield from handle.executor.execute_all(
        [build_command(s.slot, "HGET", s.metadata_key, "definition") for s in shards]
    )
    candidates = [
        stale,
        *(definition.decode_definition(handle.name, each) for each in shard_definitions if each),
    ]
    newest = max(candidates, key=lambda each: each.revision)
    recovered = replace(newest, format=stale.format, name=stale.name, revision=revision + 1)
    yield from scripts.swap_definition(handle.session, stale, expected=stale.encode(), new=recovered.encode())
    yield from reload_definition(handle)


def increment_revision(handle: BoardHandle) -> Op[None]:
    """Make every shard refuse the handle's current revision, without changing an option."""
    old = handle.definition
    while (current := handle.definition).revision <= old.revision:
        catalog = CatalogKeys(handle.session.prefix)
        stored = yield from handle.executor.execute(
            build_command(catalog.slot, "HGET", catalog.boards, handle.name)
        )
        if stored and definition.decode_definition(handle.name, stored) == current:
            new = replace(current, revision=old.revision + 1)
            yield from scripts.swap_definition(handle.session, current, expected=stored, new=new.encode())
        yield from reload_definition(handle)
    yield from scripts.update_revisions(handle.session, handle.shards, handle.definition)


def reload_definition(handle: BoardHandle) -> Op[None]:
    catalog = CatalogKeys(handle.session.prefix)
    started_us, started_monotonic_s = handle.get_time_us(), time.monotonic()
    stored = yield from handle.executor.execute(
        build_command(catalog.slot, "HGET", catalog.boards, handle.name)
    )
    current = yield from migrate_definition(handle.session, stored, handle.name)
    if not current or current.id != handle.definition.id:
        raise BoardNotFound(f"board {handle.name!r} was dropped" + (" and made again" if current else ""))
    if current != handle.definition:
        handle.apply_definition(current)
    handle.definition_read_us, handle.definition_read_monotonic_s = started_us, started_monotonic_s
