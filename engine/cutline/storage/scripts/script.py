"""A Lua script, and a request for one on a shard."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha1
from typing import Any

from msgpack import unpackb

from cutline.storage.definition import pack_msgpack
from cutline.storage.keys import PeriodShard, Shard
from cutline.storage.linker import Constants, LinkedScript, link_script, link_with_fallback
from cutline.transport.effects import CommandArgument, PackedCall, pack_command

#: A script's payload as decoded from MessagePack. Only the script's own wrapper interprets it.
type ScriptPayload = Any


class LuaScript:
    """`flags` go on the first line. Without "allow-oom", a full server refuses a write before it starts.

    A lost reply leaves the outcome of a script that `writes` unknown, and such a script waits for replicas.
    """

    def __init__(
        self, name: str, flags: str = "", *, writes: bool = True, eager_module: str = "", fallback: str = ""
    ) -> None:
        self._fallback = fallback
        self.name, self._eager_module = name, eager_module
        self.flags = flags
        self.writes = writes and flags != "no-writes"
        self._constants: Constants = {}
        self._variants: dict[frozenset[tuple[str, object]], LuaScript] = {}

    def specialize(self, **constants: str | int | bool) -> "LuaScript":
        """Return the variant of this script that is rendered with `constants`. See linker.py."""
        key = frozenset(constants.items())
        if key not in self._variants:
            variant = LuaScript(self.name, self.flags, writes=self.writes, fallback=self._fallback)
            variant._constants = constants
            self._variants[key] = variant
        return self._variants[key]

    @cached_property
    def _linked(self) -> LinkedScript:
        first_line = f"#!lua flags={self.flags}" if self.flags else "#!lua"
        if self._fallback:
            return link_with_fallback(self.name, self._fallback, first_line, self._constants)
        return link_script(self.name, first_line, self._constants, self._eager_module)

    @cached_property
    def source(self) -> bytes:
        return self._linked.text.encode()

    @cached_property
    def digest(self) -> bytes:
        return sha1(self.source, usedforsecurity=False).hexdigest().encode()

    def build_call(self, slot: int, keys: list[bytes], *arguments: CommandArgument) -> PackedCall:
        data = pack_command((b"EVALSHA", self.digest, b"%d" % len(keys), *keys, *arguments))
        return PackedCall(slot, data, 1, self.writes, self)

    def inline_source(self, data: bytes) -> bytes:
        by_digest, by_source = (
            pack_command(start).removeprefix(b"*2")
            for start in ((b"EVALSHA", self.digest), (b"EVAL", self.source))
        )
        return data.replace(by_digest, by_source, 1)

    def map_error_lines(self, message: str) -> str:
        return self._linked.map_error_lines(message)


@dataclass(slots=True)
class ScriptRequest[R]:
    """One call of a script on a shard, as lua/lib/shard.lua describes. Its result is an `R`."""

    script: LuaScript
    shard: Shard
    #: `parse_reply` refreshes the cached state of these.
    period_shards: Sequence[PeriodShard]
    keys: list[bytes]
    arguments: Mapping[str, object]
    parse_payload: Callable[[ScriptPayload], R]
    #: Builds the request again, if its keys depend on a bucket count or a definition that may be stale.
    rebuild: "Callable[[], ScriptRequest[R]] | None" = None
    #: The cached result of `pack`.
    call: PackedCall | None = None
    #: The script's arguments that follow the rules and the request.
    extra_arguments: Sequence[bytes] = ()

    def pack(self, rules: bytes) -> PackedCall:
        if self.call is None:
            request = pack_msgpack(self.arguments) if self.arguments else b""
            self.call = self.script.build_call(
                self.shard.slot, self.keys, rules, request, *self.extra_arguments
            )
        return self.call

    def rebuild_for_retry(self) -> "ScriptRequest[R]":
        """Return the request to send after the shard has rejected this one as stale."""
        return self.rebuild() if self.rebuild else replace(self, call=None)

    def parse_reply(self, reply: bytes) -> R | bytes:
        """Return the parsed payload, or the script's status if that is not "ok"."""
        status, updates, payload = unpackb(reply, raw=True, strict_map_key=False)
        for index, update in enumerate(updates):
            period_shard = self.period_shards[index]
            if type(update) is bool:
                period_shard.is_empty, period_shard.due_task = False, None
                period_shard.generation_to_compact = b"live" if update else None
            else:
                (
                    period_shard.bucket_count,
                    period_shard.rebuilding,
                    period_shard.is_empty,
                    period_shard.admission_cutoff,
                    generation_to_compact,
                    partition_due,
                    due_task,
                    period_shard.scan_cursor,
                ) = update
                period_shard.partition_due |= partition_due
                period_shard.due_task = due_task or None
                period_shard.generation_to_compact = generation_to_compact or None
        return self.parse_payload(payload) if status == b"ok" else status
