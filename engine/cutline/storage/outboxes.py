"""The formats of a shard's outbox and its hash `regions`. See lua/regions/outbox.lua."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from msgpack import unpackb

from cutline.storage.definition import pack_msgpack, pack_sequence
from cutline.storage.keys import SUBMIT_LOGS, Shard
from cutline.transport.effects import CommandArgument, PackedCall, build_command, build_transaction

#: Indexes into a write, which is four consecutive values, and into an override, which is a list.
WRITE_PERIOD, WRITE_ENCODED_ID, WRITE_RECORD, VALUES_PER_WRITE = 0, 1, 2, 4
OVERRIDE_REGION, OVERRIDE_NUMBER, OVERRIDE_KIND = 0, 1, 3
OVERRIDE_ENCODED_ID, OVERRIDE_PERIOD, OVERRIDE_RECORD = 4, 5, 7
OVERRIDE_EXEMPT_PERIODS = 8
#: MessagePack's `true`. An entry that starts with it has its submits in the submit log.
_LOGGED_ENTRY_MARKER = b"\xc3"

#: By region, the number of overrides applied.
type VersionVector = Mapping[str, int]


def unpack_msgpack(data: bytes, value_count: int = 0) -> Any:
    """Unpack one value, or a list of `value_count` concatenated values."""
    return unpackb(
        bytes([0x90 + value_count]) + data if value_count else data, raw=True, strict_map_key=False
    )


def locate_records(writes: list[Any], overrides: Sequence[list[Any]]) -> list[tuple[list[Any], int]]:
    """Return each record in `writes` and `overrides` as the list that contains it and its index there."""
    locations = [(writes, index) for index in range(WRITE_RECORD, len(writes), VALUES_PER_WRITE)]
    locations += [(override, OVERRIDE_RECORD) for override in overrides if override[OVERRIDE_ENCODED_ID]]
    return [(row, index) for row, index in locations if row[index]]


def _parse_version_vector(packed: Any) -> VersionVector:
    """Parse a version vector. Lua packs an empty one as a list."""
    return {name.decode(): count for name, count in dict(packed).items()}


class OutboxPosition(NamedTuple):
    """A position in an outbox. `token` is a time, which detects an offset reused after a failover."""

    offset: int = 0
    token: int = 0


class OutboxEntry(NamedTuple):
    start: OutboxPosition
    end: OutboxPosition
    writes: list[Any]
    overrides: list[list[Any]]
    #: Only in the first entry of a seeded region: the version vector that it started with.
    initial_versions: Any
    #: False for a legacy entry, whose submits are not logged. See lua/regions/submit_log.lua.
    is_logged: bool = False

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        is_logged = data.startswith(_LOGGED_ENTRY_MARKER)
        offset, previous_token, token, writes, overrides, versions = unpack_msgpack(data[is_logged:], 6)
        start = OutboxPosition(offset, previous_token)
        end = OutboxPosition(offset + max(1, len(writes) // VALUES_PER_WRITE + len(overrides or ())), token)
        return cls(start, end, writes, overrides or [], versions, is_logged)


class ReplicationProgress(NamedTuple):
    """The position that a shard has reached in another region's outbox."""

    position: OutboxPosition = OutboxPosition()
    #: The overrides that have appeared in that outbox, which its region has therefore applied.
    acknowledged: VersionVector = MappingProxyType({})
    arrived_s: float = 0


class ReplicationState(NamedTuple):
    """One shard's hash `regions`."""

    fields: Mapping[bytes, bytes]

    @property
    def head(self) -> OutboxPosition:
        return (
            OutboxPosition(*unpack_msgpack(self.fields[b"head"], 2))
            if b"head" in self.fields
            else OutboxPosition()
        )

    @property
    def version_vector(self) -> VersionVector:
        return _parse_version_vector(unpack_msgpack(self.fields.get(b"heard", b"\x90")))

    def get_progress(self, region: str) -> ReplicationProgress:
        if not (stored := self.fields.get(b"from:" + region.encode())):
            return ReplicationProgress()
        offset, token, acknowledged, arrived_s, *_ = unpack_msgpack(stored)
        return ReplicationProgress(
            OutboxPosition(offset, token), _parse_version_vector(acknowledged), arrived_s
        )

    @property
    def linked_regions(self) -> list[str]:
        """The regions whose changes this shard has applied, including retired ones."""
        return [name[5:].decode() for name in self.fields if name.startswith(b"from:")]

    def get_acknowledged_offset(self, region: str) -> int:
        """Return the number of this shard's changes that `region` has applied, as last reported."""
        return int(self.fields.get(b"taken:" + region.encode(), 0))


def list_in_flight_checks(shard: Shard, periods: Sequence[str], encoded_id: bytes) -> list[PackedCall]:
    """Return calls of which one replies true if a change to the player may not be fully replicated."""
    names = [b"0:%s:%s" % (period.encode(), encoded_id) for period in periods]
    pairs = [(shard.key_prefix + log, name) for log in SUBMIT_LOGS for name in names]
    pairs += [
        (key, encoded_id)
        for key in (shard.pending_overrides_key, shard.pending_moves_key, shard.clearing_key)
    ]
    return [build_command(shard.slot, "HEXISTS", *pair) for pair in pairs]


def build_outbox_init_call(shard: Shard, now_us: int) -> PackedCall:
    """Build a call that starts the outbox of a board with existing scores.

    It starts at offset 1, so an empty region cannot replicate from it without a seed.
    """
    start = "HSET", shard.regions_key, "head", pack_sequence((1, now_us))
    return build_transaction(shard.slot, [("UNLINK", *shard.region_keys), start], writes=True)


def build_force_reseed_call(shard: Shard, state: ReplicationState, source: str) -> PackedCall:
    """Build a call that gives `shard` an invalid position in `source`, so that it must be seeded."""
    progress = pack_msgpack((-1, -1, {}, 0, False, state.get_progress(source).position.offset))
    return build_transaction(
        shard.slot, [("HSET", shard.regions_key, f"from:{source}", progress)], writes=True
    )


def build_inherit_state_call(
    shard: Shard, state: ReplicationState, source: str, own_region: str, regions: Sequence[str], now_us: int
) -> PackedCall:
    """Build a call that makes a copy of a shard of `source` continue as `own_region`.

    `state` is the source shard's hash `regions` at the time of the copy.
    """
    version_vector, last = dict(state.version_vector), state.get_progress(own_region).position
    progress_by_region = {
        name: state.get_progress(name) for name in (*regions, *state.linked_regions) if name != own_region
    }
    progress_by_region[source] = ReplicationProgress(state.head, version_vector)
    fields: list[CommandArgument] = [
        "head",
        pack_sequence((last.offset + 1, now_us)),
        "heard",
        pack_msgpack(version_vector),
    ]
    if retention := state.fields.get(b"retention"):
        fields += "retention", retention
    for name, (position, acknowledged, arrived_s) in progress_by_region.items():
        fields += f"from:{name}", pack_msgpack((*position, dict(acknowledged), arrived_s))
        fields += f"taken:{name}", last.offset
    first_entry = pack_sequence((*last, now_us, [], False, version_vector))
    commands: list[tuple[CommandArgument, ...]] = [
        ("UNLINK", shard.outbox_key),
        ("HSET", shard.regions_key, *fields),
    ]
    return build_transaction(
        shard.slot, [*commands, ("XADD", shard.outbox_key, last.offset + 1, "e", first_entry)], writes=True
    )
