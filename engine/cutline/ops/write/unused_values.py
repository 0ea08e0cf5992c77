"""Frees the segment values that no player has, by mark-and-sweep collection, concurrently with writes.

1. Mark the candidates on every shard. A write or a registration that names one removes its mark.
2. Search everything that stores codes. A code that is not found can return only with such a write.
3. Delete the candidates that are still marked from each shard's `values`. Their codes stay reserved.
4. Increment the board's revision, which invalidates the codes that clients have cached.
5. Release the reservations that are still marked, and that no shard has stored again.

A run that stops after any step leaves a consistent board, and the next run starts again.
"""

import os
import time
from collections.abc import Collection, Sequence
from itertools import batched

from cutline.ops.core import cursors, leases, revisions
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.ops.read import value_usage
from cutline.ops.segments import segment_scripts, segment_values
from cutline.ops.segments.segment_scripts import FreeingAction
from cutline.storage.codec.segment_codes import is_segment
from cutline.storage.keys import Shard
from cutline.transport.effects import Op, Sleep, build_command

_LEASE_POLL_S = 0.05
#: After a run that took longer than _SLOW_RUN_S, optional runs wait for this multiple of its duration.
_SLOW_RUN_S, _BACKOFF_FACTOR = 2.0, 10
_DEFERRED_RETRY_S = 10.0


def send_step(
    handle: BoardHandle,
    shards: Sequence[Shard],
    action: FreeingAction,
    segments: Collection[bytes],
    token: bytes,
    revision: bytes | None = None,
) -> Op[int]:
    """Run one action of lua/segments/free_values.lua, and return the number of changed entries."""
    changed_count = 0
    for batch in batched(segments, segment_values.LABELS_PER_CALL, strict=False):
        requests = [
            segment_scripts.build_free_values_request(shard, action, batch, token, revision)
            for shard in shards
        ]
        changed_count += sum((yield from execute_requests(handle, requests)))
    return changed_count


def _list_segments(handle: BoardHandle, excluded_labels: Collection[bytes]) -> Op[set[bytes]]:
    segments, first = set[bytes](), handle.shards[0]
    for shard, key in [
        (first, first.reserved_values_key),
        *((shard, shard.segment_values_key) for shard in handle.shards),
    ]:
        flat_reply = yield from cursors.scan_all(handle.executor, shard.slot, "HSCAN", key)
        pairs = zip(flat_reply[::2], flat_reply[1::2], strict=True)
        segments.update(name for name, label in pairs if is_segment(name) and label not in excluded_labels)
    return segments


def free_unused(
    handle: BoardHandle,
    *,
    excluded_labels: Collection[bytes] = (),
    must_complete: bool = False,
    caller_lease: leases.Lease | None = None,
) -> Op[int]:
    """Free the values that nothing refers to, and return their number.

    With `must_complete`, the promoter tries again for values that only a journal or an outbox refers to.
    """
    if not handle.options.segments:
        return 0
    lease = leases.Lease(
        handle.session, f"values:{handle.definition.id}", leases.SHORT_LEASE_S, exclusive=True
    )
    candidates, freed_count = (yield from _list_segments(handle, excluded_labels)), 0
    search = value_usage.UsageSearch(handle, candidates, [caller_lease] if caller_lease else [])
    yield from search.search_periods()
    if search.unused:
        # Concurrent runs are safe, but each would replace the other's marks.
        while not (yield from lease.acquire_or_renew()):
            yield from search.renew_leases()
            yield Sleep(_LEASE_POLL_S)
        search.leases.append(lease)
        freed_count = yield from _mark_and_sweep(handle, search)
        yield from lease.release()
    if must_complete or (
        not search.is_deferred and not excluded_labels and (yield from _is_deferred(handle))
    ):
        yield from execute_requests(
            handle, [segment_scripts.build_defer_freeing_request(handle.shards[0], search.is_deferred)]
        )
    return freed_count


def _mark_and_sweep(handle: BoardHandle, search: value_usage.UsageSearch) -> Op[int]:
    token = os.urandom(8)
    while True:
        revision = handle.revision
        yield from send_step(handle, handle.shards, "mark", search.unused, token, revision)
        yield from search.search_everything()
        if not search.unused:
            return 0
        yield from send_step(handle, handle.shards, "unlist", search.unused, token, revision)
        if revision == handle.revision:
            break
    yield from revisions.increment_revision(handle)
    stored = yield from segment_values.look_up(handle, list(search.unused))
    return (yield from send_step(handle, handle.shards[:1], "release", search.unused - stored.keys(), token))


def _is_deferred(handle: BoardHandle) -> Op[bool]:
    first = handle.shards[0]
    call = build_command(first.slot, "HEXISTS", first.value_owners_key, "deferred")
    return bool((yield from handle.executor.execute(call)))


def _free_with_backoff(
    handle: BoardHandle, purpose: str, min_interval_s: float, excluded_labels: Collection[bytes] = ()
) -> Op[int]:
    cache, key = handle.session.cache, (handle.shards[0].segment_values_key, purpose)
    started_s = time.monotonic()
    if started_s < cache.entries.get(key, 0):
        return 0
    freed_count = yield from free_unused(handle, excluded_labels=excluded_labels)
    duration_s = time.monotonic() - started_s
    backoff_s = _BACKOFF_FACTOR * duration_s if duration_s > _SLOW_RUN_S and not freed_count else 0
    cache.store(key, time.monotonic() + max(min_interval_s, backoff_s), 200)
    return freed_count


def free_when_full(handle: BoardHandle, excluded_labels: Collection[bytes]) -> Op[int]:
    """Free values for a write that found a dimension full. `excluded_labels` are the write's own."""
    return _free_with_backoff(handle, "full", 0, excluded_labels)


def free_deferred(handle: BoardHandle) -> Op[int]:
    """Free the values that an erasure had to defer. The promoter's time-limited passes call this."""
    if handle.options.segments and (yield from _is_deferred(handle)):
        return (yield from _free_with_backoff(handle, "deferred", _DEFERRED_RETRY_S))
    return 0
