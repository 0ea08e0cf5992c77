"""Wrappers of the scripts that take no board rules: the catalog scripts and the journal trim."""

from collections.abc import Mapping, Sequence

from cutline.storage.codec.values import compute_digest
from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import CatalogKeys, Shard
from cutline.storage.scripts.script import LuaScript
from cutline.transport.effects import Op
from cutline.transport.session import Session

# Each adds at most a few bytes, and a server at `maxmemory` needs them in order to free memory.
SWAP_DEFINITION = LuaScript("catalog/swap_definition", "allow-oom")
RENAME_BOARD = LuaScript("catalog/rename_board", "allow-oom")
UPDATE_REVISION = LuaScript("catalog/update_revision", "allow-oom")
UPDATE_LEASE = LuaScript("catalog/update_lease", "allow-oom")
RECORD_ERASURE = LuaScript("catalog/record_erasure", "allow-oom")
RECORD_BAN = LuaScript("catalog/record_ban", "allow-oom")
TRIM_JOURNAL = LuaScript("maintenance/trim_journal", "allow-oom")


def swap_definition(
    session: Session, definition: BoardDefinition, *, expected: bytes, new: bytes, last_ban: bytes = b""
) -> Op[bytes]:
    """Replace a board's stored definition if it equals `expected`. Return the definition now stored.

    Empty bytes mean no definition, so this also creates and drops boards. A board is created only if
    `last_ban` is still the number of the last change to the database's bans.
    """
    catalog = CatalogKeys(session.prefix)
    keys = [catalog.boards, catalog.dropped, catalog.pending_bans]
    return session.executor.execute(
        SWAP_DEFINITION.build_call(
            catalog.slot, keys, definition.name, expected, new, definition.id, last_ban
        )
    )


def rename_board(session: Session, old: BoardDefinition, new: BoardDefinition) -> Op[bytes]:
    """Move a board to an unused name. Return the definition now stored under that name, if any."""
    catalog = CatalogKeys(session.prefix)
    arguments = old.name, old.encode(), new.name, new.encode()
    return session.executor.execute(RENAME_BOARD.build_call(catalog.slot, [catalog.boards], *arguments))


def update_revisions(session: Session, shards: Sequence[Shard], definition: BoardDefinition) -> Op[list[int]]:
    """Update `shards` to `definition`. Return each one's revision, or 0 if it has lost its keys."""
    arguments = definition.revision, definition.encode()
    return session.executor.execute_all(
        [UPDATE_REVISION.build_call(s.slot, [s.revision_key, s.metadata_key], *arguments) for s in shards]
    )


def update_lease(session: Session, name: str, token: str, seconds: float, *, exclusive: bool) -> Op[bool]:
    """Acquire or renew a lease, or release it if `seconds` is 0. Return whether that succeeded.

    With `exclusive`, the call fails if another token has an unexpired lease.
    """
    catalog = CatalogKeys(session.prefix)
    call = UPDATE_LEASE.build_call(
        catalog.slot, [catalog.leases], name, token, int(seconds * 1000), "wait" * exclusive
    )
    return bool((yield from session.executor.execute(call)))


def record_erasure(
    session: Session, encoded_id: bytes, *, finished: bool, profile_key: bytes = b""
) -> Op[None]:
    """Record the start or the completion of an erasure. `profile_key` is a further profile to delete."""
    catalog = CatalogKeys(session.prefix)
    keys = [catalog.pending_erasures, catalog.erased, catalog.journals, catalog.erasures]
    start_arguments = [] if finished else [profile_key]
    yield from session.executor.execute(
        RECORD_ERASURE.build_call(
            catalog.slot, keys, encoded_id, compute_digest(encoded_id), *start_arguments
        )
    )


def record_ban(session: Session, encoded_id: bytes, action: bytes, region: str = "") -> Op[bool]:
    """Change the database's bans, and return whether they changed.

    `action` is b"ban", b"unban", or the number of a change that has reached every board. `region` is the
    other region that made the change, if any.
    """
    catalog = CatalogKeys(session.prefix)
    keys = [catalog.bans, catalog.pending_bans, catalog.remote_bans]
    call = RECORD_BAN.build_call(catalog.slot, keys, encoded_id, action, region)
    return bool((yield from session.executor.execute(call)))


def trim_journal(
    session: Session, last_entries: Mapping[Shard, tuple[str, str]], database_id: str
) -> Op[bool]:
    """Delete each shard's journal up to an entry, given by its id and SHA-1. Return whether all matched.

    With an empty `database_id`, the entries are only checked.
    """
    calls = []
    for shard, (entry_id, digest) in last_entries.items():
        milliseconds, _, number = entry_id.partition("-")
        arguments = entry_id, digest, f"{milliseconds}-{int(number) + 1}", database_id
        calls.append(TRIM_JOURNAL.build_call(shard.slot, [shard.journal_key, shard.metadata_key], *arguments))
    return all((yield from session.executor.execute_all(calls)))
