"""The script that stores pages that a client has encoded. See lua/write/load_records.lua."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgpack import unpackb

from cutline.storage.keys import PeriodShard
from cutline.storage.scripts.compaction import CompactionOutput
from cutline.storage.scripts.script import LuaScript, ScriptPayload, ScriptRequest
from cutline.storage.scripts.writes import Checkpoint

FILL = LuaScript("write/load_records")


class LoadedBatch(NamedTuple):
    """The new players of one call."""

    player_count: int
    fraction_count: int
    last_timestamp_us: int
    #: The players who enter the tier or may enter the neighbour sample.
    sort_values: list[float]
    hashes: list[int]
    encoded_ids: list[bytes]
    records: list[bytes]
    #: The minimum stride of the neighbour sample.
    stride: int
    #: The ids of all new players if the shard has bans, and otherwise None.
    ids_to_check: list[bytes] | None


class LoadedSegments(NamedTuple):
    segment_changes: bytes
    labels: list[bytes]
    segments_named: list[bytes]
    codes_revision: bytes


#: The ties and the knots of `CompactionInput`.
type CompactionHints = tuple[Sequence[float], Sequence[float]]


def build_fill_request(
    period_shard: PeriodShard,
    bucket_count: int,
    checkpoint: Checkpoint,
    page_by_hash: Mapping[int, bytes],
    batch: LoadedBatch,
    compacted: CompactionOutput | None,
    segments: LoadedSegments | None,
) -> ScriptRequest[CompactionHints | None]:
    """Build a request that overwrites pages. Its result is None if another writer has changed the period.

    The keys of `page_by_hash` are any hash in each page's bucket, out of `bucket_count` buckets. `compacted`
    is the summary that includes the new players, or None if they enter the tier.
    """
    shard = period_shard.shard
    keys = [
        *shard.write_keys,
        shard.metadata_key,
        period_shard.checkpoints_key,
        *period_shard.list_maintenance_keys(),
        period_shard.segment_log_key,
        *shard.value_keys,
        *period_shard.list_row_keys(bucket_count, page_by_hash),
    ]
    arguments = {
        "periods": [(period_shard.period, bucket_count, False)],
        "checkpoint": checkpoint,
        "token": os.urandom(8),
        **batch._asdict(),
        **(compacted._asdict() if compacted else {}),
        **(segments._asdict() if segments else {}),
    }
    extra_arguments = [arguments.pop("summary", b""), *page_by_hash.values()]
    return ScriptRequest(
        FILL, shard, [period_shard], keys, arguments, _parse_hints, extra_arguments=extra_arguments
    )


def _parse_hints(payload: ScriptPayload) -> CompactionHints | None:
    if payload is False:
        return None
    ties, knots = unpackb(payload) if payload else ((), ())
    return ties, knots
