"""Key names, as in docs/storage.md. lua/lib/buckets.lua and generations.lua must build the same ones."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from cutline.model.segments import MAX_DIMENSIONS
from cutline.storage.period_state import ABSENT_STATE, PeriodState
from cutline.transport.cache import ClientCache
from cutline.transport.effects import pack_command
from cutline.transport.redispy import key_slot

HASH_SPACE = 1 << 52
#: As in lua/lib/header.lua.
PLAYERS_PER_BUCKET = 96
_COUNTING_KEYS = (b"log", b"summary", b"sample")
_MODULE_KEYS = (b"hints", b"tails", b"ties")
_MAX_PERIOD_SHARDS = 512
#: The segment assignments are stored as a period of this name. No calendar period's name contains a colon.
ASSIGNMENTS_PERIOD = "segments:roster"
#: The generations of lua/regions/submit_log.lua.
SUBMIT_LOGS = (b"submits", b"old_submits")


class Shard:
    """One shard of one board. All its keys share a hash tag, so one script can change them all."""

    def __init__(
        self, prefix: bytes, tag: str, board_id: str, index: int, cache: ClientCache, tracked: bool
    ) -> None:
        self.index, self.cache, self.tracked = index, cache, tracked
        self.key_prefix = b"%s:{%s}%s:" % (prefix, tag.encode(), board_id.encode())
        self.slot = key_slot(self.key_prefix)
        self.revision_key = self.key_prefix + b"revision"
        self.periods_key = self.key_prefix + b"periods"
        self.writers_key = self.key_prefix + b"writers"
        self.bans_key = self.key_prefix + b"bans"
        self.inherited_bans_key = self.key_prefix + b"inherited"
        self.evictions_key = self.key_prefix + b"evictions"
        self.metadata_key = self.key_prefix + b"marks"
        self.journal_key = self.key_prefix + b"journal"
        self.idempotency_key = self.key_prefix + b"idempotency"
        self.segment_values_key = self.key_prefix + b"values"
        self.reserved_values_key = self.key_prefix + b"reserved_values"
        self.value_owners_key = self.key_prefix + b"value_owners"
        self.value_keys = [self.segment_values_key, self.reserved_values_key, self.value_owners_key]
        self.pending_moves_key = self.key_prefix + b"movers"
        self.regions_key, self.outbox_key = self.key_prefix + b"regions", self.key_prefix + b"outbox"
        self.pending_overrides_key = self.key_prefix + b"unsettled"
        self.counted_key = self.key_prefix + b"counted"
        self.after_images_key = self.key_prefix + b"images"
        self.clearing_key = self.key_prefix + b"clearing"
        self.region_keys = [
            self.regions_key,
            self.outbox_key,
            self.pending_overrides_key,
            self.counted_key,
            self.after_images_key,
            self.clearing_key,
            *(self.key_prefix + name for name in (*SUBMIT_LOGS, b"key_uses", b"exact_totals")),
        ]
        # The fence never exists. Declaring it keeps a write from starting while its slot is moving.
        self.write_keys = [
            self.revision_key,
            self.key_prefix + b"fence",
            self.writers_key,
            self.periods_key,
            self.bans_key,
        ]
        self._period_shards: dict[str, PeriodShard] = {}

    def get_period_shard(self, period: str) -> "PeriodShard":
        try:
            return self._period_shards[period]
        except KeyError:
            if len(self._period_shards) >= _MAX_PERIOD_SHARDS:
                self._period_shards.clear()
            return self._period_shards.setdefault(period, PeriodShard(self, period))


class PeriodShard:
    """The keys of one period on one shard, and this client's cached copy of its bucket count and due tasks.

    A script must declare every key that it uses, and the keys of records depend on the bucket count. Each
    request therefore includes the count that the client assumed, and is rejected if that count is stale.
    """

    def __init__(self, shard: Shard, period: str) -> None:
        self.shard = shard
        self.period = period
        self.key_prefix = shard.key_prefix + period.encode() + b":"
        self.state_key = self.key_prefix + b"state"
        self.tier_key = self.key_prefix + b"tier"
        self.log_key = self.key_prefix + b"log"
        self.summary_key = self.key_prefix + b"summary"
        self.checkpoints_key = self.key_prefix + b"marks"
        self.cdf_key = self.key_prefix + b"outline"
        self.segment_log_key = self.key_prefix + b"segments:log"
        self.segment_parts_key = self.key_prefix + b"segments:parts"
        self.core_keys = [self.state_key, self.tier_key, *[self.key_prefix + name for name in _COUNTING_KEYS]]
        self._bucket_key_format = self.key_prefix.replace(b"%", b"%%") + (
            b"p%08x" if shard.tracked else b"r%08x"
        )
        self.state_command = pack_command((b"MGET", shard.revision_key, self.state_key))
        #: The last state read, as stored and as parsed, so that an unchanged state is not parsed again.
        self.last_state: tuple[bytes | None, PeriodState] = None, ABSENT_STATE
        self.bucket_count = 1
        self.rebuilding = False
        self.is_empty = False
        #: Whether every score was an integer at the last read.
        self.all_integers = False
        #: The promoter's next task, and the cursor of that task's scan.
        self.due_task: bytes | None = None
        self.scan_cursor = 0
        #: The generation, b"live" or b"next", whose log this client must compact.
        self.generation_to_compact: bytes | None = None
        #: Whether this client must partition the segment log.
        self.partition_due = False
        #: The admission cutoff's sort value, and the fraction of recent lookups that were inside it. They
        #: are used only to choose between plain commands and a script.
        self.admission_cutoff, self.tier_hit_rate = -math.inf, 0.0
        #: Whether the last listing ended in a long tie. It is used for the same choice.
        self.has_long_ties = False

    def record_lookups(self, lookup_count: int, tier_hit_count: int) -> None:
        self.tier_hit_rate += (tier_hit_count / lookup_count - self.tier_hit_rate) * (
            0.05 if lookup_count < 10 else 0.5
        )

    @property
    def next_generation_keys(self) -> list[bytes]:
        return [self.key_prefix + b"next:" + name for name in _COUNTING_KEYS]

    @property
    def cdf_keys(self) -> list[bytes]:
        return [self.cdf_key + end for end in (b"", b":head", b":claim")]

    def get_segment_index_key(self, dimension: int) -> bytes:
        return b"%ssegments:%d" % (self.key_prefix, dimension)

    @property
    def segment_keys(self) -> list[bytes]:
        return [
            self.segment_log_key,
            self.segment_parts_key,
            *map(self.get_segment_index_key, range(MAX_DIMENSIONS)),
        ]

    def list_maintenance_keys(self) -> list[bytes]:
        """Return the keys of both generations that a maintenance script declares, without the buckets."""
        names = _COUNTING_KEYS + _MODULE_KEYS
        return [
            self.state_key,
            self.tier_key,
            *[self.key_prefix + infix + name for infix in (b"", b"next:") for name in names],
        ]

    def get_assumptions(self) -> tuple[str, int, bool]:
        """Return the cached state that a script verifies. Call it once per request, as threads share it."""
        return self.period, self.bucket_count, self.rebuilding

    def list_bucket_keys(
        self, bucket_count: int, hashes: Iterable[int], spare_splits: int = 0
    ) -> list[bytes]:
        """Return the distinct buckets of `hashes`, and those that the next `spare_splits` splits create."""
        keys = set(self.list_row_keys(bucket_count, hashes))
        for count in range(bucket_count, bucket_count + spare_splits):
            width, edge = _get_bucket_geometry(count)
            keys.add(self._bucket_key_format % (edge + (width >> 1) >> 20))
        return list(keys)

    def list_row_keys(self, bucket_count: int, hashes: Iterable[int]) -> list[bytes]:
        """Return the bucket of each hash."""
        wide, narrow, edge = get_bucket_masks(bucket_count)
        key_format = self._bucket_key_format
        return [key_format % ((value & narrow if value < edge else value & wide) >> 20) for value in hashes]

    def list_current_row_keys(self, *hashes: int) -> list[bytes]:
        """Return the bucket of each hash, under the bucket count that this client last saw."""
        return self.list_row_keys(self.bucket_count, hashes)

    def declare_keys(
        self, keys: list[bytes], hashes: Sequence[int], spare_splits: int, by_row: bool = True
    ) -> tuple[str, int, bool, int]:
        """Append the keys that a script needs for `hashes` to `keys`, and return the assumptions made.

        With `by_row`, there is one bucket key for each hash, so the script need not compute key names. The
        last result is then the number of keys before the first of them, and otherwise False.
        """
        period, bucket_count, rebuilding = self.period, self.bucket_count, self.rebuilding
        keys += self.core_keys + self.next_generation_keys if rebuilding else self.core_keys
        row_key_offset = by_row and len(keys)
        if by_row:
            keys += self.list_row_keys(bucket_count, hashes)
        if spare_splits or not by_row:
            keys += self.list_bucket_keys(bucket_count, () if by_row else hashes, spare_splits)
        return period, bucket_count, rebuilding, row_key_offset

    def list_split_keys(self, split_count: int) -> list[bytes]:
        """Return the buckets that the next `split_count` splits read and create."""
        shapes = map(_get_bucket_geometry, range(self.bucket_count, self.bucket_count + split_count))
        starts = {edge + offset for width, edge in shapes for offset in (0, width >> 1)}
        return [self._bucket_key_format % (start >> 20) for start in starts]

    def list_scan_keys(self, cursor: int, count: int) -> tuple[list[bytes], int]:
        """Return the keys of up to `count` buckets from `cursor` on, and the cursor after them."""
        width, edge = _get_bucket_geometry(self.bucket_count)
        keys: list[bytes] = []
        while cursor < HASH_SPACE and len(keys) < count:
            step = width >> 1 if cursor < edge else width
            keys.append(self._bucket_key_format % ((cursor & -step) >> 20))
            cursor = (cursor & -step) + step
        return keys, cursor

    def is_page_key(self, key: bytes) -> bool:
        return key[:-8] == self.key_prefix + b"p"


@lru_cache(1024)
def get_bucket_masks(bucket_count: int) -> tuple[int, int, int]:
    width, edge = _get_bucket_geometry(bucket_count)
    return -width, -(width >> 1), edge


def _get_bucket_geometry(bucket_count: int) -> tuple[int, int]:
    """Return (width, edge). A bucket spans `width` hashes, or half as many if it starts below `edge`."""
    level = bucket_count.bit_length() - 1
    width = HASH_SPACE >> level
    return width, (bucket_count - (1 << level)) * width


class CatalogKeys:
    """The keys that belong to the database and not to a board."""

    def __init__(self, prefix: bytes) -> None:
        self.boards = prefix + b":{catalog}boards"
        self.dropped = prefix + b":{catalog}dropped"
        self.journals = prefix + b":{catalog}journals"
        self.erasures = prefix + b":{catalog}erasures"
        self.pending_erasures = prefix + b":{catalog}erasing"
        self.erased = prefix + b":{catalog}erased"
        self.bans = prefix + b":{catalog}bans"
        self.remote_bans = prefix + b":{catalog}remote_bans"
        self.pending_bans = prefix + b":{catalog}banning"
        self.leases = prefix + b":{catalog}leases"
        self.slot = key_slot(self.boards)
        self.profile_prefix = prefix + b":profile:"
