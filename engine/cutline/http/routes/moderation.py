"""Bans and erasures."""

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.http import queries, replies
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.responses import NO_CONTENT, HttpReply
from cutline.http.routes import BOARD_PATH
from cutline.ops.read.ban_list import select_banned


async def list_bans(context: RequestContext, board: Board, params: queries.BoardParams) -> list[str]:
    """List the players who are banned from this board, or from every board."""
    return await board.bans()


async def get_ban(context: RequestContext, board: Board, params: queries.BanParams) -> replies.Ban:
    """Get whether a player is banned from this board, or from every board."""
    driver, _, handle = get_backend(board)
    return replies.Ban(bool(await driver.run(select_banned(handle, [params.player]))))


async def ban_player(context: RequestContext, board: Board, params: queries.BanParams) -> replies.Banned:
    """Reject a player's scores, and remove them from every period of the board that is not closed."""
    scores = await board.ban(params.player)
    context.service.reply_cache.invalidate(params.board)
    return replies.Banned(scores)


async def unban_player(context: RequestContext, board: Board, params: queries.BanParams) -> HttpReply:
    """Accept a player's scores again, whether or not they were banned."""
    await board.unban(params.player)
    return NO_CONTENT


async def list_bans_everywhere(context: RequestContext) -> list[str]:
    """List the players who are banned from every board."""
    return await context.service.db.bans()


async def ban_player_everywhere(
    context: RequestContext, params: queries.GlobalPlayerParams
) -> replies.BannedEverywhere:
    """Ban a player from every board, and from those made later."""
    scores = await context.service.db.ban(params.player)
    for board in scores:
        context.service.reply_cache.invalidate(board)
    return replies.BannedEverywhere(scores)


async def unban_player_everywhere(context: RequestContext, params: queries.GlobalPlayerParams) -> HttpReply:
    """Lift a ban from every board. A ban on a single board stays in force."""
    await context.service.db.unban(params.player)
    return NO_CONTENT


async def erase_player(context: RequestContext, params: queries.GlobalPlayerParams) -> replies.ErasedReply:
    """Remove a player from every board and period, closed ones too, with their profile and their history."""
    erased = await context.service.db.erase(params.player)
    for board in erased.scores:
        context.service.reply_cache.invalidate(board)
    return replies.ErasedReply(erased.scores, erased.profile)


ENDPOINTS = [
    Endpoint("GET", BOARD_PATH + "/bans", list_bans, list[str], "admin"),
    Endpoint("PUT", BOARD_PATH + "/bans/{player}", ban_player, replies.Banned, "admin"),
    Endpoint("GET", BOARD_PATH + "/ban", get_ban, replies.Ban, "private"),
    Endpoint("PUT", BOARD_PATH + "/ban", ban_player, replies.Banned, "admin"),
    Endpoint("DELETE", BOARD_PATH + "/bans/{player}", unban_player, None, "admin"),
    Endpoint("DELETE", BOARD_PATH + "/ban", unban_player, None, "admin"),
    Endpoint("GET", "/v1/bans", list_bans_everywhere, list[str], "admin"),
    Endpoint(
        "PUT",
        "/v1/bans/{player}",
        ban_player_everywhere,
        replies.BannedEverywhere,
        "admin",
        operation_id="ban_everywhere",
    ),
    Endpoint(
        "PUT",
        "/v1/ban",
        ban_player_everywhere,
        replies.BannedEverywhere,
        "admin",
        operation_id="ban_everywhere",
    ),
    Endpoint(
        "DELETE", "/v1/bans/{player}", unban_player_everywhere, None, "admin", operation_id="unban_everywhere"
    ),
    Endpoint("DELETE", "/v1/ban", unban_player_everywhere, None, "admin", operation_id="unban_everywhere"),
    Endpoint("DELETE", "/v1/players/{player}", erase_player, replies.ErasedReply, "admin"),
    Endpoint("DELETE", "/v1/player", erase_player, replies.ErasedReply, "admin"),
]
