"""The end of a period: closing it, listing its winners, and deleting it."""

from cutline.aio import Board
from cutline.http import downloads, queries, replies
from cutline.http.downloads import ExportResponse
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.responses import NO_CONTENT, HttpReply
from cutline.http.routes import BOARD_PATH

_PERIOD_PATH = BOARD_PATH + "/periods/{period}"


async def _pin_period(board: Board) -> Board:
    """Return the view by period name, so that "daily" cannot move to the next day between two calls."""
    return board.period((await board.info()).period)


async def _invalidate_and_describe(context: RequestContext, view: Board) -> replies.PeriodSize:
    context.service.reply_cache.invalidate(view.name)
    info = await view.info()
    return replies.PeriodSize(info.period, info.players, info.closed, info.starts, info.ends)


async def close_period(
    context: RequestContext, board: Board, params: queries.CloseParams
) -> replies.PeriodSize:
    """Close a period to writes, so that prizes can be paid from it."""
    await (view := await _pin_period(board)).close(params.force)
    return await _invalidate_and_describe(context, view)


async def reopen_period(
    context: RequestContext, board: Board, params: queries.NamedPeriodParams
) -> replies.PeriodSize:
    """Let a closed period accept scores again."""
    await (view := await _pin_period(board)).reopen()
    return await _invalidate_and_describe(context, view)


async def drop_period(context: RequestContext, board: Board, params: queries.NamedPeriodParams) -> HttpReply:
    """Delete a period, closed or not."""
    await board.drop()
    context.service.reply_cache.invalidate(params.board)
    return NO_CONTENT


async def export_players(
    context: RequestContext, board: Board, params: queries.ExportParams
) -> ExportResponse:
    """Export every player, or the best `top_percent`, in exact order, as JSON Lines or CSV.

    Without `format`, it is CSV if the request accepts only that. If the export fails on the way, the
    connection breaks before the body is complete.
    """
    format = params.format or (
        "csv" if context.headers.get(b"accept", b"").startswith(b"text/csv") else "jsonl"
    )
    return await ExportResponse.start(
        board, board.export(top_percent=params.top_percent, ties=params.ties), format
    )


ENDPOINTS = [
    Endpoint("POST", _PERIOD_PATH + "/close", close_period, replies.PeriodSize, "admin"),
    Endpoint("POST", _PERIOD_PATH + "/reopen", reopen_period, replies.PeriodSize, "admin"),
    Endpoint("DELETE", _PERIOD_PATH, drop_period, None, "admin"),
    Endpoint("GET", BOARD_PATH + "/export", export_players, list(downloads.MEDIA_TYPES.values()), "admin"),
]
