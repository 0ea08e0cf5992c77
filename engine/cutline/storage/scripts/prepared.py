"""The scripts for a lone write and a lone read in the tier, with their keys and arguments bound in advance.

lua/write/write_one.lua and lua/read/look_up_one.lua describe the arguments and the replies.
"""

import struct
from collections.abc import Sequence
from typing import Literal

from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import PeriodShard
from cutline.storage.scripts.script import LuaScript
from cutline.storage.scripts.writes import ReportLevel

WRITE_ONE = LuaScript("write/write_one", fallback="write/write_rows")
# A removal frees memory, so it is allowed on a full server.
REMOVE_ONE = LuaScript("write/write_one", "allow-oom", fallback="write/write_rows")
LOOK_UP_ONE = LuaScript("read/look_up_one", "no-writes")

#: Each period adds local variables to the script, and Lua allows 200 in a function.
MAX_PERIODS = 4
WRITE_REPLY = struct.Struct("<ddIIiIIiB")
LOOKUP_REPLY = struct.Struct("<dIIII")

#: Where a row's timestamp comes from: the shard's clock, the client's clock, or the caller.
type TimestampSource = Literal["arrival", "client", "event"]


def supports_prepared_scripts(definition: BoardDefinition) -> bool:
    """Return whether a write to the board changes nothing but records, tiers and counts."""
    options = definition.options
    return options.track and not (options.segments or options.regions or options.journal or options.tiebreak)


class PreparedWrite:
    """One kind of write to the same periods of one shard. A call fills in only the page keys and the row."""

    __slots__ = ("command", "pack_arguments", "page_key_indexes", "period_shards", "script")

    def __init__(
        self,
        definition: BoardDefinition,
        prefix: bytes,
        period_shards: Sequence[PeriodShard],
        action: str,
        timestamp: TimestampSource,
        has_key: bool,
        report: ReportLevel,
    ) -> None:
        self.period_shards, shard = period_shards, period_shards[0].shard
        self.script = (REMOVE_ONE if action == "remove" else WRITE_ONE).specialize(
            **definition.get_shape(),
            action=action,
            timestamp=timestamp,
            has_key=has_key,
            report=report,
            # Other shards can rank a player of the tier only by the whole sort key, which the reply lacks.
            handles_tier=len(definition.tags) == 1 or not report,
            period_count=len(period_shards),
        )
        self.command, self.page_key_indexes = [b"EVALSHA", self.script.digest, b"", *shard.write_keys], []
        for each in period_shards:
            self.command += *each.core_keys, b""
            self.page_key_indexes.append(len(self.command) - 1)
        self.command += [shard.idempotency_key] * has_key
        self.command[2] = b"%d" % (len(self.command) - 3)
        self.command += definition.pack_rules(prefix), b"", action.encode()
        self.pack_arguments = struct.Struct(f"<8sdddddI8s{len(period_shards)}I").pack


class PreparedLookup:
    """A lookup of one player in one period of one shard."""

    __slots__ = ("after_page_key", "before_page_key", "script")

    def __init__(self, definition: BoardDefinition, prefix: bytes, period_shard: PeriodShard) -> None:
        self.script = LOOK_UP_ONE.specialize(**definition.get_shape(), has_key=False)
        keys = period_shard.shard.revision_key, period_shard.state_key
        self.before_page_key = b"EVALSHA", self.script.digest, b"4", *keys
        self.after_page_key = period_shard.tier_key, definition.pack_rules(prefix), b""
