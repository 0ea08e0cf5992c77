"""Measures the memory of a board and of a plain sorted set of the same players, with MEMORY USAGE."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cutline.demo.population import GameRows
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardView
from cutline.transport.effects import CommandArgument, Op, build_command
from cutline.transport.redispy import key_slot
from cutline.transport.session import Session, format_server_version, parse_info

_MEMBERS_PER_COMMAND = 1000
_COMMANDS_PER_PIPELINE = 20
_KEYS_PER_PIPELINE = 500
#: Reading every member of a large sorted set would stall a server that others use.
_SAMPLED_MEMBERS = 20_000


class MemoryComparison(NamedTuple):
    board_bytes: int
    sorted_set_bytes: int
    #: Such as "Redis 8.12.2". A sorted set's size depends on it.
    server_version: str


def measure_board_bytes(view: BoardView) -> Op[int]:
    period_shards = period_states.get_period_shards(view.handle, view.get_read_period())
    yield from period_states.read_states(view.handle, period_shards)
    keys = [
        key
        for period_shard in period_shards
        for key in (
            *period_shard.shard.write_keys,
            *period_shard.core_keys,
            *period_shard.list_scan_keys(0, period_shard.bucket_count)[0],
        )
    ]
    return (yield from _measure_key_bytes(view.handle.session, keys))


def fill_sorted_set(
    session: Session, key: bytes, rows: GameRows, progress: Callable[[int], None] = lambda _: None
) -> Op[None]:
    batch_size = _MEMBERS_PER_COMMAND * _COMMANDS_PER_PIPELINE
    for start in range(0, len(rows), batch_size):
        args: list[CommandArgument] = [
            word for row in rows[start : start + batch_size] for word in (row[1], row[0])
        ]
        step = 2 * _MEMBERS_PER_COMMAND
        parts = (args[first : first + step] for first in range(0, len(args), step))
        yield from session.executor.execute_all(
            [build_command(key_slot(key), "ZADD", key, *p, writes=True) for p in parts]
        )
        progress(len(args) // 2)


def measure_sorted_set_bytes(session: Session, rows: GameRows, progress: Callable[[int], None]) -> Op[int]:
    """Fill a sorted set and return its size in bytes. `remove_sorted_set` deletes it."""
    key = _get_sorted_set_key(session)
    yield from fill_sorted_set(session, key, rows, progress)
    return (yield from _measure_key_bytes(session, [key]))


def get_server_version(session: Session) -> Op[str]:
    reply = yield from session.executor.execute(
        build_command(key_slot(_get_sorted_set_key(session)), "INFO", "server")
    )
    return format_server_version(parse_info(reply))


def remove_sorted_set(session: Session) -> Op[None]:
    key = _get_sorted_set_key(session)
    yield from session.executor.execute(build_command(key_slot(key), "UNLINK", key, writes=True))


def _get_sorted_set_key(session: Session) -> bytes:
    return session.prefix + b":sorted-set"


def _measure_key_bytes(session: Session, keys: Sequence[bytes]) -> Op[int]:
    total = 0
    for start in range(0, len(keys), _KEYS_PER_PIPELINE):
        sizes = yield from session.executor.execute_all(
            [
                build_command(key_slot(key), "MEMORY", "USAGE", key, "SAMPLES", _SAMPLED_MEMBERS)
                for key in keys[start : start + _KEYS_PER_PIPELINE]
            ]
        )
        total += sum(filter(None, sizes))
    return total
