"""Applies one region's `db.erase` and `db.ban` to the boards of another region that are not shared."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Database
from cutline.ops.admin import catalog, database_bans, erasure, erasure_log
from cutline.ops.core import cursors, replication_status
from cutline.ops.core.handle import BoardHandle
from cutline.ops.transfer import restore
from cutline.regions.replicas import RegionReplica
from cutline.storage.codec.values import compute_digest, decode_id
from cutline.storage.outboxes import (
    OVERRIDE_ENCODED_ID,
    OVERRIDE_EXEMPT_PERIODS,
    OVERRIDE_KIND,
    OVERRIDE_NUMBER,
    OVERRIDE_REGION,
    unpack_msgpack,
)
from cutline.storage.scripts import ErasureScope


def _build_board_filter(
    target: RegionReplica, regions: Collection[str], excluded_boards: Collection[str] = ()
) -> Callable[[BoardHandle], bool]:
    """Return a filter for the boards that no region in `regions` replicates to, nor to their drafts."""
    shared_boards = [
        board.name
        for board in target.run(catalog.list_definitions(target.handle.session))
        if not set(regions).isdisjoint(board.options.regions)
    ]
    shared_boards += excluded_boards
    excluded = {*shared_boards, *map(restore.get_draft_name, shared_boards)}
    return lambda handle: handle.name not in excluded


def forward_erasures(
    target: RegionReplica, overrides: Sequence[list[Any]], excluded_boards: Collection[str] = ()
) -> None:
    """Erase these players from the target's profiles, and from the boards that the overrides do not reach.

    Such a board may replicate to further regions. The scope lists the regions already visited, so the
    forwarding terminates.
    """
    for override in overrides:
        visited, profile_key = override[OVERRIDE_EXEMPT_PERIODS] or ((), b"")
        scope = ErasureScope([name.decode() for name in (*visited, override[OVERRIDE_REGION])], profile_key)
        includes_board = _build_board_filter(target, scope.visited_regions, excluded_boards)
        target.run(
            erasure.erase_replicated(
                target.handle.session, override[OVERRIDE_ENCODED_ID], scope, includes_board
            )
        )


def list_missed_erasures(source: RegionReplica, region: str, old: RegionReplica | None) -> list[list[Any]]:
    """Return the erasures that `source` has applied and `region` has not.

    `old` is the replica of `region`, if any. The erasures are read from the pending overrides, since the
    outbox may have been trimmed past them.
    """
    states = source.run(replication_status.read_replication_states(source.handle))
    old_states = old.run(replication_status.read_replication_states(old.handle)) if old else []
    missed = []
    for shard, state in zip(source.handle.shards, states, strict=True):
        version_vectors = [state.get_progress(region).acknowledged]
        if len(old_states) == len(states):
            version_vectors.append(old_states[shard.index].version_vector)
        scan = cursors.scan_all(source.handle.executor, shard.slot, "HSCAN", shard.pending_overrides_key)
        for override in (x for packed in source.run(scan)[1::2] for x in unpack_msgpack(packed)):
            origin = override[OVERRIDE_REGION].decode()
            applied_count = max(vector.get(origin, 0) for vector in version_vectors)
            if override[OVERRIDE_KIND] == b"erase" and override[OVERRIDE_NUMBER] > applied_count:
                missed.append(override)
    return missed


def seed_erasures(
    source: RegionReplica, draft: RegionReplica, old: RegionReplica | None
) -> erasure_log.ErasureTimes:
    """Apply outside `draft` the erasures that it inherits from `source`, which no relay will deliver.

    Returns the times that this recorded in the draft's region. `draft` already reflects those erasures.
    """
    session, missed = draft.handle.session, list_missed_erasures(source, draft.region, old)
    source_times = source.run(erasure_log.read_erasures_since(source.handle.session, 0))
    draft.run(erasure_log.merge_erasure_times(session, source_times))
    forward_erasures(draft, missed, [source.handle.name])
    forwarded = {compute_digest(override[OVERRIDE_ENCODED_ID]) for override in missed}
    return {
        digest: at_us
        for digest, at_us in draft.run(erasure_log.read_erasures_since(session, 0)).items()
        if math.isfinite(at_us) and (digest in forwarded or source_times.get(digest) == at_us)
    }


class BanMirror:
    """Keeps the target's copy of the source's `db.bans()` up to date."""

    def __init__(self, source: RegionReplica, target: RegionReplica) -> None:
        self._source, self._target = source, target
        self._versions: list[bytes] | None = None

    def synchronize(self) -> None:
        source, target = self._source, self._target
        session = target.handle.session
        # The target's version shows a change by another relay, which may have read an older list.
        versions = [
            replica.run(database_bans.get_version(replica.handle.session)) for replica in (source, target)
        ]
        if versions != self._versions:
            mirrored = target.run(database_bans.list_remote_bans(session, source.region))
            banned = source.run(database_bans.list_own_bans(source.handle.session))
            for encoded_id in banned ^ mirrored:
                includes_board = _build_board_filter(target, [source.region])
                change = database_bans.change_remote_ban(
                    session, encoded_id, source.region, encoded_id in banned, includes_board
                )
                target.run(change)
            self._versions = versions
        target.run(database_bans.recover_database_bans(session, wait=False))


def restore_own_bans(source: RegionReplica, region: str, db: Database) -> None:
    """If `region` has lost its data, restore its `db.bans()` from the copy that `source` has."""
    driver, session = get_backend(db)
    if not driver.run(database_bans.get_version(session)):
        for encoded_id in source.run(database_bans.list_remote_bans(source.handle.session, region)):
            db.ban(decode_id(encoded_id))
