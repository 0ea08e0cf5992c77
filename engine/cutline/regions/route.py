"""Relays one board's changes from one region to another."""

import time

from cutline.errors import Conflict, CutlineError
from cutline.ops.core import replication_status, revisions
from cutline.ops.core.requests import (
    HistoryLost,
    PeriodsChanged,
    PositionConflict,
    execute_requests,
    try_execute_requests,
)
from cutline.ops.period_tasks import promoter
from cutline.regions import player_removal, side_effects
from cutline.regions.import_sync import ImportSync
from cutline.regions.moderation import BanMirror
from cutline.regions.replicas import RegionReplica
from cutline.regions.replication_batch import ReplicationBatchBuilder
from cutline.storage.keys import Shard
from cutline.storage.outboxes import OVERRIDE_EXEMPT_PERIODS, OVERRIDE_KIND, OutboxEntry, OutboxPosition
from cutline.storage.scripts import regions
from cutline.storage.scripts.regions import Acknowledgement, ApplyResult, OutboxPage, OutboxRange

#: These limits keep the script that applies a batch to a few milliseconds.
_CHANGES_PER_CALL, _OVERRIDES_PER_CALL = 1000, 100
#: How often an idle route tells its target that no change is pending.
_HEARTBEAT_S = 5.0
#: How long a shard keeps the submits that every region has acknowledged, in case a failover loses an
#: acknowledgement.
SUBMIT_LOG_GRACE_US = 30_000_000


class ReplicationGap(Conflict):
    """The source's outbox does not continue from the target's position."""


class HistoryBroken(ReplicationGap):
    """The target cannot merge the source's next change exactly. Only a forced route continues."""


class ReplicationRoute:
    """With `forced`, a change is applied even if the target no longer keeps the submits it conflicts with."""

    def __init__(self, source: RegionReplica, target: RegionReplica, *, forced: bool = False) -> None:
        self.source, self.target = source, target
        self._batch_builder = ReplicationBatchBuilder(source, target)
        self._positions: list[OutboxPosition] | None = None
        self._heartbeat_due, self._forced = 0.0, forced
        #: By shard index: a position of the source's outbox, and its acknowledgement as of that position.
        self._acknowledgements: dict[int, tuple[int, Acknowledgement]] = {}
        #: Each shard's position in the source's outbox, as of the last step.
        self.head_offsets: list[int] = []
        self._imports, self._bans = ImportSync(source, target), BanMirror(source, target)
        source.check_same_options(target)
        side_effects.reapply_database_bans(target)

    def get_positions(self) -> list[OutboxPosition]:
        if self._positions is None:
            states = self.target.run(replication_status.read_replication_states(self.target.handle))
            self._positions = [each.get_progress(self.source.region).position for each in states]
        return self._positions

    def drain_outboxes(self) -> int:
        """Relay every change that the source has now, and return their number."""
        self._positions, self._heartbeat_due = None, 0.0
        relayed_count, heads = self.relay_batch(), self.head_offsets
        while any(position.offset < head for position, head in zip(self.get_positions(), heads, strict=True)):
            relayed_count += self.relay_batch()
        # The source learns the target's position only with the next batch.
        return relayed_count + self.relay_batch() if relayed_count else 0

    def relay_batch(self) -> int:
        """Relay one batch for each shard, and return the number of changes."""
        try:
            return self._relay_batch()
        except PositionConflict, PeriodsChanged:
            # Another relay has applied the batch first, or the board has gained a period.
            self._positions = None
            return 0
        except HistoryLost as error:
            self._positions = None
            source, target, board = self.source.region, self.target.region, self.source.handle.name
            raise HistoryBroken(
                f"region {source!r} has a set, a remove or a keyed submit on board {board!r} that conflicts "
                f"with submits which {target!r} no longer keeps, because more than relay_limit changes have "
                f"followed them. Seed {source!r} from {target!r}"
            ) from error
        except BaseException:
            self._positions = None
            raise

    def _relay_batch(self) -> int:
        source, target, positions = self.source, self.target, self.get_positions()
        is_heartbeat = time.monotonic() >= self._heartbeat_due
        if is_heartbeat:
            target.run(revisions.reload_definition(target.handle))
            self._imports.take_snapshot()
        others = source.handle.definition.other_regions
        read_requests = [
            regions.build_read_outbox_request(
                shard, target.region, position.offset, _CHANGES_PER_CALL, others
            )
            for shard, position in zip(source.handle.shards, positions, strict=True)
        ]
        pages = source.run(execute_requests(source.handle, read_requests))
        source.check_same_options(target)
        self.head_offsets, requests, sent, gap_error = [each.head.offset for each in pages], [], [], None
        for shard, position, each in zip(target.handle.shards, positions, pages, strict=True):
            if (each.entries[0].start if each.entries else each.head) != position:
                gap_error = self._build_gap_error(shard, position, each)
            elif each.entries or is_heartbeat:
                entries = _limit_overrides(each.entries)
                end_position = entries[-1].end if entries else position
                outbox_range = OutboxRange(
                    source.region,
                    position,
                    end_position,
                    dict(entry.end for entry in entries if entry.overrides),
                    target.handle.definition.other_regions,
                    self._pop_acknowledgement(shard, each, end_position),
                    SUBMIT_LOG_GRACE_US,
                    is_heartbeat,
                    self._forced,
                )
                batch = self._batch_builder.build_batch(
                    entries, player_removal.clear_players(target, shard, entries)
                )
                requests.append(regions.build_apply_changes_request(shard, batch, outbox_range))
                sent.append((shard, entries, side_effects.begin_erasures(target, shard, entries)))
        relayed_count = 0
        replies = target.run(try_execute_requests(target.handle, requests)) if requests else []
        for (shard, _, _), reply in zip(sent, replies, strict=True):
            if not isinstance(reply, CutlineError):
                relayed_count += reply.position.offset - positions[shard.index].offset
                positions[shard.index] = reply.position
        applied = [reply for reply in replies if isinstance(reply, ApplyResult)]
        period_shards = [period_shard for request in requests for period_shard in request.period_shards]
        target.run(
            promoter.run_inline_maintenance(
                target.handle, period_shards, any(each.cleanup_due for each in applied)
            )
        )
        if is_heartbeat:
            self._heartbeat_due = time.monotonic() + _HEARTBEAT_S
        if any(each.has_settled_overrides for each in applied):
            self._heartbeat_due = 0.0
        side_effects.apply_side_effects(
            source,
            target,
            [entry for _, entries, _ in sent for entry in entries],
            is_heartbeat=is_heartbeat,
            moved=any(each.has_pending_moves for each in applied),
        )
        for shard, entries, has_erasures in sent:
            if has_erasures:
                side_effects.finish_erasures(target, shard, entries)
        if error := next((each for each in [*replies, gap_error] if isinstance(each, CutlineError)), None):
            raise error
        self._imports.deliver_snapshot(positions)
        kinds = {x[OVERRIDE_KIND] for _, entries, _ in sent for entry in entries for x in entry.overrides}
        if is_heartbeat or not kinds.isdisjoint((b"ban", b"unban")):
            self._bans.synchronize()
        return relayed_count

    def _pop_acknowledgement(
        self, shard: Shard, page: OutboxPage, end_position: OutboxPosition
    ) -> Acknowledgement | None:
        """Return the newest acknowledgement that is valid at `to`, so a lagging route still delivers some."""
        newest = page.head.offset, page.acknowledgement
        position, acknowledgement = self._acknowledgements.setdefault(shard.index, newest)
        if end_position != page.head and end_position.offset < position:
            return None
        del self._acknowledgements[shard.index]
        return page.acknowledgement if end_position == page.head else acknowledgement

    def _build_gap_error(self, shard: Shard, position: OutboxPosition, page: OutboxPage) -> CutlineError:
        source, target, board = self.source.region, self.target.region, self.source.handle.name
        if (
            self.target.run(replication_status.read_replication_states(self.target.handle))[shard.index]
            .get_progress(source)
            .position
            != position
        ):
            return PositionConflict("another relay has advanced the target's position")
        first = page.entries[0].start if page.entries else page.head
        if first.offset > position.offset and (not page.entries or position.token < first.token):
            return ReplicationGap(
                f"region {target!r} lacks changes to board {board!r} that {source!r} no longer keeps. "
                f"Seed {target!r} from {source!r}"
            )
        return ReplicationGap(
            f"region {source!r} has lost changes to board {board!r} that it had passed on to {target!r}. "
            f"Seed {source!r} from {target!r}"
        )


def _limit_overrides(entries: list[OutboxEntry]) -> list[OutboxEntry]:
    """Truncate `entries` by weight. An override counts as many writes, and more for each exempt period."""
    weight = 0.0
    for count, entry in enumerate(entries, 1):
        weight += sum(1 + len(override[OVERRIDE_EXEMPT_PERIODS] or ()) / 20 for override in entry.overrides)
        if weight >= _OVERRIDES_PER_CALL:
            return entries[:count]
    return entries
