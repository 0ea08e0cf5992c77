"""The work that replicated changes require outside the script that applies them."""

from collections.abc import Sequence

from cutline.ops.admin import bans, erasure_cleanup
from cutline.ops.core import cursors, replication_status
from cutline.ops.period_tasks import retention
from cutline.ops.read import ban_list
from cutline.ops.write import moves
from cutline.regions import moderation
from cutline.regions.replicas import RegionReplica
from cutline.storage.codec.values import decode_id, encode_id
from cutline.storage.keys import CatalogKeys, Shard
from cutline.storage.outboxes import (
    OVERRIDE_ENCODED_ID,
    OVERRIDE_KIND,
    OVERRIDE_NUMBER,
    OVERRIDE_REGION,
    OutboxEntry,
)


def begin_erasures(target: RegionReplica, shard: Shard, entries: Sequence[OutboxEntry]) -> bool:
    """Apply the new erasures in `entries` outside the board, and return whether there were any.

    Runs before `entries` are applied, so a relay crash cannot skip it.
    """
    erasures = [
        override for entry in entries for override in entry.overrides if override[OVERRIDE_KIND] == b"erase"
    ]
    if not erasures:
        return False
    version_vector = target.run(replication_status.read_replication_states(target.handle))[
        shard.index
    ].version_vector
    new = [x for x in erasures if version_vector.get(x[OVERRIDE_REGION].decode(), 0) < x[OVERRIDE_NUMBER]]
    moderation.forward_erasures(target, new)
    return bool(new)


def finish_erasures(target: RegionReplica, shard: Shard, entries: Sequence[OutboxEntry]) -> None:
    encoded_ids = [
        x[OVERRIDE_ENCODED_ID] for entry in entries for x in entry.overrides if x[OVERRIDE_KIND] == b"erase"
    ]
    target.run(erasure_cleanup.scrub_shard(target.handle, shard, encoded_ids))


def reapply_database_bans(target: RegionReplica, encoded_ids: Sequence[bytes] | None = None) -> None:
    """Ban again those of `encoded_ids`, by default all players, whom the region bans from every board."""
    handle, catalog = target.handle, CatalogKeys(target.handle.session.prefix)
    if encoded_ids is None:
        encoded_ids = target.run(cursors.scan_all(handle.executor, catalog.slot, "SSCAN", catalog.bans))
    players = list(map(decode_id, encoded_ids))
    for player in set(players) - target.run(ban_list.select_banned(handle, players)):
        if target.run(bans.get_database_ban(handle.session, encode_id(player))).applies_to(handle):
            target.run(bans.ban_encoded_id(handle, encode_id(player), "database"))


def apply_side_effects(
    source: RegionReplica,
    target: RegionReplica,
    entries: Sequence[OutboxEntry],
    *,
    is_heartbeat: bool,
    moved: bool,
) -> None:
    """Finish what `entries` began. With `is_heartbeat`, also finish what a crashed relay has left."""
    handle, overrides = target.handle, [override for entry in entries for override in entry.overrides]
    if unbanned_ids := [
        override[OVERRIDE_ENCODED_ID] for override in overrides if override[OVERRIDE_KIND] == b"unban"
    ]:
        reapply_database_bans(target, unbanned_ids)
    if is_heartbeat or moved:
        target.run(moves.apply_pending_moves(handle))
    if is_heartbeat or overrides:
        target.run(bans.recover_bans(handle, wait=False))
    if is_heartbeat and handle.options.retain is not None:
        target.run(
            retention.replicate_expiry(handle, source.run(retention.read_newest_dropped(source.handle)))
        )
