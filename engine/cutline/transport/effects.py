"""The effects that an operation, which is a generator, yields for its driver to perform."""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

import hiredis

from cutline.transport.nodes import Node

type CommandArgument = bytes | str | int | float
pack_command: Callable[[tuple[CommandArgument, ...]], bytes] = hiredis.pack_command  # type: ignore[assignment]


class ScriptSource(Protocol):
    """What the transport needs of the script that a call runs."""

    def inline_source(self, data: bytes) -> bytes:
        """Return the packed call `data` with the script's source, for a server that has not cached it."""

    def map_error_lines(self, message: str) -> str:
        """Return a script's error `message` with the source file and line that it came from."""


@dataclass(slots=True)
class PackedCall:
    """Packed commands for the node that serves `slot`. They are always safe to send again."""

    slot: int
    data: bytes
    reply_count: int = 1
    writes: bool = False
    script: ScriptSource | None = None
    #: Set once the call may have run although no reply came.
    outcome_unknown: bool = False
    #: If True, the result is the list of all replies. Otherwise it is the last reply, such as that of EXEC.
    pipelined: bool = False


def build_command(slot: int, *arguments: CommandArgument, writes: bool = False) -> PackedCall:
    return PackedCall(slot, pack_command(arguments), 1, writes)


def build_transaction(
    slot: int, commands: Sequence[tuple[CommandArgument, ...]], writes: bool = False
) -> PackedCall:
    """Return a call that runs `commands` in MULTI and EXEC. Its result is the list of their replies."""
    data = b"".join(map(pack_command, [("MULTI",), *commands, ("EXEC",)]))
    return PackedCall(slot, data, len(commands) + 2, writes)


@dataclass(slots=True)
class NodeRequest:
    """The commands of one exchange for one node. The driver sets `replies`, `failure` and `sent`.

    Yielded as an effect, it is an exchange with this one node and the default timeout.
    """

    node: Node
    data: bytes
    reply_count: int
    #: An error reply is stored as an exception. If there are fewer than `reply_count`, `failure` says why.
    replies: list[Any]
    writes: bool = True
    failure: Exception | None = None
    #: Whether any of the data may have reached the node.
    sent: bool = False
    #: Whether all replies arrived, with no error among them or nested in them.
    succeeded: bool = False


@dataclass(slots=True)
class Exchange:
    """Send `node_requests` concurrently. `while_waiting` runs once they are sent, outside `timeout_s`."""

    node_requests: Sequence[NodeRequest]
    timeout_s: float
    while_waiting: Callable[[], None] | None = None


@dataclass(slots=True)
class Sleep:
    seconds: float


@dataclass(slots=True)
class AwaitFuture:
    """Wait for work on another thread, for at most `timeout_s`."""

    future: Future[Any]
    timeout_s: float


@dataclass(slots=True)
class RunInThread:
    """Run slow local work without blocking an event loop. The driver sends back its result."""

    function: Callable[[], Any]


@dataclass(slots=True)
class RunInBackground:
    """Start an operation without waiting for it. It must raise nothing, and may be cancelled."""

    op: "Op[None]"


@dataclass(slots=True)
class Emit[T]:
    """Yield `items` to the consumer of a streaming operation."""

    items: Iterable[T]


@dataclass(slots=True)
class AwaitMessage:
    """Wait up to `timeout_s` for a message on `channel`. An operation's first one only subscribes."""

    slot: int
    channel: bytes
    timeout_s: float


type Effect = NodeRequest | Exchange | Sleep | AwaitFuture | RunInThread | RunInBackground
type Op[T] = Generator[Effect, Any, T]
type StreamOp[T] = Generator[Effect | AwaitMessage | Emit[T], Any]


def return_value[T](value: T) -> Op[T]:
    """Return an operation that has no effects, and whose result is `value`."""
    yield from ()
    return value


def parse_time_us(reply: Sequence[bytes]) -> int:
    """Return the reply of TIME in microseconds since the Unix epoch."""
    seconds, microseconds = reply
    return int(seconds) * 1_000_000 + int(microseconds)
