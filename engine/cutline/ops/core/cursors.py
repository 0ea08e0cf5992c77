"""Reads a whole hash or set in short steps."""

from cutline.transport.effects import CommandArgument, Op, build_command
from cutline.transport.executor import CallExecutor

_SCAN_COUNT = 1000


def scan_all(
    executor: CallExecutor, slot: int, command_name: str, key: bytes, *options: CommandArgument
) -> Op[list[bytes]]:
    """Return the concatenated replies of HSCAN or SSCAN. An entry may appear twice."""
    items: list[bytes] = []
    cursor = None
    while cursor != b"0":
        call = build_command(slot, command_name, key, cursor or 0, *options, "COUNT", _SCAN_COUNT)
        cursor, chunk = yield from executor.execute(call)
        items += chunk
    return items
