"""The cached CDF (cumulative distribution function) of a period, which answers calls with `max_age`.

Computing a CDF reads every shard, so one client computes it and publishes it in Redis with a short expiry,
and the others fetch it. A client refreshes its copy in the background at half of `max_age`. A segment's CDF
is the client's own copy of its rankings, and is not published.
"""

import math
import struct
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cutline.errors import CutlineError
from cutline.model.options import Options
from cutline.model.results import Standing
from cutline.ops.core.handle import BoardHandle
from cutline.ops.period_tasks import retention
from cutline.ops.read import segments
from cutline.ops.read.distributions import ShardDistribution, build_snapshot, compute_fingerprint
from cutline.ops.read.sources import get_rank_source
from cutline.ops.read.standing_builder import build_standing
from cutline.storage.rank_counts import PlayerLookup, RankCountsTuple
from cutline.transport.deadline import Deadline
from cutline.transport.effects import (
    CommandArgument,
    Op,
    RunInBackground,
    RunInThread,
    Sleep,
    build_transaction,
)
from cutline_sketches.downsampled_cdf import DownsampledCdf, encode_cdf

#: Shares of `max_age`: the age at which a refresh starts, and the greatest age of a CDF that it accepts.
_REFRESH_AGE_RATIO, _FRESH_AGE_RATIO = 0.5, 0.3
_PUBLISHED_TTL_MS = 120_000
#: How long others leave the work to a client that has claimed it.
_CLAIM_TTL_MS = 2000
_FINGERPRINT_BYTES = 16


@dataclass(slots=True)
class CachedCdf:
    cdf: DownsampledCdf | segments.SegmentCdf
    #: Each shard's player count.
    player_counts: tuple[int, ...]
    fingerprint: bytes
    #: When the CDF was last known to be current, by the monotonic clock.
    valid_at: float
    #: The board's revision at that time.
    revision: bytes
    #: Until this monotonic time, a background refresh may be running.
    refreshing_until: float = 0.0

    def get_age_s(self) -> float:
        return time.monotonic() - self.valid_at

    def build_standing(
        self,
        handle: BoardHandle,
        period: str,
        lookup: PlayerLookup,
        rank_counts: RankCountsTuple,
        after_write: bool = False,
    ) -> Standing:
        """Rank a current score in the CDF, which may not include it, and `after_write` does not."""
        sort_value, total = rank_counts[0], self.cdf.total
        better_min, better_estimate, better_max, not_worse_min, not_worse_estimate, not_worse_max = (
            self.cdf.count_around(sort_value)
        )
        if after_write:
            # The player may be new if their shard has grown. The scores of other new players are unknown.
            is_new = lookup.player_count > self.player_counts[lookup.shard_index]
            total += is_new
            better_min, not_worse_max = max(0, better_min - 1), min(not_worse_max + 1 + is_new, total)
            better_max = min(better_max, not_worse_max)
        # A score that is worse than all in the CDF gets the last rank, and not one beyond it.
        better_min = max(0, min(better_min, total - 1))
        not_worse_min, not_worse_max = (
            min(not_worse_min, not_worse_max) or 1,
            max(not_worse_max, better_min + 1),
        )
        adjusted_counts = (
            sort_value,
            rank_counts[1],
            -1,
            better_min,
            better_estimate,
            better_max,
            not_worse_min,
            not_worse_estimate,
            not_worse_max,
        )
        return build_standing(handle, period, lookup.encoded_id, total, adjusted_counts, self.get_age_s())


def _get_cache_key(handle: BoardHandle, period: str) -> Hashable:
    key = handle.shards[0].get_period_shard(period).cdf_key
    return (key, handle.segment) if handle.segment else key


def get_cached_cdf(handle: BoardHandle, period: str, max_age: float) -> Op[CachedCdf]:
    """Return a CDF that is at most `max_age` seconds old, unless computing one takes longer."""
    cached: CachedCdf | None = handle.session.cache.entries.get(_get_cache_key(handle, period))
    now = time.monotonic()
    if cached is None or now - cached.valid_at > max_age or cached.revision != handle.revision:
        return (yield from _refresh_cdf(handle, period, max_age, max_age))
    if now - cached.valid_at > max_age * _REFRESH_AGE_RATIO and now > cached.refreshing_until:
        cached.refreshing_until = now + max(max_age / 4, _CLAIM_TTL_MS / 1000)
        yield RunInBackground(_refresh_in_background(handle, period, max_age))
    return cached


def _refresh_in_background(handle: BoardHandle, period: str, max_age: float) -> Op[None]:
    # If it fails, a caller will try again when the copy is too old, and get the error.
    with suppress(CutlineError):
        yield from _refresh_cdf(handle, period, max_age, max_age * _FRESH_AGE_RATIO)


class _PublishedCdf:
    """A CDF in three expiring keys: its body, a claim on computing it, and a head.

    The head holds only the fingerprint, and its time to live gives the CDF's age.
    """

    def __init__(self, handle: BoardHandle, period: str) -> None:
        self._handle, period_shard = handle, handle.shards[0].get_period_shard(period)
        self._slot, self._revision_key = period_shard.shard.slot, period_shard.shard.revision_key
        self._body_key, self._head_key, self._claim_key = period_shard.cdf_keys
        self._may_write = not (handle.session.settings.read_only or handle.executor.denied_commands)

    def _try_execute(self, *commands: tuple[CommandArgument, ...]) -> Op[list[bytes | int | None] | None]:
        """Return the replies, or None on a failure such as a full server. Publishing is optional."""
        (reply,) = yield from self._handle.executor.attempt_once([build_transaction(self._slot, commands)])
        return None if isinstance(reply, Exception) else reply

    def read_head(self) -> Op[tuple[bytes, float]]:
        """Return the fingerprint and when it was last current, or an empty one if the handle is stale."""
        started_at = time.monotonic()
        match (
            yield from self._try_execute(
                ("GET", self._head_key), ("PTTL", self._head_key), ("GET", self._revision_key)
            )
        ):
            case [bytes(fingerprint), int(ttl_ms), self._handle.revision]:
                return fingerprint, started_at - (_PUBLISHED_TTL_MS - ttl_ms) / 1000
        return b"", -math.inf

    def read_body(self, fingerprint: bytes) -> Op[bytes | None]:
        match (yield from self._try_execute(("GET", self._body_key))):
            case [bytes(body)] if body[:_FINGERPRINT_BYTES] == fingerprint:
                return body
        return None

    def try_claim(self) -> Op[bool]:
        """Return whether this client should compute the CDF."""
        return not self._may_write or (
            yield from self._try_execute(("SET", self._claim_key, 1, "NX", "PX", _CLAIM_TTL_MS))
        ) != [None]

    def publish(self, fingerprint: bytes, valid_at: float, body: bytes | None = None) -> Op[None]:
        ttl_ms = _PUBLISHED_TTL_MS - math.ceil((time.monotonic() - valid_at) * 1000)
        if self._may_write and ttl_ms > 0:
            commands: list[tuple[CommandArgument, ...]] = [("PEXPIRE", self._body_key, _PUBLISHED_TTL_MS)]
            if body:
                commands = [("SET", self._body_key, body, "PX", _PUBLISHED_TTL_MS), ("DEL", self._claim_key)]
            yield from self._try_execute(("SET", self._head_key, fingerprint, "PX", ttl_ms), *commands)


def _refresh_cdf(
    handle: BoardHandle, period: str, max_age: float, max_published_age_s: float
) -> Op[CachedCdf]:
    """Update the cached CDF. A published one is trusted up to the age `max_published_age_s`."""
    cache, key = handle.session.cache, _get_cache_key(handle, period)
    source, valid_at = get_rank_source(handle), time.monotonic()
    if local_cdf := (yield from source.read_local_cdf(handle, period)):
        fresh = CachedCdf(local_cdf, (), b"", valid_at, handle.revision)
        cache.store(key, fresh, local_cdf.size_bytes)
        return fresh
    published = _PublishedCdf(handle, period)
    # After this deadline, stop waiting for the client that has claimed the computation.
    claim_deadline = Deadline(min(max_age, _CLAIM_TTL_MS / 1000, handle.session.settings.attempt_timeout_s))
    while True:
        cached: CachedCdf | None = cache.entries.get(key)
        fingerprint, valid_at = yield from published.read_head()
        if is_head_stale := time.monotonic() - valid_at > max_published_age_s:
            head_fingerprint, valid_at = fingerprint, time.monotonic()
            fingerprint = compute_fingerprint((yield from retention.read_retained_states(handle, period)))
        if cached and cached.fingerprint == fingerprint:
            cached.valid_at = max(cached.valid_at, valid_at)
            cached.revision, cached.refreshing_until = handle.revision, 0
            if is_head_stale and head_fingerprint == fingerprint:
                yield from published.publish(fingerprint, valid_at)
            return cached
        body = (
            None
            if is_head_stale and head_fingerprint != fingerprint
            else (yield from published.read_body(fingerprint))
        )
        if body:
            break
        if claim_deadline.has_expired() or (yield from published.try_claim()):
            valid_at = time.monotonic()
            distributions = yield from source.read_distributions(handle, period)
            body = yield RunInThread(partial(_encode_cdf, distributions, handle.options))
            yield from published.publish(body[:_FINGERPRINT_BYTES], valid_at, body)
            break
        yield Sleep(0.02)
    players = struct.Struct(f"<{len(handle.shards)}I")
    cdf = DownsampledCdf(body[_FINGERPRINT_BYTES + players.size :])
    fresh = CachedCdf(
        cdf,
        players.unpack_from(body, _FINGERPRINT_BYTES),
        body[:_FINGERPRINT_BYTES],
        valid_at,
        handle.revision,
    )
    cache.store(key, fresh, len(body))
    return fresh


def _encode_cdf(distributions: list[ShardDistribution], options: Options) -> bytes:
    from cutline_sketches.compaction import get_max_bounds_width

    states = [distribution.state for distribution in distributions]
    players = [state.player_count for state in states]
    cdf = encode_cdf(
        build_snapshot(distributions, options).bounded_cdf, sum(map(get_max_bounds_width, players))
    )
    return compute_fingerprint(states) + struct.pack(f"<{len(players)}I", *players) + cdf
