"""Splits one shard's rows into batches of whole pages, each small enough for one script call."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cutline.storage.codec.byte_columns import ByteColumn
from cutline.storage.codec.codec_numpy import ColumnBlock
from cutline.storage.keys import get_bucket_masks

#: A call's cost in Redis is estimated in bytes of its request. The maximum takes a few milliseconds.
_MAX_CALL_COST, _PAGE_COST = 1_000_000, 600


def select_rows(block: ColumnBlock, rows: Any) -> ColumnBlock:
    return {name: column[rows] for name, column in block.items()}


def concatenate_blocks(blocks: list[ColumnBlock]) -> ColumnBlock:
    arrays = {name: np.concatenate([x[name] for x in blocks]) for name in blocks[0] if name != "encoded_id"}
    return arrays | {"encoded_id": ByteColumn.concatenate([block["encoded_id"] for block in blocks])}


def add_batch_columns(block: ColumnBlock, bucket_count: int, *, is_new: bool) -> ColumnBlock:
    """Return `block` with the columns `bucket` (its lowest hash) and `is_new`."""
    wide_mask, narrow_mask, edge = get_bucket_masks(bucket_count)
    hashes = block["hash"]
    return block | {
        "bucket": hashes & np.where(hashes < edge, narrow_mask, wide_mask),
        "is_new": np.full(len(hashes), is_new),
    }


def merge_stored_rows(blocks: Iterable[ColumnBlock], stored: ColumnBlock) -> Iterator[ColumnBlock]:
    """Insert the rows of `stored` that lie in the range of buckets that `blocks` cover. Both are sorted."""
    start = None
    for block in blocks:
        if start is None:
            start = stored["bucket"].searchsorted(block["bucket"][0])
        end = stored["bucket"].searchsorted(block["bucket"][-1], "right")
        merged = concatenate_blocks([block, select_rows(stored, slice(start, end))])
        yield select_rows(merged, np.argsort(merged["bucket"], kind="stable"))
        start = end


def iter_page_batches(
    blocks: Iterable[ColumnBlock], get_row_costs: Callable[[Any], Any], get_max_rows: Callable[[], int]
) -> Iterator[ColumnBlock]:
    """Regroup `blocks`, which are sorted by bucket, into batches that never split a bucket.

    `get_row_costs` maps id lengths to costs. `get_max_rows` returns a further limit for the next batch.
    """
    pending: ColumnBlock = {}
    for block in blocks:
        pending = concatenate_blocks([pending, block]) if pending else block
        buckets, start = pending["bucket"], 0
        costs = np.cumsum(
            get_row_costs(pending["encoded_id"].lengths) + _PAGE_COST * (np.diff(buckets, prepend=-1) > 0)
        )
        while True:
            limit = min(costs.searchsorted(costs[start] + _MAX_CALL_COST), start + get_max_rows())
            # A batch has at least one bucket. The last bucket may continue in the next block.
            first_bucket_end = buckets.searchsorted(buckets[start], "right")
            if max(limit, first_bucket_end) >= len(buckets):
                break
            end = max(buckets.searchsorted(buckets[limit]), first_bucket_end)
            yield select_rows(pending, slice(start, end))
            start = end
        pending = select_rows(pending, slice(start, None))
    if pending:
        yield pending
