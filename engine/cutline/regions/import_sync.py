"""Replicates the import history, so that a file is counted once whichever region imports it."""

from collections.abc import Sequence

from cutline.ops.core import import_history, import_jobs, period_states, replication_status
from cutline.ops.core.import_history import Entries
from cutline.regions.replicas import RegionReplica
from cutline.storage.outboxes import OutboxPosition


class ImportSync:
    """A snapshot of the history is delivered only after the rows that it describes.

    Otherwise the loss of the source region would leave the target refusing a file whose rows it lacks.
    """

    def __init__(self, source: RegionReplica, target: RegionReplica) -> None:
        self._source, self._target = source, target
        self._revision: int | None = None
        #: The snapshot that is waiting, and each shard's outbox position after it was taken.
        self._pending: tuple[Entries, list[int]] | None = None

    def take_snapshot(self) -> None:
        """Read the source's history, unless it is unchanged or a snapshot is still pending."""
        source = self._source
        if self._pending or not import_history.has_history(source.handle.options):
            return
        if source.run(import_history.get_revision(source.handle)) == self._revision:
            return
        self._revision, entries = source.run(import_history.read_history(source.handle, with_periods=False))
        if own_entries := _select_own_entries(source, entries):
            self._pending = (
                own_entries,
                [
                    each.head.offset
                    for each in source.run(replication_status.read_replication_states(source.handle))
                ],
            )

    def deliver_snapshot(self, positions: Sequence[OutboxPosition]) -> None:
        """Install the pending snapshot if `positions`, the target's in each outbox, have reached it."""
        if self._pending and all(
            x.offset >= head for x, head in zip(positions, self._pending[1], strict=True)
        ):
            self._target.run(import_history.install_entries(self._target.handle, self._pending[0], None))
            self._pending = None


def _select_own_entries(replica: RegionReplica, entries: Entries) -> Entries:
    """Omit the jobs of other regions, whose rows are relayed on those regions' own routes."""
    return {job: entry for job, entry in entries.items() if entry.record.region in ("", replica.region)}


def seed_history(
    draft: RegionReplica, source: RegionReplica, before: Entries, old: RegionReplica | None
) -> None:
    """Give `draft` its import history. `before` is that of `source` before its last rows were copied.

    `old` is the region's previous replica, if `source` has received all of its writes.
    """
    periods = draft.run(period_states.list_stored_periods(draft.handle))
    entries = import_history.reconcile_entries(
        before, source.run(import_history.read_history(source.handle)).entries
    )
    if old:
        own_entries = _select_own_entries(old, old.run(import_history.read_history(old.handle)).entries)
        entries |= own_entries
        # The shards are the same, so an interrupted job resumes from its checkpoints.
        if not all(entry.is_complete for entry in own_entries.values()):
            for period in periods:
                draft.run(
                    import_jobs.restore_period_imports(
                        draft.handle, period, old.run(import_jobs.read_period_imports(old.handle, period))
                    )
                )
    draft.run(import_history.install_entries(draft.handle, entries, periods))
