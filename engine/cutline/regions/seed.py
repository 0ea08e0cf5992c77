"""Rebuilds one region's replica of a board from another's, which continues to accept writes.

The source's records are scanned into a draft board. During the scan, the source logs an after-image of each
record that changes. Replaying the after-images up to one instant gives the source's state at that instant,
and the draft then continues from the source's replication positions at that instant.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

from cutline.errors import Conflict
from cutline.ops.core import page_reader, period_states
from cutline.ops.core.requests import PositionConflict, execute_requests
from cutline.ops.period_tasks import promoter
from cutline.regions.replicas import RegionReplica
from cutline.regions.replication_batch import ReplicationBatchBuilder
from cutline.storage import outboxes, scripts
from cutline.storage.definition import pack_msgpack
from cutline.storage.key_registry import KeySpec, Scope, Seed, select_keys
from cutline.storage.keys import HASH_SPACE, PeriodShard, Shard
from cutline.storage.outboxes import OutboxEntry, OutboxPosition, ReplicationState
from cutline.storage.scripts import regions
from cutline.transport.deadline import Deadline
from cutline.transport.effects import CommandArgument, build_transaction

_BUCKETS_PER_STEP, _ROWS_PER_CALL, _AFTER_IMAGES_PER_STEP = 12, 1000, 20
#: A source whose seeder has died stops capturing after-images after this long.
_CAPTURE_TTL_S = 60
#: The field of a shard's `regions` hash that has the time until which it captures after-images.
_CAPTURE_FIELD = b"imaging"


class _TypeCommands(NamedTuple):
    scan: str
    #: Returns the whole key. Sorted sets are only scanned.
    read: str
    write: str


_COMMANDS: dict[str | None, _TypeCommands] = {
    "hash": _TypeCommands("HSCAN", "HGETALL", "HSET"),
    "set": _TypeCommands("SSCAN", "SMEMBERS", "SADD"),
    "zset": _TypeCommands("ZSCAN", "", "ZADD"),
}


class Seeder:
    def __init__(self, source: RegionReplica, draft: RegionReplica) -> None:
        self._source, self._draft, self._batch_builder = source, draft, ReplicationBatchBuilder(source, draft)
        self._shard_pairs = list(zip(source.handle.shards, draft.handle.shards, strict=True))
        self._renewal_due, self._finished = Deadline(-1), set[int]()

    def copy_records(self) -> None:
        source, draft = self._source, self._draft
        for shard, _ in self._shard_pairs:
            start = "HSET", shard.regions_key, _CAPTURE_FIELD, self._get_capture_deadline_us()
            self._execute_transaction(source, shard, ("UNLINK", shard.after_images_key), start)
        for period in [
            *source.run(period_states.list_stored_periods(source.handle)),
            *source.handle.assignment_periods[:1],
        ]:
            period_shards = period_states.get_period_shards(source.handle, period)
            for period_shard, state in zip(
                period_shards,
                source.run(period_states.read_states(source.handle, period_shards)),
                strict=True,
            ):
                if state.player_count:
                    draft_period_shard = draft.handle.shards[period_shard.shard.index].get_period_shard(
                        period
                    )
                    draft.run(
                        promoter.run_promoter_step(
                            draft.handle, [draft_period_shard], reserve=state.player_count
                        )
                    )
                self._copy_period(period_shard)
        for shard, draft_shard in self._shard_pairs:
            for spec in select_keys(Scope.SHARD, Seed.SCAN_AND_REPLAY):
                self._copy_key(spec, shard, draft_shard)
        self.replay_changes()

    def replay_changes(self) -> None:
        for shard, draft_shard in self._shard_pairs:
            self._replay_after_images(shard, draft_shard)

    def finish_seeding(self) -> None:
        """Bring each draft shard to one instant of its source shard, and give it that shard's positions."""
        source, draft = self._source, self._draft
        for shard, draft_shard in self._shard_pairs:
            self._replay_after_images(shard, draft_shard)
            snapshot_specs = select_keys(Scope.SHARD, Seed.SNAPSHOT)
            *flat_replies, _ = self._execute_transaction(
                source,
                shard,
                ("HGETALL", shard.regions_key),
                ("HGETALL", shard.pending_overrides_key),
                *((_COMMANDS[spec.redis_type].read, shard.key_prefix + spec.name) for spec in snapshot_specs),
                ("HDEL", shard.regions_key, _CAPTURE_FIELD),
            )
            self._finished.add(shard.index)
            regions, pending_overrides = (dict(batched(x, 2, strict=True)) for x in flat_replies[:2])
            self._check_capture_active(regions.get(_CAPTURE_FIELD))
            self._replay_after_images(shard, draft_shard)
            for spec in select_keys(Scope.SHARD, Seed.FINAL_SCAN):
                self._copy_key(spec, shard, draft_shard)
            self._copy_overrides(draft_shard, pending_overrides)
            for spec, flat_reply in zip(snapshot_specs, flat_replies[2:], strict=True):
                self._write_key(spec, draft_shard, flat_reply)
                if draft_shard.key_prefix + spec.name == draft_shard.bans_key:
                    # The source may not have evicted its banned players from every period yet.
                    for chunk in batched(flat_reply, _ROWS_PER_CALL, strict=False):
                        self._execute_transaction(
                            draft, draft_shard, ("SADD", draft_shard.evictions_key, *chunk)
                        )
            names, now_us = source.handle.options.regions, draft.handle.session.get_server_time_us()
            call = outboxes.build_inherit_state_call(
                draft_shard, ReplicationState(regions), source.region, draft.region, names, now_us
            )
            draft.run(draft.handle.executor.execute(call))
        self._copy_closings()

    def _copy_closings(self) -> None:
        """Copy the close states. They can safely be newer than the records: the higher sequence wins."""
        source, draft = self._source, self._draft
        periods = source.run(period_states.list_stored_periods(source.handle))
        for period, states in source.run(period_states.read_states_by_period(source.handle, periods)).items():
            for (_, draft_shard), state in zip(self._shard_pairs, states, strict=True):
                build_request = partial(
                    scripts.build_moderate_period_request,
                    draft_shard.get_period_shard(period),
                    close_sequence=state.close_sequence,
                )
                if state.close_sequence:
                    # Only a stored period can be reopened, and closing it stores it.
                    draft.run(execute_requests(draft.handle, [build_request("close")]))
                    if not state.closed:
                        draft.run(execute_requests(draft.handle, [build_request("reopen")]))

    @staticmethod
    def _execute_transaction(
        replica: RegionReplica, shard: Shard, *commands: tuple[CommandArgument, ...]
    ) -> Any:
        return replica.run(
            replica.handle.executor.execute(build_transaction(shard.slot, commands, writes=True))
        )

    def _get_capture_deadline_us(self) -> int:
        return self._source.handle.session.get_server_time_us() + _CAPTURE_TTL_S * 10**6

    def _check_capture_active(self, until_us: bytes | None) -> None:
        if not until_us:
            raise Conflict(
                f"region {self._source.region!r} has stopped capturing changes for this seed. Seed again"
            )

    def _renew_capture(self) -> None:
        if self._renewal_due.has_expired():
            for shard in (shard for shard, _ in self._shard_pairs if shard.index not in self._finished):
                renewal = "HSET", shard.regions_key, _CAPTURE_FIELD, self._get_capture_deadline_us()
                self._check_capture_active(
                    self._execute_transaction(
                        self._source, shard, ("HGET", shard.regions_key, _CAPTURE_FIELD), renewal
                    )[0]
                )
            self._renewal_due = Deadline(_CAPTURE_TTL_S / 10)

    def _copy_period(self, period_shard: PeriodShard) -> None:
        source, shard, cursor, period = self._source, period_shard.shard, 0, period_shard.period.encode()
        while cursor < HASH_SPACE:
            read = page_reader.scan_pages(source.handle, period_shard, cursor, _BUCKETS_PER_STEP)
            state, pages, cursor = source.run(read)
            if state.incarnation is None or state.has_pending_drop:
                return
            records = page_reader.decode_records(period_shard, pages)
            self._write_records(self._draft.handle.shards[shard.index], [(period, *pair) for pair in records])

    def _write_records(self, draft_shard: Shard, records: Sequence[Sequence[Any]]) -> None:
        self._renew_capture()
        draft = self._draft
        for first in range(0, len(records), _ROWS_PER_CALL):
            while True:
                writes = [x for record in records[first : first + _ROWS_PER_CALL] for x in (*record, False)]
                batch = self._batch_builder.build_batch(
                    [OutboxEntry(OutboxPosition(), OutboxPosition(), writes, [], False)], {}
                )
                request = regions.build_apply_changes_request(draft_shard, batch, None)
                # The script refuses segment codes from before the draft's current revision.
                with suppress(PositionConflict):
                    draft.run(execute_requests(draft.handle, [request]))
                    break
            draft.run(promoter.run_inline_maintenance(draft.handle, request.period_shards, False))

    def _replay_after_images(self, shard: Shard, draft_shard: Shard) -> None:
        """Apply the after-images that exist when the call begins."""
        (last,) = self._execute_transaction(
            self._source, shard, ("XREVRANGE", shard.after_images_key, "+", "-", "COUNT", 1)
        )
        while last and (
            entries := self._execute_transaction(
                self._source,
                shard,
                ("XRANGE", shard.after_images_key, "-", last[0][0], "COUNT", _AFTER_IMAGES_PER_STEP),
            )[0]
        ):
            after_images = [
                after_image
                for _, (_, packed) in entries
                for after_image in batched(outboxes.unpack_msgpack(packed), 3, strict=True)
            ]
            self._write_records(
                draft_shard,
                [after_image for after_image in after_images if isinstance(after_image[0], bytes)],
            )
            if counted_members := [
                x for period, name, score in after_images if not period for x in (score, name)
            ]:
                self._execute_transaction(
                    self._draft, draft_shard, ("ZADD", draft_shard.counted_key, *counted_members)
                )
            if hash_changes := [
                ("HSET", draft_shard.key_prefix + name[0], name[1], value)
                if value
                else ("HDEL", draft_shard.key_prefix + name[0], name[1])
                for period, name, value in after_images
                if period is True
            ]:
                self._execute_transaction(self._draft, draft_shard, *hash_changes)
            self._execute_transaction(
                self._source, shard, ("XDEL", shard.after_images_key, *(entry_id for entry_id, _ in entries))
            )

    def _copy_key(self, spec: KeySpec, shard: Shard, draft_shard: Shard) -> None:
        scan_command, key = _COMMANDS[spec.redis_type].scan, shard.key_prefix + spec.name
        cursor = None
        while cursor != b"0":
            self._renew_capture()
            ((cursor, flat_reply),) = self._execute_transaction(
                self._source, shard, (scan_command, key, cursor or 0, "COUNT", _ROWS_PER_CALL)
            )
            self._write_key(spec, draft_shard, flat_reply)

    def _write_key(self, spec: KeySpec, draft_shard: Shard, flat_reply: list[bytes]) -> None:
        # ZSCAN returns each member before its score, and ZADD takes the score first.
        arguments = flat_reply[::-1] if spec.redis_type == "zset" else flat_reply
        for chunk in batched(arguments, 2 * _ROWS_PER_CALL, strict=False):
            command_name, key = _COMMANDS[spec.redis_type].write, draft_shard.key_prefix + spec.name
            self._execute_transaction(self._draft, draft_shard, (command_name, key, *chunk))

    def _copy_overrides(self, draft_shard: Shard, pending_overrides: dict[bytes, bytes]) -> None:
        for chunk in batched(pending_overrides.items(), _ROWS_PER_CALL, strict=False):
            lists = {field: outboxes.unpack_msgpack(packed) for field, packed in chunk}
            overrides = [override for each in lists.values() for override in each]
            labels, _ = self._batch_builder.translate_codes(outboxes.locate_records([], overrides))
            pairs = (x for field, each in lists.items() for x in (field, pack_msgpack(each)))
            names = [
                ("HSETNX", draft_shard.segment_values_key, *x)
                for pair in labels.items()
                for x in (pair, pair[::-1])
            ]
            self._execute_transaction(
                self._draft, draft_shard, ("HSET", draft_shard.pending_overrides_key, *pairs), *names
            )
