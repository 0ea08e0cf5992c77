"""Creates, opens, lists and drops boards."""

import random
import reprlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Unpack

from cutline.errors import (
    BoardExists,
    BoardNotFound,
    Conflict,
    CutlineError,
    FormatError,
    InvalidInput,
    UnsuitableServer,
)
from cutline.model import periods
from cutline.model.keywords import format_keyword
from cutline.model.options import BoardOptions, Options
from cutline.ops.admin import bans
from cutline.ops.core import cursors, leases, period_states, replication_status, revisions
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.period_tasks import drops, locks
from cutline.storage import definition, scripts
from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import CatalogKeys
from cutline.transport.effects import Op, build_command
from cutline.transport.nodes import Node
from cutline.transport.redispy import key_slot
from cutline.transport.session import Session

MAX_BOARD_NAME_LENGTH = 128
DEFAULT_CLUSTER_SHARDS = 16
#: A restore or a seed builds a draft board under a temporary name. Its lease has this prefix and that name.
DRAFT_LEASE_PREFIX = "draft:"

#: Returns the reason why dropping a board would lose changes, or an empty string.
type _DropCheck = Callable[[BoardHandle], Op[str]]


def _check_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_BOARD_NAME_LENGTH or not name.isprintable():
        raise InvalidInput(
            f"a board's name is 1 to {MAX_BOARD_NAME_LENGTH} printable characters, not {reprlib.repr(name)}",
            "board",
        )
    return name


def read_stored_definition(session: Session, name: str) -> Op[bytes]:
    catalog = CatalogKeys(session.prefix)
    _check_name(name)
    yield from session.ensure_ready()
    return (
        yield from session.executor.execute(build_command(catalog.slot, "HGET", catalog.boards, name))
    ) or b""


def _check_modules(session: Session, name: str, options: Options) -> Op[None]:
    available = yield from session.ensure_ready()
    missing = [sketch for sketch in options.sketches if sketch not in ("bands", *available)]
    if missing:
        raise UnsuitableServer(
            f"board {name!r} uses the {' and '.join(missing)} sketch, and this server lacks the RedisBloom "
            "module. Use Redis 8 or Redis Stack, or for the embedded server install cutline[stack]"
        )


def _open_stored_board(session: Session, name: str, stored: bytes) -> Op[BoardView]:
    board = yield from revisions.migrate_definition(session, stored, name)
    if board is None:
        raise BoardNotFound(f"there is no board named {name!r}")
    yield from _check_modules(session, board.name, board.options)
    if board.options.regions and session.settings.region not in (None, board.region):
        raise Conflict(
            f"board {name!r} here is that of region {board.region!r}, not of {session.settings.region!r}"
        )
    view = BoardView(BoardHandle(session, board))
    # Reading the bucket counts now keeps the first write to one round trip.
    handle = view.handle
    yield from period_states.read_states(
        handle,
        [x for period in view.get_write_periods() for x in period_states.get_period_shards(handle, period)],
    )
    return view


def open_board(session: Session, name: str) -> Op[BoardView]:
    return (yield from _open_stored_board(session, name, (yield from read_stored_definition(session, name))))


def list_boards(session: Session) -> Op[list[str]]:
    catalog = CatalogKeys(session.prefix)
    yield from session.ensure_ready()
    flat_reply = yield from cursors.scan_all(session.executor, catalog.slot, "HSCAN", catalog.boards)
    return sorted({name.decode() for name in flat_reply[::2]})


def list_definitions(session: Session) -> Op[list[BoardDefinition]]:
    catalog = CatalogKeys(session.prefix)
    yield from session.ensure_ready()
    flat_reply = yield from session.executor.execute(build_command(catalog.slot, "HGETALL", catalog.boards))
    definitions = []
    for name, stored in zip(flat_reply[::2], flat_reply[1::2], strict=True):
        definitions.append((yield from revisions.migrate_definition(session, stored, name.decode())))
    return list(filter(None, definitions))


def run_on_every_board[T](
    session: Session,
    work: Callable[[BoardHandle], Op[T]],
    includes_board: Callable[[BoardHandle], bool] | None = None,
) -> Op[tuple[dict[str, T], list[CutlineError]]]:
    """Run `work` on every board, even after an error. Return the non-empty results and the errors."""
    results: dict[str, T] = {}
    failures: list[CutlineError] = []
    visited: set[str] = set()
    # A restore renames its draft board when it finishes, so the list is read until it has no new name.
    while names := [name for name in (yield from list_boards(session)) if name not in visited]:
        for name in names:
            try:
                handle = (yield from open_board(session, name)).handle
                if (not includes_board or includes_board(handle)) and (result := (yield from work(handle))):
                    results[name] = result
            except BoardNotFound:
                pass
            except CutlineError as error:
                failures.append(error)
            visited.add(name)
    return results, failures


def _choose_hash_tags(session: Session, shards: int) -> tuple[str, ...]:
    """Return hash tags that are spread evenly over the primaries, and over the slots of each."""
    nodes = session.executor.nodes
    candidates = {f"{n:x}" for n in random.SystemRandom().sample(range(1 << 20), 64 * shards)}
    by_node: dict[Node, list[str]] = {}
    for slot, tag in sorted((key_slot(tag.encode()), tag) for tag in candidates):
        by_node.setdefault(nodes.get_node(slot), []).append(tag)
    groups = [tags for tags in by_node.values() if len(tags) * len(by_node) >= shards]
    random.SystemRandom().shuffle(groups)
    chosen = []
    for index, tags in enumerate(groups):
        count = len(range(index, shards, len(groups)))
        chosen += [tags[(2 * i + 1) * len(tags) // (2 * count)] for i in range(count)]
    return tuple(chosen)


def create_board(session: Session, name: str, **given: Unpack[BoardOptions]) -> Op[BoardView]:
    return create_board_as_of(session, name, given, None)


def create_board_as_of(
    session: Session, name: str, given: Mapping[str, Any], created_us: int | None
) -> Op[BoardView]:
    """Create or open a board whose timestamps are stored relative to `created_us`, by default now."""
    Options().replace(given)
    stored = yield from read_stored_definition(session, name)
    while not stored:
        modules = yield from session.ensure_ready()
        defaults = Options(
            shards=DEFAULT_CLUSTER_SHARDS if session.clustered else 1, sketches=("bands", *modules)
        )
        stored = yield from _try_create_board(session, name, defaults.replace(given), created_us)
    existing = definition.decode_definition(name, stored)
    existing_options = existing.options
    check_same_options(
        existing,
        Options(
            shards=existing_options.shards,
            sketches=existing_options.sketches,
            durations=existing_options.durations,
        ).replace(given),
    )
    return (yield from _open_stored_board(session, name, stored))


def resolve_own_region(session: Session, options: Options) -> str:
    region = session.settings.region
    if options.regions and region not in options.regions:
        problem = (
            f"{region!r} is not one of"
            if region
            else f"connect with {format_keyword('region')}, to say which this is of"
        )
        raise InvalidInput(f"{problem} the board's regions: {', '.join(options.regions)}", "region")
    return (options.regions and region) or ""


def _try_create_board(session: Session, name: str, options: Options, created_us: int | None) -> Op[bytes]:
    """Return the definition that is now stored under `name`, or b"" if the database's bans have changed."""
    yield from _check_modules(session, name, options)
    tags = _choose_hash_tags(session, options.shards)
    new = BoardDefinition(
        definition.FORMAT_VERSION,
        name,
        secrets.token_urlsafe(6),
        1,
        created_us or session.get_server_time_us(),
        tags,
        options,
        region=resolve_own_region(session, options),
    )
    # The shards are created first, so a client that finds the definition also finds them and their bans.
    handle = BoardHandle(session, new)
    yield from session.executor.execute_all(
        [build_command(s.slot, "SET", s.revision_key, 1, writes=True) for s in handle.shards]
    )
    last_ban = yield from bans.inherit_database_bans(handle)
    stored = yield from scripts.swap_definition(
        session, new, expected=b"", new=new.encode(), last_ban=last_ban
    )
    if not stored or definition.decode_definition(name, stored).id != new.id:
        yield from drops.delete_board_keys(handle)
    return stored


def check_same_options(existing: BoardDefinition, requested: Options) -> None:
    differences = existing.options.find_differences(requested)
    if periods.are_periods_compatible(existing.options.periods, requested.periods, existing.amended):
        differences.pop("periods", None)
    if existing.region:
        # Regions are added and retired without a change to the programs that call `create_board`.
        differences.pop("regions", None)
    if differences:
        description = "; ".join(
            f"{option} is {old!r}, not {new!r}" for option, (old, new) in differences.items()
        )
        raise BoardExists(f"board {existing.name!r} exists with other options: {description}")


def drop_board(
    session: Session, name: str, *, discard: bool = False, discard_journal: bool = False
) -> Op[None]:
    checks: list[_DropCheck] = [] if discard else [_explain_unrelayed]
    return _drop_board(
        session, name, None, checks if discard or discard_journal else [*checks, _explain_undrained]
    )


def drop_board_by_handle(handle: BoardHandle) -> Op[None]:
    """Drop the board of `handle`, but not a later board that has the same name."""
    return _drop_board(
        handle.session, handle.name, handle.definition.id, [_explain_unrelayed, _explain_undrained]
    )


def _drop_board(session: Session, name: str, board_id: str | None, checks: Sequence[_DropCheck]) -> Op[None]:
    while True:
        stored = yield from read_stored_definition(session, name)
        if not stored or board_id not in (None, definition.decode_definition(name, stored).id):
            raise BoardNotFound(f"there is no board named {name!r}" + " any more" * bool(board_id))
        handle = BoardHandle(session, definition.decode_definition(name, stored))
        has_backlogs = handle.options.journal or handle.options.regions
        lock_owner = f"drop:{handle.definition.id}" if checks and has_backlogs else ""
        if lock_owner:
            lease = leases.Lease(session, lock_owner)
            yield from lease.acquire_or_renew()
            yield from _lock_if_drained(handle, lock_owner, checks)
        remaining = yield from scripts.swap_definition(session, handle.definition, expected=stored, new=b"")
        if lock_owner:
            yield from lease.release()
        if not remaining or definition.decode_definition(name, remaining).id != handle.definition.id:
            break
    yield from recover_board_drops(session)


def read_journal_backlog(handle: BoardHandle) -> Op[int]:
    commands = [build_command(shard.slot, "XLEN", shard.journal_key) for shard in handle.shards]
    return sum((yield from handle.executor.execute_all(commands)))


def _explain_undrained(handle: BoardHandle) -> Op[str]:
    if not (handle.options.journal and (backlog := (yield from read_journal_backlog(handle)))):
        return ""
    return (
        f"the journal of board {handle.name!r} still holds {backlog:,} changes. Drain it first, "
        f"or pass {format_keyword('discard_journal', True)}"
    )


def _explain_unrelayed(handle: BoardHandle) -> Op[str]:
    for region in (yield from replication_status.describe_regions(handle)):
        if region.backlog:
            return (
                f"region {region.name!r} still lacks {region.backlog:,} changes to board {handle.name!r}. "
                f"Let the relay catch up first, or drop the board with {format_keyword('discard', True)}"
            )
    return ""


def _run_checks(handle: BoardHandle, checks: Sequence[_DropCheck]) -> Op[str]:
    for check in checks:
        if problem := (yield from check(handle)):
            return problem
    return ""


def _lock_if_drained(handle: BoardHandle, lock_owner: str, checks: Sequence[_DropCheck]) -> Op[None]:
    """Lock the board if it passes `checks`, so that it accepts no write between them and the drop."""
    problem = yield from _run_checks(handle, checks)
    # A shard that has lost its keys already refuses writes, and its board must still be dropped.
    with suppress(FormatError):
        if not problem and "" in (yield from locks.read_board_lock_owners(handle)):
            yield from locks.lock_board(handle, lock_owner)
    if problem := problem or (yield from _run_checks(handle, checks)):
        with suppress(FormatError):
            yield from locks.unlock_board(handle, lock_owner)
        raise Conflict(problem)


def recover_board_drops(session: Session) -> Op[int]:
    """Delete the remaining keys of every dropped board, and return the number of such boards."""
    catalog = CatalogKeys(session.prefix)
    yield from session.ensure_ready()
    dropped = yield from session.executor.execute(build_command(catalog.slot, "HVALS", catalog.dropped))
    for stored in dropped:
        yield from drops.delete_board_keys(
            BoardHandle(session, definition.decode_definition("(dropped)", stored))
        )
    return len(dropped)
