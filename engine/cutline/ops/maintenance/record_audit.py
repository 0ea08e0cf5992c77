"""Checks scanned records against a shard's exact tier and neighbour sample."""

from collections.abc import Sequence
from itertools import batched, islice
from typing import TYPE_CHECKING, NamedTuple

from cutline.ops.core import page_reader
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.records import build_member, decode_sort_value
from cutline.storage.codec.values import decode_id, hash_ids
from cutline.storage.keys import PeriodShard
from cutline.storage.period_state import PeriodState
from cutline.storage.rank_counts import SortKey
from cutline.transport.effects import Op, build_command

if TYPE_CHECKING:
    from cutline.ops.read.record_batch import RecordBatch

_MEMBERS_PER_COMMAND = 1000
_CONFIRMATION_ROUNDS = 3


class BatchAudit(NamedTuple):
    #: The sort values of the players who are not in the tier.
    outside_values: list[float]
    #: The number of players who belong in the sample.
    sampled_count: int
    #: The name of the sorted set that lacks a player, by the player's sort key.
    missing: dict[SortKey, str]


def _select_absent(
    handle: BoardHandle, period_shard: PeriodShard, set_key: bytes, keys: Sequence[SortKey]
) -> Op[list[SortKey]]:
    """Return those of `keys` that are not in the sorted set `set_key`."""
    calls = [
        build_command(period_shard.shard.slot, "ZMSCORE", set_key, *(member for _, member in chunk))
        for chunk in batched(keys, _MEMBERS_PER_COMMAND, strict=False)
    ]
    replies = (yield from handle.executor.execute_all(calls)) if calls else []
    scores = [score for reply in replies for score in reply]
    return [key for key, score in zip(keys, scores, strict=True) if score is None or float(score) != key[0]]


def _check_keys(
    handle: BoardHandle, period_shard: PeriodShard, state: PeriodState, keys: Sequence[SortKey]
) -> Op[BatchAudit]:
    admitted = [key for key in keys if key[0] <= state.admission_cutoff]
    outside = yield from _select_absent(handle, period_shard, period_shard.tier_key, admitted)
    outside += [key for key in keys if key[0] > state.admission_cutoff]
    exact_key = state.exact_cutoff, state.exact_member
    hashes = hash_ids(member[handle.prefix_bytes :] for _, member in outside)
    sampled = [
        key
        for key, id_hash in zip(outside, hashes, strict=True)
        if state.sample_stride and id_hash % state.sample_stride == 0 and key >= exact_key
    ]
    unsampled = yield from _select_absent(handle, period_shard, period_shard.key_prefix + b"sample", sampled)
    missing = {key: "the exact tier" for key in outside if key < exact_key}
    missing |= dict.fromkeys(unsampled, "the neighbour sample")
    return BatchAudit([sort_value for sort_value, _ in outside], len(sampled), missing)


def _select_current(
    handle: BoardHandle, period_shard: PeriodShard, keys: Sequence[SortKey]
) -> Op[tuple[PeriodState, list[SortKey]]]:
    """Return the shard's state, and those of `keys` that the players' records still have."""
    hashes = hash_ids(member[handle.prefix_bytes :] for _, member in keys)
    state, pages = yield from page_reader.read_pages(
        handle, period_shard, lambda: period_shard.list_bucket_keys(period_shard.bucket_count, hashes)
    )
    current = {
        (decode_sort_value(record), build_member(handle.definition, encoded_id, record))
        for encoded_id, record in page_reader.decode_records(period_shard, pages)
    }
    return state, [key for key in keys if key in current and not (state.repairing or state.is_dropping)]


def audit_batch(
    handle: BoardHandle, period_shard: PeriodShard, batch: "RecordBatch", max_problems: int
) -> Op[tuple[BatchAudit, list[str]]]:
    """Return the counts of `batch`, and a description of up to `max_problems` missing players."""
    keys: list[SortKey] = list(zip(batch.columns.sort_values.tolist(), batch.build_members(), strict=True))
    result = yield from _check_keys(handle, period_shard, batch.state, keys)
    # The sorted sets are read after the pages, so a concurrent write can look like a fault. A player is
    # reported only if they stay missing, with the same record, through several further reads of both.
    missing = dict(islice(result.missing.items(), max_problems))
    for _ in range(_CONFIRMATION_ROUNDS):
        if missing:
            state, keys = yield from _select_current(handle, period_shard, list(missing))
            missing = (yield from _check_keys(handle, period_shard, state, keys)).missing
    return result, [
        f"{subject} is wrong about {decode_id(member[handle.prefix_bytes :])!r}"
        for (_, member), subject in missing.items()
    ]
