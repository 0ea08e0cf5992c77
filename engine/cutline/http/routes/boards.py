"""Listing, creating, changing and dropping boards."""

import msgspec

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.http import bodies, queries, replies
from cutline.http.caches import select_view
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.responses import NO_CONTENT, HttpReply
from cutline.http.routes import BOARD_PATH


async def _read_board_details(board: Board) -> replies.BoardDetails:
    _, view, handle = get_backend(board)
    periods = [replies.PeriodSize(*period) for period in await board.periods()]
    info = await board.info() if view.selector or view.get_write_periods() else None
    current: dict[str, str] = {}
    for name in handle.calendar.get_periods_at(handle.get_time_us()):
        current.setdefault(handle.calendar.get_kind(name), name)
    return replies.BoardDetails(
        board.name, replies.BoardSettings(*msgspec.structs.astuple(board.options)), info, periods, current
    )


async def list_boards(context: RequestContext) -> list[str]:
    """List the names of all boards, sorted."""
    return await context.service.db.boards()


async def get_board(context: RequestContext, params: queries.PeriodParams) -> replies.BoardDetails:
    """Get a board's options, its health in one period, and the periods that have data."""
    board = await context.service.boards.open(params.board)
    return await _read_board_details(select_view(board, params))


async def create_board(
    context: RequestContext, params: queries.BoardParams, body: bodies.NewBoard
) -> replies.BoardDetails:
    """Create a board. If it exists with other options, the 409 names the difference."""
    await context.service.db.create_board(params.board, **msgspec.to_builtins(body))
    return await _read_board_details(await context.service.boards.open(params.board))


async def configure_board(
    context: RequestContext, board: Board, params: queries.BoardParams, body: bodies.BoardChanges
) -> replies.BoardDetails:
    """Change a board's mutable options."""
    await board.configure(**msgspec.to_builtins(body))
    context.service.reply_cache.invalidate(params.board)
    return await _read_board_details(board)


async def drop_board(context: RequestContext, params: queries.DropParams) -> HttpReply:
    """Delete a board and all its periods."""
    await context.service.db.drop_board(
        params.board, discard=params.discard, discard_journal=params.discard_journal
    )
    context.service.boards.evict(params.board)
    context.service.reply_cache.invalidate(params.board)
    return NO_CONTENT


ENDPOINTS = [
    Endpoint("GET", "/v1/boards", list_boards, list[str]),
    Endpoint("GET", BOARD_PATH, get_board, replies.BoardDetails),
    Endpoint("PUT", BOARD_PATH, create_board, replies.BoardDetails, "submit"),
    Endpoint("PATCH", BOARD_PATH, configure_board, replies.BoardDetails, "admin"),
    Endpoint("DELETE", BOARD_PATH, drop_board, None, "admin"),
]
