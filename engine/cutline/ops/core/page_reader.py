"""Reads whole pages with plain commands, for operations that decode them in the client."""

from collections.abc import Callable, Iterable

from cutline.ops.core import migration, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.storage.codec.packed_ids import unpack_id
from cutline.storage.codec.pages import DamagedPage, iter_entries
from cutline.storage.keys import PeriodShard
from cutline.storage.optimistic_read import build_damaged_page_error
from cutline.storage.period_state import PeriodState
from cutline.transport.effects import Op, build_command


def read_pages(
    handle: BoardHandle, period_shard: PeriodShard, list_keys: Callable[[], list[bytes]]
) -> Op[tuple[PeriodState, list[bytes]]]:
    """Return the period's state and the pages that `list_keys` names, as of one instant.

    `list_keys` is called again if the bucket count has changed. A bucket without players gives empty bytes,
    and a bucket of an earlier format is migrated first, or only converted if the connection may not write.
    """
    shard = period_shard.shard
    while True:
        bucket_count, keys = period_shard.bucket_count, list_keys()
        call = build_command(shard.slot, "MGET", shard.revision_key, period_shard.state_key, *keys)
        ((_, stored_state, *pages),) = yield from period_states.execute_at_revision(
            handle, [shard], [call].copy
        )
        state = period_states.parse_state(period_shard, stored_state)
        if state.bucket_count != bucket_count:
            continue
        missing_keys = [key for key, page in zip(keys, pages, strict=True) if page is None]
        if not (missing_keys and state.is_migrating and not state.is_dropping):
            return state, [page or b"" for page in pages]
        if migration.can_migrate(handle):
            yield from migration.migrate_buckets(handle, period_shard, missing_keys)
            continue
        converted = yield from migration.read_hashes_as_pages(handle, period_shard, missing_keys)
        # The hashes do not change until their page replaces them, so they are as they were during the MGET.
        if not (yield from handle.executor.execute(build_command(shard.slot, "EXISTS", *missing_keys))):
            return state, [page or converted[key] for key, page in zip(keys, pages, strict=True)]


def scan_pages(
    handle: BoardHandle, period_shard: PeriodShard, cursor: int, page_count: int
) -> Op[tuple[PeriodState, list[bytes], int]]:
    """As `read_pages`, for up to `page_count` pages from `cursor` on. The third result is the next cursor."""
    next_cursor = cursor

    def list_keys() -> list[bytes]:
        nonlocal next_cursor
        keys, next_cursor = period_shard.list_scan_keys(cursor, page_count)
        return keys

    state, pages = yield from read_pages(handle, period_shard, list_keys)
    return state, pages, next_cursor


def decode_records(period_shard: PeriodShard, pages: Iterable[bytes]) -> list[tuple[bytes, bytes]]:
    """Return the encoded id and the record of each player in `pages`."""
    try:
        return [
            (unpack_id(template, suffix), record)
            for page in pages
            for template, suffix, record in iter_entries(page)
        ]
    except DamagedPage as error:
        raise build_damaged_page_error(period_shard, error) from error
