"""Predicts `used_memory` from the storage format, Redis's encodings and the allocator's size classes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from cutline.model.options import Options
from cutline.ops.segments.partition_plan import COARSE_SHARE
from cutline.storage.codec.assignment_times import TIME_BYTES
from cutline.storage.codec.packed_ids import pack_id
from cutline.storage.codec.pages import RUN_HEADER_BYTES, get_padded_size
from cutline.storage.codec.values import encode_ids
from cutline.storage.definition import FORMAT_VERSION, SAMPLE_SIZE, BoardDefinition
from cutline.storage.keys import PLAYERS_PER_BUCKET
from cutline_bench.workload import Workload, are_integers
from cutline_sketches.arrays import IntArray
from cutline_sketches.bands import Bands
from cutline_sketches.compaction import SketchHints, compact_bands
from cutline_sketches.counts import LOG_ENTRY_BYTES, BandSummary

#: The ages of a board that has just been loaded, and of one whose timestamps have reached their full size.
LOADED_DAYS, AGED_DAYS = 0.02, 365

_SAMPLED_PLAYERS = 4000
_FULL_SUMMARY_PLAYERS = 150_000
_DIGEST_BYTES, _COUNTER_BYTES = 6400, 8
_LISTPACK_FRAME_BYTES = 7
_ZSET_MAX_LISTPACK_ENTRIES = 128
#: With the default prefix: cutline:{tag}board-id:all:p00000000.
_KEY_BYTES = 37
#: A member of the exact tier starts with a timestamp of this size, unless ties are shared.
_MEMBER_PREFIX_BYTES = 7
#: The smallest sizes of a record's fields. See lua/lib/record.lua.
_MIN_SCORE_BYTES, _MIN_TIMESTAMP_BYTES = 2, 5
_TEMPLATE_HEADER_BYTES, _STRING_OVERHEAD_BYTES = 2, 6
# The definition, the state, the writers and the other small keys of one shard.
_SHARD_BYTES = 1200
# A segment's index entry with the overhead of its parts, and a tier player's compressed size besides the id.
_SEGMENT_BYTES, _TIER_ENTRY_BYTES = 250, 11
# The compressed size of a summary, and the size of the uncompacted changes, as shares of the whole.
_COMPRESSED_SUMMARY_SHARE, _PENDING_SHARE = 0.25, 0.3
# A B+ tree's leaf: its limits, its mean fill after random inserts, and its header with the mean spare room.
_LEAF_MAX_MEMBERS, _LEAF_MAX_BYTES, _LEAF_FILL, _LEAF_OVERHEAD_BYTES = 96, 4095, 0.7, 120
#: A leaf's share of the inner pages, and of the table of leaves.
_LEAF_PARENT_BYTES = 53
#: The member index names leaves in 2 bytes up to this many of them, and then in 4.
_MAX_NARROW_LEAVES = 32_767
#: The mean size of a score, which a leaf packs as a difference from its lowest.
_WHOLE_SCORE_BYTES, _FRACTIONAL_SCORE_BYTES = 0.7, 6.0
#: Rounding up to a size class adds this much on average.
_SIZE_CLASS_FACTOR = 1.07
#: The version that is modelled unless another is named or measured.
LATEST_VERSION = "8.12"
_NORMAL_QUANTILES = [NormalDist().inv_cdf((step + 0.5) / 64) for step in range(64)]


@dataclass(frozen=True)
class ServerProfile:
    version: Annotated[str, Meta(pattern=r"^\d+\.\d+(\.|$)")] = LATEST_VERSION
    allocator: str = "jemalloc"
    modules: bool = True

    def is_at_least(self, major: int, minor: int) -> bool:
        return tuple(map(int, self.version.split(".")[:2])) >= (major, minor)

    def get_allocation_bytes(self, size: float) -> int:
        size = math.ceil(size)
        if self.allocator == "libc":
            return max(24, (size + 7) // 16 * 16 + 8)
        # jemalloc has four classes to each doubling, and Redis builds it with a quantum of 8 bytes.
        step = max(8, 1 << max(0, (size - 1).bit_length() - 3))
        return -(-size // step) * step


class BoardMemory(NamedTuple):
    records: int
    exact_tier: int
    sketches: int
    fixed: int
    #: The segments' tiers, bands and log. Segment codes are counted in `records`.
    segments: int

    @property
    def total(self) -> int:
        return sum(self)


def _sample_player_numbers(workload: Workload) -> IntArray:
    return np.linspace(0, workload.players - 1, min(workload.players, _SAMPLED_PLAYERS)).astype(np.int64)


def _get_signed_int_bytes(numbers: ArrayLike) -> IntArray:
    return np.asarray(
        1 + np.searchsorted(2.0 ** np.arange(7, 48, 8), np.abs(np.asarray(numbers)), side="right")
    )


def _get_listpack_entry_bytes(text: bytes) -> int:
    """Return the size of a listpack entry. Redis stores decimal text that fits in 64 bits as an integer."""
    integer_sizes = (7, 2), (12, 3), (15, 4), (23, 5), (31, 6), (63, 10)
    return next(
        (size for bits, size in integer_sizes if text.isdigit() and int(text) < 2**bits), len(text) + 2
    )


class _PageModel:
    """Predicts the size of a page from a sample of the players. See storage/codec/pages.py."""

    def __init__(self, workload: Workload, numbers: IntArray, encoded_ids: list[bytes]) -> None:
        scores = workload.generate_scores(numbers)
        score_bytes = np.where(
            scores == np.floor(scores), np.maximum(_get_signed_int_bytes(scores), _MIN_SCORE_BYTES), 8
        )
        ages_us = workload.generate_event_ages_us(numbers, 0)
        timestamp_bytes = np.maximum(_get_signed_int_bytes(ages_us), _MIN_TIMESTAMP_BYTES)
        timestamp_bytes *= workload.ties != "shared"
        templates, suffixes = zip(*map(pack_id, encoded_ids), strict=True)
        suffix_bytes = list(map(len, suffixes))
        self.mean_suffix_bytes = float(np.mean(suffix_bytes))
        payload_bytes = float(np.mean(score_bytes + timestamp_bytes)) + 2 * len(workload.dimensions)
        self._entry_bytes = self.mean_suffix_bytes + payload_bytes
        runs = Counter(
            zip(templates, suffix_bytes, score_bytes.tolist(), timestamp_bytes.tolist(), strict=True)
        )
        template_counts = Counter(templates)
        # A page has the header of each template and each run to which at least one of its players belongs.
        self._header_shares = np.array([*runs.values(), *template_counts.values()]) / len(numbers)
        self._header_bytes = np.array(
            [RUN_HEADER_BYTES] * len(runs) + [_TEMPLATE_HEADER_BYTES + len(each) for each in template_counts]
        )

    def estimate_string_bytes(self, players: float) -> int:
        """Return the size of the Redis string for a page of `players`, including its padding."""
        header_bytes = self._header_bytes @ -np.expm1(-players * self._header_shares)
        return get_padded_size(math.ceil(header_bytes + players * self._entry_bytes)) + _STRING_OVERHEAD_BYTES


def _estimate_dict_bytes(entries: float) -> int:
    """Return the size of a Redis dict's array of pointers."""
    return 8 << max(2, math.ceil(math.log2(max(1, entries))))


def _estimate_key_bytes(server: ServerProfile) -> int:
    if server.is_at_least(8, 2):
        # One allocation holds the object and its key, and about half of the keys need a chain link.
        return server.get_allocation_bytes(16 + 4 + _KEY_BYTES + 1) + server.get_allocation_bytes(16) // 2
    return (
        server.get_allocation_bytes(24)
        + server.get_allocation_bytes(16)
        + server.get_allocation_bytes(_KEY_BYTES + 4)
    )


def _estimate_bucket_bytes(
    server: ServerProfile, players: float, get_size: Callable[[float], float]
) -> float:
    """Return the mean size of a bucket whose number of players is Poisson distributed around `players`."""
    counts = [max(0.0, players + math.sqrt(players) * step) for step in _NORMAL_QUANTILES]
    sizes = [server.get_allocation_bytes(get_size(count)) for count in counts]
    return sum(sizes) / len(sizes) + _estimate_key_bytes(server)


def _estimate_all_buckets_bytes(
    server: ServerProfile, players: float, get_size: Callable[[float], float]
) -> float:
    """Return the size of one shard's buckets. `get_size` maps a number of players to a value's size.

    With linear hashing, buckets that have been split hold half as many players as the others.
    """
    bucket_count = max(1, int(players // PLAYERS_PER_BUCKET))
    base_count = 1 << (bucket_count.bit_length() - 1)
    split_count = bucket_count - base_count
    unsplit_bytes = _estimate_bucket_bytes(server, players / base_count, get_size)
    split_bytes = _estimate_bucket_bytes(server, players / base_count / 2, get_size)
    return (base_count - split_count) * unsplit_bytes + 2 * split_count * split_bytes


def _estimate_btree_bytes(members: float, entry_bytes: float) -> float:
    """Return the size of a sorted set on Redis 8.12: packed leaves, and an index at most 7/8 full."""
    leaves = members / (_LEAF_FILL * min(_LEAF_MAX_MEMBERS, _LEAF_MAX_BYTES / entry_bytes))
    leaf_bytes = _SIZE_CLASS_FACTOR * (members * entry_bytes + leaves * _LEAF_OVERHEAD_BYTES)
    slots = 1 << math.ceil(math.log2(members * 8 / 7))
    return leaf_bytes + leaves * _LEAF_PARENT_BYTES + slots * (4 if leaves <= _MAX_NARROW_LEAVES else 6)


def _estimate_packed_score_bytes(workload: Workload) -> float:
    return (
        _WHOLE_SCORE_BYTES
        if are_integers(workload.generate_scores(_sample_player_numbers(workload)))
        else _FRACTIONAL_SCORE_BYTES
    )


def _estimate_zset_bytes(
    server: ServerProfile, members: float, lengths: list[int], score_bytes: float
) -> float:
    if members <= _ZSET_MAX_LISTPACK_ENTRIES:
        return server.get_allocation_bytes(_LISTPACK_FRAME_BYTES + members * (np.mean(lengths) + 6))
    if server.is_at_least(8, 12):
        # Each member also has a length byte, a 2-byte offset and a hash tag.
        return _estimate_btree_bytes(members, float(np.mean(lengths)) + 4 + score_bytes)
    sizes, counts = np.unique([length + (2 if length < 32 else 4) for length in lengths], return_counts=True)
    entry = 0.0
    for text, share in zip(sizes.tolist(), (counts / len(lengths)).tolist(), strict=True):
        for level in range(1, 9):
            probability = share * 0.75 * 0.25 ** (level - 1)
            if server.is_at_least(8, 6):
                # The member lies inside its skiplist node, to which the dict points.
                entry += probability * (
                    server.get_allocation_bytes(16 + 16 * level + text)
                    + server.get_allocation_bytes(16) * _estimate_chained_share(members)
                )
            else:
                entry += probability * sum(map(server.get_allocation_bytes, (24 + 16 * level, text, 24)))
    table = _estimate_dict_bytes(members)
    # A sorted set keeps its previous table until later calls have emptied it, one slot each.
    return members * entry + table * (1.5 if 8 * members < 0.8 * table else 1)


def _estimate_chained_share(entries: float) -> float:
    """Return the share of a dict's entries that need a link, which is all but the last of each slot."""
    load = 8 * entries / _estimate_dict_bytes(entries)
    return 1 - (1 - math.exp(-load)) / load


@cache
def _estimate_summary_bytes(distribution: str, players: int, tier: int, coarse: bool = False) -> int:
    """Compact generated scores, and return the summary's size, which stops growing on a large board."""
    sort_values = 0.0 - Workload(players, distribution=distribution).generate_scores(np.arange(players))
    outside, bands = (
        sort_values[np.sort(np.argsort(sort_values, kind="stable")[tier:])],
        Bands.from_summary(BandSummary.decode(b"")),
    )
    for batch in np.array_split(outside, 4 if coarse else 20):
        bands = compact_bands(bands, *np.unique(batch, return_counts=True), SketchHints(), coarse=coarse)
    return len(bands.encode())


def _estimate_sketch_bytes(server: ServerProfile, distribution: str, players: float, tier: float) -> float:
    """Return the size of one shard's summary, log and module sketches. See lua/lib/log.lua."""
    outside, sample_size = players - tier, min(math.ceil(players), _FULL_SUMMARY_PLAYERS)
    full_log = min(max(4096, 2 * outside), 131_072)
    if outside * LOG_ENTRY_BYTES < full_log:
        return server.get_allocation_bytes(2 * LOG_ENTRY_BYTES * outside)
    # A log is half full on average, and Redis keeps half as much again spare to append to.
    total = 0.75 * full_log + server.get_allocation_bytes(
        _estimate_summary_bytes(distribution, sample_size, int(tier * sample_size / players))
    )
    if server.modules:
        total += _DIGEST_BYTES + _COUNTER_BYTES * min(max(256, outside / 32), 65_536)
    return total


def _iter_segment_sizes(workload: Workload, shard_count: int) -> Iterator[tuple[float, int]]:
    """Yield each approximate segment size on one shard, with the number of segments of that size."""
    for dimension in range(len(workload.dimensions)):
        steps = np.round(np.log(workload.get_segment_shares(dimension) * workload.players / shard_count) * 8)
        for step, count in zip(*np.unique(steps, return_counts=True), strict=True):
            yield math.exp(step / 8), int(count)


def _estimate_segment_bytes(
    workload: Workload, server: ServerProfile, board: BoardDefinition, id_bytes: float
) -> float:
    """Return the size of one shard's segments. See ops/segments/partition_plan.py."""
    capacity, total = board.get_segment_tier_limits()[1], 0.0
    for players, count in _iter_segment_sizes(workload, workload.shards):
        coarse = players < COARSE_SHARE * workload.players / workload.shards
        tier, sample_size = min(players, capacity), min(round(players), _FULL_SUMMARY_PLAYERS)
        summary = (
            _estimate_summary_bytes(
                workload.distribution, sample_size, int(tier * sample_size / players), coarse
            )
            if sample_size > tier
            else 0
        )
        ranking_bytes = tier * (id_bytes + _TIER_ENTRY_BYTES) + _COMPRESSED_SUMMARY_SHARE * summary
        # Changes are stored beside the ranking until the next compaction, as whole records if in the tier.
        pending_bytes = ranking_bytes * _PENDING_SHARE * (1 + tier / players)
        total += (
            count
            * -math.expm1(-players)
            * (_SEGMENT_BYTES + server.get_allocation_bytes(ranking_bytes + 1) + pending_bytes)
        )
    return total + (0.75 * min(max(16_384, 8 * workload.players / workload.shards), 262_144) if total else 0)


def estimate_assignment_bytes(workload: Workload, server: ServerProfile) -> int:
    """Return the size of the players' segment assignments, which a board with periods stores once."""
    encoded_ids = encode_ids(workload.get_player_ids(_sample_player_numbers(workload)))
    id_bytes = float(np.mean(list(map(_get_listpack_entry_bytes, encoded_ids))))
    entry_bytes = id_bytes + 5 + TIME_BYTES + 2 * len(workload.dimensions)
    shard_bytes = _estimate_all_buckets_bytes(
        server, workload.players / workload.shards, lambda count: _LISTPACK_FRAME_BYTES + count * entry_bytes
    )
    return round(workload.shards * shard_bytes)


def estimate_board_bytes(workload: Workload, server: ServerProfile) -> BoardMemory:
    """Return the size of one period of a tracked board."""
    shards, numbers = workload.shards, _sample_player_numbers(workload)
    players, encoded_ids = workload.players / shards, encode_ids(workload.get_player_ids(numbers))
    options = Options(exact=workload.exact, shards=shards)
    board = BoardDefinition(FORMAT_VERSION, "", "", 1, 0, ("",) * shards, options)
    tier = min(players, board.get_tier_limits()[1])
    prefix_bytes = 0 if workload.ties == "shared" else _MEMBER_PREFIX_BYTES
    members = [prefix_bytes + len(encoded_id) for encoded_id in encoded_ids]
    page_model = _PageModel(workload, numbers, encoded_ids)
    records = shards * _estimate_all_buckets_bytes(server, players, page_model.estimate_string_bytes)
    sketches, score_bytes = 0.0, _estimate_packed_score_bytes(workload)
    if (outside := players - tier) > 0:
        # The sample halves whenever it outgrows its limit.
        halvings = max(0, math.ceil(math.log2(outside / max(128, SAMPLE_SIZE // shards))))
        sketches = _estimate_zset_bytes(server, outside / 2**halvings, members, score_bytes)
        sketches += _estimate_sketch_bytes(server, workload.distribution, players, tier)
    return BoardMemory(
        round(records + _estimate_dict_bytes(workload.players / PLAYERS_PER_BUCKET)),
        round(shards * _estimate_zset_bytes(server, tier, members, score_bytes)),
        round(shards * sketches),
        shards * _SHARD_BYTES,
        round(shards * _estimate_segment_bytes(workload, server, board, page_model.mean_suffix_bytes)),
    )


def estimate_sorted_set_bytes(
    workload: Workload, server: ServerProfile, sets: int = 1, with_time_fraction: bool = False
) -> int:
    """Return the size of all players in `sets` sorted sets, plus one set for each segment.

    `with_time_fraction` means that the fraction of each score holds a time, to break ties.
    """
    lengths = list(map(len, workload.get_player_ids(_sample_player_numbers(workload))))
    score_bytes = _FRACTIONAL_SCORE_BYTES if with_time_fraction else _estimate_packed_score_bytes(workload)
    segments = sum(
        count * (_estimate_zset_bytes(server, n, lengths, score_bytes) + _estimate_key_bytes(server))
        for n, count in _iter_segment_sizes(workload, 1)
    )
    return round(
        sets * _estimate_zset_bytes(server, workload.players / sets, lengths, score_bytes) + segments
    )
