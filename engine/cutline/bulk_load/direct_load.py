"""Loads an empty period from pages and summaries that the client builds, through lua/write/load_records.lua.

This is valid only while no other writer changes the period. A shard that reports a change stays at its
checkpoint, and the ordinary write path loads the rest of its rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from cutline.bulk_load.load_order import OrderedRows
from cutline.bulk_load.shard_loader import DimensionCodes, LoadContext, LoadStep, ShardLoader
from cutline.errors import CutlineError, Unavailable, UnknownOutcome
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.import_jobs import ImportPlan
from cutline.ops.core.requests import try_execute_requests
from cutline.ops.period_tasks import promoter
from cutline.ops.segments import segment_values
from cutline.ops.write.reservations import Reservation
from cutline.storage import scripts
from cutline.storage.keys import PLAYERS_PER_BUCKET
from cutline.transport.effects import Op, build_command
from cutline.transport.executor import raise_first_error


def fill_period(
    handle: BoardHandle,
    period: str,
    ordered: OrderedRows,
    plan: ImportPlan,
    positions: Sequence[int],
    has_event_times: bool,
    progress: Callable[[int], None],
) -> Op[None]:
    """Load the rows after `positions` for as long as each shard accepts them, and advance its checkpoint."""
    reservation = Reservation(handle)
    try:
        codes_by_role = yield from _reserve_codes(handle, ordered, reservation)
        context = LoadContext(handle, ordered, plan, has_event_times, codes_by_role, reservation)
        loaders = yield from _create_loaders(context, period, positions)
        loaders = yield from _send_steps(handle, {x: x.iter_top_steps() for x in loaders}, progress)
        replies = yield from handle.executor.execute_all(
            [scripts.build_compaction_read(loader.period_shard, b"live") for loader in loaders]
        )
        tail_steps = {
            loader: loader.iter_tail_steps(scripts.parse_compaction_input(reply))
            for loader, reply in zip(loaders, replies, strict=True)
        }
        yield from _send_steps(handle, tail_steps, progress)
    except CutlineError as error:
        # After a lost connection, a call that uses the reserved codes may still arrive.
        if not isinstance(error, Unavailable | UnknownOutcome):
            yield from reservation.release_unused()
        raise
    yield from reservation.release_unused()


def _reserve_codes(
    handle: BoardHandle, ordered: OrderedRows, reservation: Reservation
) -> Op[dict[str, DimensionCodes]]:
    all_labels = [label for labels in ordered.labels.values() for label in labels]
    yield from reservation.reserve_codes(all_labels)
    if error := segment_values.find_label_error(handle, all_labels, reservation.refused):
        raise error
    codes_by_role = {}
    for role, labels in ordered.labels.items():
        if segments := [reservation.segment_by_label[label] for label in labels]:
            codes = np.array([0, *(int.from_bytes(segment[1:]) for segment in segments)])
            codes_by_role[role] = DimensionCodes(segments[0][0], labels, codes)
    return codes_by_role


def _create_loaders(context: LoadContext, period: str, positions: Sequence[int]) -> Op[list[ShardLoader]]:
    """Return a loader for each shard that has rows left, and buckets for all of its rows."""
    handle, loaders = context.handle, []
    ban_flags = yield from handle.executor.execute_all(
        [build_command(shard.slot, "EXISTS", shard.bans_key) for shard in handle.shards]
    )
    for shard, position, has_bans in zip(handle.shards, positions, ban_flags, strict=True):
        period_shard, row_count = shard.get_period_shard(period), context.ordered.row_counts[shard.index]
        if position >= row_count:
            continue
        if position:
            yield from promoter.refresh_due_tasks(handle, [period_shard])
        else:
            yield from promoter.run_promoter_step(handle, [period_shard], reserve=row_count)
        if period_shard.bucket_count >= row_count // PLAYERS_PER_BUCKET:
            loaders.append(ShardLoader(context, period_shard, position, bool(has_bans)))
    return loaders


def _send_steps(
    handle: BoardHandle,
    steps_by_loader: Mapping[ShardLoader, Iterator[LoadStep]],
    progress: Callable[[int], None],
) -> Op[list[ShardLoader]]:
    """Send the steps of all shards concurrently. Return the loaders whose shards accepted every step."""
    loaders = list(steps_by_loader)
    next_steps: dict[ShardLoader, LoadStep] = {}

    def prepare_next_steps() -> None:
        for loader in loaders:
            if loader not in next_steps and (step := next(steps_by_loader[loader], None)):
                next_steps[loader] = step

    while True:
        prepare_next_steps()
        steps = {loader: next_steps.pop(loader) for loader in loaders if loader in next_steps}
        for loader in loaders:
            yield from loader.partition_buffer.partition_if_due(is_last=loader not in steps)
        if not steps:
            return loaders
        # The next steps are built while Redis runs these.
        requests = [step.request for step in steps.values()]
        results = raise_first_error((yield from try_execute_requests(handle, requests, prepare_next_steps)))
        for (loader, step), hints in zip(steps.items(), results, strict=True):
            if hints is None:
                loaders.remove(loader)
            else:
                loader.record_success(step, hints)
                progress(step.player_count)
