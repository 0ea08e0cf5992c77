"""The exact tier, listed from the top or from a cursor."""

import base64
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import msgpack

from cutline.errors import InvalidInput, PastExactTier
from cutline.model.keywords import format_call
from cutline.model.results import Page, Standings
from cutline.model.values import check_count, check_score
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.read.profiles import ProfileOption, attach_profiles
from cutline.ops.read.record_scan import build_period_dropped_error
from cutline.ops.read.sources import get_rank_source
from cutline.ops.read.standing_builder import sum_rank_counts
from cutline.ops.read.tier_slices import TierSlice, build_slice_standings
from cutline.storage.definition import WATCHED_TOP_SIZE
from cutline.storage.rank_counts import SortKey
from cutline.transport.effects import Op

#: The rows that one script call lists in a few milliseconds. A longer listing takes several calls.
MAX_PAGE_ROWS = 2500


@dataclass(slots=True)
class _TierWindow:
    total: int
    tier_slice: TierSlice
    top_versions: list[int]
    #: No player outside the tier has a lower sort value.
    exact_cutoff: float
    #: Each shard's incarnation of the period, and its number of changes.
    incarnations: Sequence[int | None]
    change_counts: Sequence[int]


def build_past_tier_error(handle: BoardHandle, rank: int) -> PastExactTier:
    advice = (
        f"{format_call('export()')} lists every player"
        if handle.options.track
        else "an untracked board only counts the rest"
    )
    return PastExactTier(
        f"place {rank:,} is past the exact tier of board {handle.name!r}{handle.segment_suffix}, "
        f"which ends at {handle.exact:,}; {advice}"
    )


def _read_window(
    handle: BoardHandle, period: str, count: int, start: int, after: SortKey | None
) -> Op[_TierWindow]:
    """Return up to `count` rows within `exact`, after the key `after` or, on one shard, from `start`."""
    period_shards = period_states.get_period_shards(handle, period)
    source, deadline = get_rank_source(handle), handle.session.start_deadline()
    while True:
        pages = yield from source.read_tier_pages(handle, period, count, start, after)
        total, first = sum(page.player_count for page in pages), sum(page.start for page in pages)
        period_shard, shortest = min(zip(period_shards, pages, strict=True), key=lambda pair: pair[1].cutoff)
        row_count = max(0, int(min(count, total - first, handle.exact - first)))
        keys = sorted(chain.from_iterable(page.keys for page in pages)) if handle.sharded else shortest.keys
        keys = keys[:row_count]
        if not row_count or (len(keys) == row_count and keys[-1] < shortest.cutoff):
            break
        if not handle.options.track:
            raise PastExactTier(
                f"removals have left the exact tier of board {handle.name!r} short of rank "
                f"{first + row_count:,}, and an untracked board cannot refill it"
            )
        min_tier_size = shortest.start + len(shortest.keys) + row_count
        yield from source.refill_tier(handle, period_shard, min_tier_size, deadline)
    end_counts = shortest.end_counts
    if keys and (handle.sharded or len(keys) < len(shortest.keys)):
        end_counts = [
            sum_rank_counts(each.rank_counts)
            for each in (yield from source.read_rank_counts(handle, period, [keys[0], keys[-1]]))
        ]
    versions, incarnations, change_counts = zip(
        *((page.top_version, page.incarnation, page.change_count) for page in pages), strict=True
    )
    exact_cutoff, _ = shortest.cutoff
    return _TierWindow(
        total, TierSlice(first, keys, end_counts), list(versions), exact_cutoff, incarnations, change_counts
    )


@dataclass(slots=True)
class _CachedListing:
    #: None if the rows could change without a change of these versions.
    top_versions: list[int] | None
    total: int
    tier_slice: TierSlice
    rows: Standings
    checked_at: float


def _read_windows(
    handle: BoardHandle, period: str, n: int, offset: int, rows_per_read: int
) -> Op[list[_TierWindow] | None]:
    """Return the windows that cover a listing, or None if the period changed between two of them."""
    windows: list[_TierWindow] = []
    # An index cannot be located across shards, so a sharded board reads and skips the rows before it.
    index, after = 0 if handle.sharded else offset, None
    while True:
        count = min(rows_per_read, offset + n - index)
        window = yield from _read_window(handle, period, count, index * (not handle.sharded), after)
        if min(offset + n, window.total) > handle.exact and offset < window.total:
            raise build_past_tier_error(handle, min(offset + n, window.total))
        if windows and (window.change_counts, window.incarnations) != (
            windows[-1].change_counts,
            windows[-1].incarnations,
        ):
            return None
        windows = [
            *(each for each in windows if each.tier_slice.offset + len(each.tier_slice.keys) > offset),
            window,
        ]
        index += count
        if len(window.tier_slice.keys) < count or index == offset + n or offset >= window.total:
            return windows
        after = window.tier_slice.keys[-1]


def _read_listing(handle: BoardHandle, period: str, n: int, offset: int) -> Op[_CachedListing]:
    checked_at = time.monotonic()
    windows = yield from _read_windows(handle, period, n, offset, MAX_PAGE_ROWS)
    # A player who moves between two reads could be in both or in neither, so a busy board is read in one.
    windows = windows or (yield from _read_windows(handle, period, n, offset, offset + n))
    assert windows is not None
    first, last = windows[0].tier_slice, windows[-1]
    keys = [key for window in windows for key in window.tier_slice.keys]
    last_end = next(
        (window.tier_slice.end_counts[1:] for window in reversed(windows) if window.tier_slice.keys), []
    )
    tier_slice = TierSlice(first.offset, keys, first.end_counts[:1] + last_end, max(0, offset - first.offset))
    rows = build_slice_standings(handle, period, last.total, tier_slice)
    can_revalidate = (
        offset + n <= WATCHED_TOP_SIZE
        and bool(rows)
        and keys[-1][0] < last.exact_cutoff
        and get_rank_source(handle).HAS_TOP_VERSION
    )
    return _CachedListing(
        last.top_versions if can_revalidate else None, last.total, tier_slice, rows, checked_at
    )


def read_top(
    view: BoardView,
    n: int | None = None,
    offset: int = 0,
    *,
    max_age: float | None = None,
    profiles: ProfileOption = False,
) -> Op[Standings]:
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    n = int(min(10, handle.exact)) if n is None else check_count(n, "n")
    offset = check_count(offset, "offset")
    key = handle.segment, period, n, offset
    if n == 0:
        return Standings()
    cached: _CachedListing | None = handle.cache.get(key)
    now = time.monotonic()
    if cached is not None and (max_age is None or now - cached.checked_at > max_age):
        cached = (
            (yield from _revalidate_listing(handle, period, key, cached, now))
            if cached.top_versions
            else None
        )
    if cached is None:
        cached = yield from _read_listing(handle, period, n, offset)
        if cached.top_versions or max_age:
            handle.store_cached(key, cached)
    rows = Standings(cached.rows)
    return rows if profiles is False else (yield from attach_profiles(handle.session, rows, profiles))


def _revalidate_listing(
    handle: BoardHandle, period: str, key: tuple[object, str, int, int], cached: _CachedListing, now: float
) -> Op[_CachedListing | None]:
    """Return `cached`, updated for the player count, or None if its rows may have changed."""
    cache, (_, _, n, offset) = handle.cache, key
    states = yield from period_states.read_states(handle, period_states.get_period_shards(handle, period))
    versions, total = [], 0
    for each in states:
        versions.append(each.top_version)
        total += each.player_count
    if handle.cache is not cache or versions != cached.top_versions:
        return None
    if total == cached.total:
        cached.checked_at = now
    elif min(total, n + offset) > handle.exact:
        return None
    else:
        # The same players lead, but their percentiles follow the board's size.
        cached = _CachedListing(
            cached.top_versions,
            total,
            cached.tier_slice,
            build_slice_standings(handle, period, total, cached.tier_slice),
            now,
        )
        handle.store_cached(key, cached)
    return cached


def read_page(
    view: BoardView, n: int = 100, cursor: str | None = None, *, profiles: ProfileOption = False
) -> Op[Page]:
    handle = view.handle
    n = check_count(n, "n", 1, MAX_PAGE_ROWS)
    period, after, incarnations = (
        ((yield from period_states.resolve_period(view)), None, [])
        if cursor is None
        else _decode_cursor(view, cursor)
    )
    window = yield from _read_window(handle, period, n, 0, after)
    current_incarnations = [incarnation for incarnation in window.incarnations if incarnation is not None]
    if any(incarnation not in current_incarnations for incarnation in incarnations):
        raise build_period_dropped_error(handle, period)
    if handle.exact <= window.tier_slice.offset < window.total:
        raise build_past_tier_error(handle, window.tier_slice.offset + 1)
    rows = build_slice_standings(handle, period, window.total, window.tier_slice)
    next_cursor = None
    if window.tier_slice.offset + len(rows) < window.total:
        packed = msgpack.packb(
            [
                handle.definition.id + handle.segment_suffix,
                period,
                *window.tier_slice.keys[-1],
                *current_incarnations[:1],
            ]
        )
        next_cursor = base64.urlsafe_b64encode(packed).decode().rstrip("=")
    return Page((yield from attach_profiles(handle.session, rows, profiles)), next_cursor)


def _decode_cursor(view: BoardView, cursor: str) -> tuple[str, SortKey, list[int]]:
    """Return a cursor's period, key and incarnation. The last detects a period that was dropped."""
    handle = view.handle
    try:
        board, period, sort_value, member, *incarnations = msgpack.unpackb(
            base64.urlsafe_b64decode(cursor + "==")
        )
        kind = handle.calendar.get_kind(period)
        if (
            board == handle.definition.id + handle.segment_suffix
            and isinstance(member, bytes)
            and (view.selector or kind).partition(":")[0] in (kind, period)
            and not handle.calendar.is_alias(period)
        ):
            return period, (check_score(sort_value), member), incarnations
    except ValueError, TypeError:
        pass
    raise InvalidInput("the cursor was not issued for this board, period and segment", "cursor")
