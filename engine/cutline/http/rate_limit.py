"""Limits how often one player's score is written. The counts are in Redis, so all workers share them."""

import math
from collections.abc import Sequence

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.errors import CutlineError
from cutline.http.problems import HttpError
from cutline.http.settings import WriteRate
from cutline.ops.core.handle import BoardView
from cutline.ops.core.requests import execute_requests
from cutline.storage import scripts
from cutline.storage.rows import WriteRows
from cutline.transport.effects import Op


def _count_writes(
    view: BoardView, singles: Sequence[WriteRows], rate: WriteRate
) -> Op[list[CutlineError | None]]:
    handle, rows = view.handle, WriteRows.concatenate(singles)
    rows.columns["numbers"] = list(range(len(rows)))
    parts = rows.group_by_shard()
    requests = [
        scripts.build_rate_limit_request(handle.shards[i], parts[i], writes=rate.writes, seconds=rate.seconds)
        for i in parts
    ]
    errors: list[CutlineError | None] = [None] * len(rows)
    for part, remaining_times in zip(
        parts.values(), (yield from execute_requests(handle, requests)), strict=True
    ):
        for number, remaining_ms in zip(part.columns["numbers"], remaining_times, strict=True):
            errors[number] = None if remaining_ms is None else _build_rate_error(rate, remaining_ms)
    return errors


def _build_rate_error(rate: WriteRate, remaining_ms: int) -> HttpError:
    detail = f"a player may be written {rate.writes:,} times in {rate.seconds:,} s"
    wait = b"%d" % max(1, math.ceil(remaining_ms / 1000))
    return HttpError(429, "rate_limited", detail, "player", [(b"retry-after", wait)])


async def enforce_rate_limit(board: Board, row: WriteRows, rate: WriteRate) -> None:
    """Count one write, and raise if it exceeds `rate`. Concurrent callers share a round trip."""
    driver, view, _ = get_backend(board)
    await driver.enqueue_call(_count_writes, view, row, rate)


async def check_rate_limits(
    board: Board, rows: Sequence[WriteRows], rate: WriteRate
) -> list[CutlineError | None]:
    driver, view, _ = get_backend(board)
    return await driver.run(_count_writes(view, rows, rate)) if rows else []
