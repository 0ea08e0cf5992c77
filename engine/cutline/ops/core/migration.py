"""Migrates a period of format 1 when a call first needs its counts. Any client can, and may crash in it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

from cutline.ops.core import cursors, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.revisions import build_migration_error
from cutline.storage import log_cache, scripts
from cutline.storage.keys import PeriodShard
from cutline.storage.migrations import format_1_keys, format_2
from cutline.storage.scripts.migrations import (
    LOOKUP_SCRIPTS,
    build_hash_lookup_request,
    build_migrate_buckets_request,
)
from cutline.transport.effects import Op, RunInThread, build_command

_BUCKETS_PER_STEP = 64


def migrate_for_request(handle: BoardHandle, request: scripts.ScriptRequest[Any]) -> Op[None]:
    """Migrate what a shard has rejected `request` for: its periods' sketches, and the buckets it declares.

    If the connection may not write, a lookup is changed instead, so that its retry reads the old hashes.
    """
    yield from migrate_period_shards(handle, request.period_shards)
    if request.script in LOOKUP_SCRIPTS and not can_migrate(handle):
        request.rebuild = partial(build_hash_lookup_request, replace(request))
        return
    for period_shard in request.period_shards:
        if period_shard.last_state[1].is_migrating:
            yield from migrate_buckets(handle, period_shard, filter(period_shard.is_page_key, request.keys))


def migrate_buckets(handle: BoardHandle, period_shard: PeriodShard, page_keys: Iterable[bytes]) -> Op[None]:
    """Convert the hashes of formats 1 and 2 into these pages. The caller must then read the pages again."""
    _check_writable(handle)
    for keys in batched(dict.fromkeys(page_keys), _BUCKETS_PER_STEP, strict=False):
        pages = yield from read_hashes_as_pages(handle, period_shard, keys)
        yield from _store(handle, build_migrate_buckets_request(period_shard, pages))


def read_hashes_as_pages(
    handle: BoardHandle, period_shard: PeriodShard, page_keys: Sequence[bytes]
) -> Op[dict[bytes, bytes]]:
    """Return, by key, the pages encoded from these buckets' hashes. A migrated bucket gives an empty page."""
    slot = period_shard.shard.slot
    replies = yield from handle.executor.execute_all(
        [build_command(slot, "HGETALL", name) for key in page_keys for name in format_2.list_hash_keys(key)]
    )
    return dict(zip(page_keys, map(format_2.convert_bucket, batched(replies, 2, strict=True)), strict=True))


def can_migrate(handle: BoardHandle) -> bool:
    return not (handle.session.settings.read_only or handle.executor.denied_commands)


def _check_writable(handle: BoardHandle) -> None:
    if not can_migrate(handle):
        raise build_migration_error(handle.name)


def _store(handle: BoardHandle, request: scripts.ScriptRequest[bool]) -> Op[None]:
    # A migration changes no score, so losing this reply does not put the caller's own write in doubt.
    call = request.pack(handle.rules)
    call.writes = False
    request.parse_reply((yield from handle.executor.execute(call)))


def migrate_period_shards(handle: BoardHandle, period_shards: Iterable[PeriodShard]) -> Op[None]:
    """Try to migrate each shard. The caller must read again, since a concurrent `configure` cancels it."""
    for period_shard in period_shards:
        (state,) = yield from period_states.read_states(handle, [period_shard])
        if not state.needs_migration:
            continue
        _check_writable(handle)
        flat_reply = yield from cursors.scan_all(
            handle.executor,
            period_shard.shard.slot,
            "HSCAN",
            format_1_keys.get_bands_key(period_shard.key_prefix),
        )
        nodes = dict(zip(flat_reply[::2], flat_reply[1::2], strict=True))
        try:
            compacted = yield RunInThread(partial(_build_summary, nodes, not state.fraction_count))
        except ValueError as error:
            # Another client may have migrated it, and deleted the nodes during the scan.
            if (yield from period_states.read_states(handle, [period_shard]))[0].needs_migration:
                raise log_cache.build_corruption_error(period_shard) from error
            continue
        yield from _store(handle, scripts.build_migration_request(period_shard, compacted))


def _build_summary(nodes: dict[bytes, bytes], all_integers: bool) -> scripts.CompactionOutput:
    from cutline.storage.migrations import format_1
    from cutline_sketches import bands, compaction

    summary = compaction.compact_bands(
        format_1.decode_format_1_bands(nodes, all_integers),
        *bands.get_net_changes(b""),
        compaction.SketchHints(),
    )
    return scripts.CompactionOutput(summary.encode(), len(summary), summary.max_bounds_width)
