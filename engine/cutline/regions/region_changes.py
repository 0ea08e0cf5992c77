"""Seeds and retires regions, without losing a write that any region has accepted."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Database
from cutline.client.lease_thread import hold_lease
from cutline.errors import BoardNotFound, Conflict, CutlineError, InvalidInput, Unavailable
from cutline.model.keywords import format_keyword
from cutline.ops.admin import bans, catalog, configuration, erasure, erasure_log
from cutline.ops.core import import_history, period_states, replication_status
from cutline.ops.core.handle import BoardView
from cutline.ops.period_tasks import locks
from cutline.ops.transfer import restore
from cutline.regions import import_sync, moderation, side_effects
from cutline.regions.replicas import RegionReplica
from cutline.regions.route import HistoryBroken, ReplicationGap, ReplicationRoute
from cutline.regions.seed import Seeder
from cutline.storage import outboxes
from cutline.transport.deadline import Deadline
from cutline.transport.effects import build_command

#: How long a seed waits for a journal worker that stores nothing, and how often it checks.
_JOURNAL_TIMEOUT_S, _JOURNAL_POLL_S = 5.0, 0.05

type DatabasesByRegion = Mapping[str, Database]


def _open_replicas(databases: DatabasesByRegion, first: RegionReplica, leaving: str) -> list[RegionReplica]:
    """Open the replicas of every region except `leaving`. A region that is not seeded yet has none."""
    names, replicas = [name for name in first.handle.options.regions if name != leaving], []
    if missing := [name for name in names if name not in databases]:
        raise InvalidInput(f"this needs every region of the board, and {missing[0]!r} is not given", "region")
    for name in names:
        with suppress(BoardNotFound):
            replicas.append(
                first
                if name == first.region
                else RegionReplica.open(name, databases[name], first.handle.name)
            )
    return replicas


@contextmanager
def _hold_board_lock(replica: RegionReplica) -> Iterator[None]:
    lock_owner = f"handover:{replica.handle.definition.id}"
    with hold_lease(replica.driver, replica.handle.session, lock_owner):
        replica.run(locks.lock_board(replica.handle, lock_owner))
        try:
            yield
        finally:
            with suppress(CutlineError):
                replica.run(locks.unlock_board(replica.handle, lock_owner))


def _drain_to_others(old: RegionReplica, others: list[RegionReplica], discard: bool) -> bool:
    """Relay the writes of `old`. Return whether a merge was inexact, after which `others` may differ."""
    is_inexact = False
    if not any(each.head.offset for each in old.run(replication_status.read_replication_states(old.handle))):
        return False
    for other in others:
        try:
            ReplicationRoute(old, other).drain_outboxes()
        except ReplicationGap as error:
            if not discard:
                raise Conflict(
                    f"region {old.region!r} has writes that cannot reach {other.region!r}. "
                    f"Pass {format_keyword('discard', True)} to go on without them. The cause: {error}"
                ) from error
            if isinstance(error, HistoryBroken):
                is_inexact = True
                ReplicationRoute(old, other, forced=True).drain_outboxes()
    return is_inexact


def _wait_until_journal_is_drained(old: RegionReplica) -> None:
    """Wait until the changes now in the journal's streams are drained, since a seed deletes them."""
    handle = old.handle
    timeout_s = min(_JOURNAL_TIMEOUT_S, handle.session.settings.timeout)
    newest = [build_command(s.slot, "XREVRANGE", s.journal_key, "+", "-", "COUNT", 1) for s in handle.shards]
    oldest = [
        build_command(shard.slot, "XRANGE", shard.journal_key, "-", reply[0][0], "COUNT", 1)
        for shard, reply in zip(handle.shards, old.run(handle.executor.execute_all(newest)), strict=True)
        if reply
    ]
    previous, deadline = None, Deadline(timeout_s)
    while any(waiting := old.run(handle.executor.execute_all(oldest))):
        if waiting != previous:
            previous, deadline = waiting, Deadline(timeout_s)
        elif deadline.has_expired():
            raise Conflict(
                f"the journal of board {handle.name!r} in region {old.region!r} still holds "
                f"{old.run(catalog.read_journal_backlog(handle)):,} changes. Run its worker during the seed, "
                f"or pass {format_keyword('discard', True)}"
            )
        time.sleep(_JOURNAL_POLL_S)


def _find_diverged_regions(
    lost: str, reference: RegionReplica, others: list[RegionReplica]
) -> tuple[list[str], list[str]]:
    """Return the regions that have more of the writes of `lost` than `reference`, and those with fewer."""
    offsets = {
        x.region: [
            each.get_progress(lost).position.offset
            for each in x.run(replication_status.read_replication_states(x.handle))
        ]
        for x in others
    }
    pairs = {name: list(zip(offsets[name], offsets[reference.region], strict=True)) for name in offsets}
    return (
        [
            name
            for name in offsets
            if any(offset > reference_offset for offset, reference_offset in pairs[name])
        ],
        [
            name
            for name in offsets
            if any(offset < reference_offset for offset, reference_offset in pairs[name])
        ],
    )


def seed_region(
    databases: DatabasesByRegion, board: str, region: str, source_name: str, discard: bool
) -> list[str]:
    source = RegionReplica.open(source_name, databases[source_name], board)
    if region == source_name or region not in source.handle.options.regions:
        problem = f"{region!r} is not among the other regions of board {board!r} in {source_name!r}"
        raise InvalidInput(f"{problem}. Add a new one with configure first, in each region", "region")
    others, (driver, session) = _open_replicas(databases, source, region), get_backend(databases[region])
    try:
        old = RegionReplica(region, driver, driver.run(catalog.open_board(session, board)).handle)
    except BoardNotFound:
        old = None
    if old and not old.handle.options.regions and not discard:
        raise Conflict(
            f"{region!r} has a board {board!r} without regions. "
            f"Drop it, or pass {format_keyword('discard', True)}"
        )
    old_replica = old if old and old.handle.options.regions else None
    keeps_journal = old is not None and old.handle.options.journal and not discard
    if old and keeps_journal:
        _wait_until_journal_is_drained(old)
    is_inexact = bool(old_replica) and _drain_to_others(
        RegionReplica.open(region, databases[region], board), others, discard
    )
    moderation.restore_own_bans(source, region, databases[region])
    options = driver.run(restore.restrict_to_available_sketches(session, source.handle.options))
    if old:
        options = options.replace({x: getattr(old.handle.options, x) for x in ("journal", "journal_limit")})
    with ExitStack() as stack:
        lease_name = f"seed:{source.handle.definition.id}"
        stack.enter_context(hold_lease(source.driver, source.handle.session, lease_name, exclusive=True))
        stack.enter_context(hold_lease(driver, session, restore.get_draft_lease_name(board)))
        created_us = source.handle.definition.created_us
        draft = RegionReplica(
            region, driver, driver.run(restore.create_draft_board(session, board, options, created_us))
        )
        draft.run(bans.clear_bans(draft.handle))
        (seeder := Seeder(source, draft)).copy_records()
        if old_replica:
            is_inexact |= _drain_to_others(old_replica, others, discard)
            seeder.replay_changes()
        locked_us = driver.run(erasure_log.read_catalog_time_us(session))
        if old_replica:
            stack.enter_context(_hold_board_lock(old_replica))
            is_inexact |= _drain_to_others(old_replica, others, discard)
        if old and keeps_journal:
            _wait_until_journal_is_drained(old)
        ahead, behind = _find_diverged_regions(region, source, others)
        # If each region has writes that the other lacks, no choice of source preserves them all.
        if better_sources := [name for name in ahead if name not in behind or not discard]:
            raise Conflict(
                f"{better_sources[0]!r} has writes of {region!r} that {source_name!r} lacks. Seed from there"
            )
        for other in (x for x in others if x is not source):
            # A region that is ahead may be forwarding overrides whose numbers the new replica would reuse.
            # The new replica must also have every submit that the old one has acknowledged.
            with suppress(*([] if other.region in ahead else [ReplicationGap])):
                ReplicationRoute(other, source).drain_outboxes()
        imports = source.run(import_history.read_history(source.handle)).entries
        seeder.finish_seeding()
        for other in (x for x in others if x is not source):
            # The new replica starts with the source's overrides, so every region must receive those before
            # any of its writes.
            with suppress(ReplicationGap):
                ReplicationRoute(source, other).drain_outboxes()
        inherited_erasures = moderation.seed_erasures(source, draft, old_replica)
        import_sync.seed_history(draft, source, imports, None if discard else old_replica)
        driver.run(
            restore.replace_board(draft.handle, old and old.handle, source.handle.definition, options, region)
        )
    seeded = RegionReplica.open(region, databases[region], board)
    # An erasure bypasses the board lock, so one may have reached only the old replica.
    periods = seeded.run(period_states.list_stored_periods(seeded.handle))
    seeded.run(erasure.apply_erasures_since(seeded.handle, periods, locked_us, inherited_erasures))
    side_effects.reapply_database_bans(seeded)
    return sorted({*ahead, *behind, *(x.region for x in others if is_inexact and x is not source)})


def retire_region(databases: DatabasesByRegion, board: str, region: str, discard: bool) -> list[str]:
    remaining_replicas = []
    for name in (name for name in databases if name != region):
        with suppress(BoardNotFound, Conflict):
            remaining_replicas.append(RegionReplica.open(name, databases[name], board))
    if not (peers := [each for each in remaining_replicas if region in each.handle.options.regions]):
        raise InvalidInput(
            f"none of the other regions given has {region!r} as a region of board {board!r}", "region"
        )
    others = _open_replicas(databases, peers[0], region)
    with ExitStack() as stack:
        old, is_inexact = None, False
        try:
            # A region that lacks the board, or whose board has no regions, has nothing left to relay.
            with suppress(BoardNotFound, Conflict):
                old = RegionReplica.open(region, databases[region], board)
        except (Unavailable, KeyError) as error:
            if not discard:
                raise Conflict(
                    f"region {region!r} cannot be reached, and may have writes that the others lack. "
                    f"Pass {format_keyword('discard', True)} to retire it without them"
                ) from error
        if old:
            for other in peers:
                # After a replication gap, only the erasures are delivered, below.
                with suppress(Conflict):
                    ReplicationRoute(other, old).drain_outboxes()
            is_inexact = _drain_to_others(old, peers, discard)
            stack.enter_context(_hold_board_lock(old))
            is_inexact |= _drain_to_others(old, peers, discard)
            missed = [x for other in peers for x in moderation.list_missed_erasures(other, region, old)]
            old.run(configuration.change_options(BoardView(old.handle), {"regions": ()}, retiring=True))
    if old:
        moderation.forward_erasures(old, missed)
    reference = max(
        others,
        key=lambda x: sum(
            y.get_progress(region).position.offset
            for y in x.run(replication_status.read_replication_states(x.handle))
        ),
    )
    ahead, behind = _find_diverged_regions(region, reference, others)
    diverged = {*ahead, *behind, *(x.region for x in others if is_inexact and x is not reference)}
    for each in (x for x in others if x.region in diverged):
        shards = zip(
            each.handle.shards, each.run(replication_status.read_replication_states(each.handle)), strict=True
        )
        each.run(
            each.handle.executor.execute_all(
                [outboxes.build_force_reseed_call(*pair, reference.region) for pair in shards]
            )
        )
    for each in peers:
        remaining_regions = [name for name in each.handle.options.regions if name != region]
        each.run(
            configuration.change_options(
                BoardView(each.handle),
                {"regions": remaining_regions if len(remaining_regions) > 1 else ()},
                retiring=True,
            )
        )
    return sorted(diverged)
