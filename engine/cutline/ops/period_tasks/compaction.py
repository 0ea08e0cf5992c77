"""Compacts a period's log into its summary. Redis only stores the two, and the client merges them."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from cutline.errors import InvalidInput
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.storage import log_cache, scripts
from cutline.storage.keys import PeriodShard
from cutline.storage.scripts import CompactionInput, CompactionOutput
from cutline.transport.effects import Op, RunInThread
from cutline_sketches.counts import LOG_ENTRY_BYTES, BandSummary

if TYPE_CHECKING:
    from cutline_sketches.arrays import FloatArray

#: A module command takes a third of a microsecond a value, so the sketches get a sample.
_MAX_SKETCH_SAMPLES = 1024
#: A shorter log has just been compacted by another client.
_MIN_LOG_BYTES = 2 * LOG_ENTRY_BYTES
_COMPACTIONS_PER_ROUND_TRIP = 16


def compact_log(
    period_shard: PeriodShard, stored: CompactionInput, extra_sort_values: "FloatArray | None" = None
) -> CompactionOutput:
    """Return the summary merged with the log and with `extra_sort_values`, which must be ascending."""
    import numpy as np

    from cutline_sketches import bands, compaction

    hints = compaction.SketchHints(stored.ties, stored.knots)
    try:
        sort_values, count_changes = bands.get_net_changes(stored.log)
        compacted = bands.Bands.from_summary(BandSummary.decode(stored.summary))
        if stored.log or extra_sort_values is None:
            compacted = compaction.compact_bands(compacted, sort_values, count_changes, hints)
    except (InvalidInput, ValueError) as error:
        raise log_cache.build_corruption_error(period_shard) from error
    retired = -int(count_changes[count_changes < 0].sum())
    if extra_sort_values is not None:
        starts = bands.find_run_starts(extra_sort_values)
        sort_values, count_changes = extra_sort_values[starts], np.diff(starts, append=len(extra_sort_values))
        compacted = compaction.compact_bands(compacted, sort_values, count_changes, hints)
    sketch_samples = compaction.sample_for_sketches(
        compacted, sort_values, count_changes, _MAX_SKETCH_SAMPLES
    )
    return CompactionOutput(
        compacted.encode(),
        len(compacted),
        compacted.max_bounds_width,
        retired,
        *(sample.tolist() for sample in sketch_samples),
    )


def compact_logs(handle: BoardHandle, period_shards: Sequence[PeriodShard]) -> Op[None]:
    """Compact the log of each period shard's `generation_to_compact`, by default the live one."""
    for first in range(0, len(period_shards), _COMPACTIONS_PER_ROUND_TRIP):
        chunk = {
            period_shard: period_shard.generation_to_compact or b"live"
            for period_shard in period_shards[first : first + _COMPACTIONS_PER_ROUND_TRIP]
        }
        replies = yield from handle.executor.execute_all(
            [scripts.build_compaction_read(*each) for each in chunk.items()]
        )
        requests = []
        for (period_shard, generation), stored in zip(
            chunk.items(), map(scripts.parse_compaction_input, replies), strict=True
        ):
            period_shard.generation_to_compact = None
            if len(stored.log) >= _MIN_LOG_BYTES:
                compacted = yield RunInThread(partial(compact_log, period_shard, stored))
                requests.append(
                    scripts.build_compaction_request(period_shard, generation, stored.log, compacted)
                )
        yield from execute_requests(handle, requests)
