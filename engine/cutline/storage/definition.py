"""A board's stored definition, and the rules that are passed from it to scripts."""

import math
import threading
from collections.abc import Sequence

import msgpack
import msgspec

from cutline.errors import FormatError
from cutline.model.options import Options

FORMAT_VERSION = 3
#: Listings this short are cached, and a change among them is published.
WATCHED_TOP_SIZE = 100
SAMPLE_SIZE = 2048
_SEGMENT_RESERVE = 1000

_TIE_BYTES = {"first": 7, "last": 7, "random": 8, "shared": 0}


class BoardDefinition(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    name: str
    #: New for each creation, and part of every key, so a stale client cannot reach a recreated board.
    id: str
    revision: int
    created_us: int
    #: One hash tag per shard.
    tags: tuple[str, ...]
    options: Options
    #: Whether some players predate the stored assignments. See lua/segments/segment_assignments.lua.
    older_players: bool = False
    #: The seasons that `configure` has changed or removed, and the other periods that it has added.
    amended: tuple[str, ...] = ()
    #: The region that this copy is in, once the board has had regions.
    region: str = ""

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def other_regions(self) -> list[str]:
        return [name for name in self.options.regions if name != self.region]

    @property
    def prefix_bytes(self) -> int:
        """The width of the part of a sorted-set member that comes before the player's encoded id."""
        return _TIE_BYTES[self.options.ties] + (8 if self.options.tiebreak else 0)

    @property
    def max_sample_size(self) -> int:
        """The number of players above which a shard's neighbour sample is thinned."""
        return max(128, SAMPLE_SIZE // len(self.tags))

    def get_channel(self, prefix: bytes) -> bytes:
        return b"%s:top:%s" % (prefix, self.id.encode())

    def get_tier_limits(self) -> tuple[float, float]:
        """Return the size below which a shard's tier is refilled, and the size above which it is trimmed."""
        exact = self.options.exact
        if exact == "all":
            return math.inf, math.inf
        quota = self._get_shard_quota(exact)
        reserve = max(2, quota // 4)
        return quota + reserve // 2, quota + reserve

    def get_segment_tier_limits(self) -> tuple[int, int]:
        """Return the tier limits of a segment. Its reserve is large, as a refill scans the whole board."""
        quota = self._get_shard_quota(self.options.segment_exact)
        reserve = max(quota // 4, min(10 * quota, max(100, _SEGMENT_RESERVE // len(self.tags))))
        return quota + reserve // 4, quota + reserve

    def _get_shard_quota(self, exact: int) -> int:
        """Return a shard's expected share of the best `exact` players, plus six standard deviations."""
        share = exact / len(self.tags)
        return min(exact, math.ceil(share + 6 * math.sqrt(share) + 6))

    def _pack_segment_rules(self) -> bytes:
        options, numbers = self.options, {name: n for n, name in enumerate(self.options.segments)}
        return pack_sequence(
            (len(numbers), options.segment_exact, options.stores_assignments, self.older_players, numbers)
        )

    def get_shape(self) -> dict[str, str | int | bool]:
        """Return the rules that are constants in a prepared script. Boards of one shape share scripts."""
        options = self.options
        return {
            "is_prepared": True,
            "keep": options.keep,
            "ties": options.ties,
            "tie_prefix_bytes": self.prefix_bytes,
            "track": options.track,
            "has_timestamps": options.has_timestamps,
            "tiebreak": options.tiebreak is not None,
            "has_gain_limit": options.max_gain is not None,
            "regions": bool(options.regions),
        }

    def _pack_rare_rules(self, prefix: bytes) -> bytes:
        options = self.options
        rules = {
            "top": WATCHED_TOP_SIZE,
            "channel": self.get_channel(prefix),
            "rounding": options.keep == "sum" and f"%.{options.decimals}f",
            "sign": options.max_gain is not None and options.sign,
            "gain": options.max_gain is not None and options.max_gain,
            "retain": options.retain is not None,
            "tdigest": "tdigest" in options.sketches,
            "cms": "cms" in options.sketches,
            "decimals": bool(options.regions) and options.decimals,
        }
        return pack_msgpack({name: value for name, value in rules.items() if value is not False})

    def get_sort_value_limits(self) -> list[float]:
        """Return the lowest and the highest sort value that the board accepts."""
        options = self.options
        low = -math.inf if options.min_score is None else options.min_score
        high = math.inf if options.max_score is None else options.max_score
        return sorted((low * options.sign, high * options.sign))

    def pack_rules(self, prefix: bytes) -> bytes:
        """Return the rules in the order in which lua/lib/shard.lua unpacks them."""
        options = self.options
        return pack_sequence(
            (
                str(self.revision),
                self.created_us,
                *self.get_sort_value_limits(),
                *self.get_tier_limits(),
                options.idempotency_window,
                self._pack_rare_rules(prefix),
                options.keep,
                options.ties,
                self.prefix_bytes,
                self.max_sample_size,
                options.track,
                options.has_timestamps,
                options.tiebreak is not None,
                options.journal and options.journal_limit,
                options.max_gain is not None,
                bool(options.segments) and self._pack_segment_rules(),
                bool(options.regions) and pack_sequence((self.region, options.relay_limit)),
            )
        )


class _FormatHeader(msgspec.Struct):
    format: int


def decode_definition(name: str, stored: bytes) -> BoardDefinition:
    try:
        version = msgspec.json.decode(stored, type=_FormatHeader).format
        if version > FORMAT_VERSION:
            raise FormatError(
                f"board {name!r} is stored in format {version}, and this Cutline reads formats up to "
                f"{FORMAT_VERSION}. Upgrade Cutline"
            )
        return msgspec.json.decode(stored, type=BoardDefinition)
    except msgspec.DecodeError as error:
        raise FormatError(f"the stored definition of board {name!r} is damaged: {error}") from error


class _ThreadLocalPacker(threading.local):
    """One packer per thread: a packer is slow to create, and is not thread-safe."""

    def __init__(self) -> None:
        self.pack = msgpack.Packer(use_bin_type=False).pack


_packer = _ThreadLocalPacker()


def pack_msgpack(value: object) -> bytes:
    """Encode `value` as MessagePack without the binary type, which Redis's Lua cannot decode."""
    packed: bytes = _packer.pack(value)
    return packed


def pack_sequence(values: Sequence[object]) -> bytes:
    """Encode up to 65,535 values without an array header, so that Lua unpacks them without a table."""
    packed: bytes = _packer.pack(values)
    return packed[1 if len(values) < 16 else 3 :]
