"""The catalog's log of erasures. See lua/catalog/record_erasure.lua.

Each erasure is logged as a digest and a time, so that loading older data never restores the player. The
catalog also queues a notice for each journal database, because those keep the history of dropped boards,
which have no stream that could deliver the erasure.
"""

import math
from collections.abc import Sequence
from itertools import batched

from cutline.ops.core import cursors
from cutline.storage.keys import CatalogKeys
from cutline.transport.effects import Op, build_command, parse_time_us
from cutline.transport.session import Session

#: By the SHA-1 of an encoded id, when its erasure finished, in microseconds. Infinite while it is running.
type ErasureTimes = dict[bytes, float]

_ERASURES_PER_STEP = 2000


def _get_erasure_keys(session: Session) -> tuple[int, bytes, bytes]:
    catalog = CatalogKeys(session.prefix)
    return catalog.slot, catalog.journals, catalog.erasures


def read_pending_erasures(session: Session) -> Op[dict[bytes, bytes]]:
    """Return the encoded id of each unfinished erasure, with the key of its additional profile."""
    catalog = CatalogKeys(session.prefix)
    flat_reply = yield from cursors.scan_all(
        session.executor, catalog.slot, "HSCAN", catalog.pending_erasures
    )
    return dict(zip(flat_reply[::2], flat_reply[1::2], strict=True))


def read_catalog_time_us(session: Session) -> Op[int]:
    """Return the time on the catalog's server, whose clock dates erasures."""
    return parse_time_us(
        (yield from session.executor.execute(build_command(CatalogKeys(session.prefix).slot, "TIME")))
    )


def read_erasures_since(session: Session, from_us: float) -> Op[ErasureTimes]:
    """Return the erasures that data which was read at `from_us` may not reflect."""
    catalog, erasure_times = CatalogKeys(session.prefix), dict[bytes, float]()
    count = _ERASURES_PER_STEP
    while True:
        options = "BYSCORE", "LIMIT", 0, count, "WITHSCORES"
        flat_reply = yield from session.executor.execute(
            build_command(catalog.slot, "ZRANGE", catalog.erased, from_us, "inf", *options)
        )
        erasure_times |= zip(flat_reply[::2], map(float, flat_reply[1::2]), strict=True)
        if len(flat_reply) < 2 * count:
            return erasure_times
        # An erasure that finishes between two pages is scored with the present time, so a later page
        # has it. Unfinished ones all have an infinite score, and must fit in one page.
        finished = [at for at in map(float, flat_reply[1::2]) if at < float("inf")]
        from_us, count = (finished[-1], count) if len(finished) > 1 else (from_us, 2 * count)


def merge_erasure_times(session: Session, erasure_times: ErasureTimes) -> Op[None]:
    """Record another region's finished erasures. Of two times for one digest, the later one is kept."""
    catalog = CatalogKeys(session.prefix)
    finished = ((int(at_us), digest) for digest, at_us in erasure_times.items() if math.isfinite(at_us))
    for batch in batched(finished, _ERASURES_PER_STEP, strict=False):
        arguments = (argument for pair in batch for argument in pair)
        yield from session.executor.execute(
            build_command(catalog.slot, "ZADD", catalog.erased, "GT", *arguments, writes=True)
        )


def read_erasure_notices(session: Session, reader: str) -> Op[list[bytes]]:
    """Return the encoded ids that were erased since `reader` first called, and are not acknowledged."""
    slot, readers_key, notices_key = _get_erasure_keys(session)
    # A server at `maxmemory` refuses even a SADD that adds nothing, and a drain is what frees its memory.
    if not (yield from session.executor.execute(build_command(slot, "SISMEMBER", readers_key, reader))):
        yield from session.executor.try_execute_all(
            [build_command(slot, "SADD", readers_key, reader, writes=True)]
        )
    notices = yield from cursors.scan_all(session.executor, slot, "SSCAN", notices_key, "MATCH", f"{reader}*")
    return list({entry[len(reader) :] for entry in notices})


def acknowledge_erasures(session: Session, reader: str, encoded_ids: Sequence[bytes]) -> Op[None]:
    slot, _, notices_key = _get_erasure_keys(session)
    yield from session.executor.execute_all(
        [build_command(slot, "SREM", notices_key, reader.encode() + f, writes=True) for f in encoded_ids]
    )
