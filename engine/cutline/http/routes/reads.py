"""Standings and listings."""

import msgspec

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.http import badge, bodies, limits, queries, replies
from cutline.http.caches import ListingScope
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.events import EventStream
from cutline.http.problems import HttpError
from cutline.http.responses import HttpReply, build_etag_reply, encode_json
from cutline.http.routes import BOARD_PATH
from cutline.model.results import NextBadge, Standing
from cutline.model.values import Player

_IMAGE_HEADERS = [(b"content-security-policy", b"default-src 'none'")]


def build_player_not_found(board: Board, player: Player) -> HttpError:
    return HttpError(
        404, "player_not_found", get_backend(board).view.describe_missing_player(player), "player"
    )


def _resolve_max_age(context: RequestContext, requested: float | None) -> float | None:
    """Return `requested`, or the service's default if it is None. 0 means live, unlike None."""
    return context.service.settings.max_age if requested is None else requested


async def get_standing(context: RequestContext, board: Board, params: queries.StandingParams) -> Standing:
    """Get a player's standing, which includes their last write."""
    standing = await board.standing(params.player, max_age=params.max_age, segments=params.segments)
    if standing is None:
        raise build_player_not_found(board, params.player)
    return standing


async def get_standings(
    context: RequestContext, board: Board, params: queries.PlayerListParams
) -> list[Standing | None]:
    """Get each player's standing or null, in the order given."""
    return await board.standings(params.player, max_age=params.max_age, segments=params.segments)


async def post_standings(
    context: RequestContext, board: Board, params: queries.StandingsParams, body: bodies.Players
) -> list[Standing | None]:
    """Get each player's standing, as the GET does, for a list too long for a URL."""
    return await board.standings(body.players, max_age=params.max_age, segments=params.segments)


async def rank_friends(context: RequestContext, board: Board, params: queries.AmongParams) -> list[Standing]:
    """List these players in exact order, best first, without those who are not on the board."""
    return await board.among(params.player, max_age=params.max_age, profiles=params.profiles)


async def rank_friends_from_body(
    context: RequestContext, board: Board, params: queries.CachedListingParams, body: bodies.Players
) -> list[Standing]:
    """List these players in exact order, as the GET does, for a list too long for a URL."""
    return await board.among(body.players, max_age=params.max_age, profiles=params.profiles)


async def get_percentile(context: RequestContext, board: Board, params: queries.ScoreParams) -> HttpReply:
    """Get the standing of a score among the current players.

    On a sharded board, unless `max_age` says otherwise, it comes from counts under a second old. It then
    has an `age`, and is never marked exact.
    """
    max_age = _resolve_max_age(context, params.max_age)
    if max_age is None and board.options.shards > 1:
        max_age = limits.MAX_SNAPSHOT_AGE_S
    standing = await board.standing_of(params.score, max_age=max_age)
    return build_etag_reply(
        encode_json(standing), etag_source=encode_json(msgspec.structs.replace(standing, age=None))
    )


async def get_top(context: RequestContext, board: Board, params: queries.TopParams) -> HttpReply:
    """List the best players, with exact ranks. The list is under a second old, or as `max_age` says."""

    max_age = _resolve_max_age(context, params.max_age)
    # The reply cache uses the first part of the allowed age, and the board's own cache the rest.
    shared_s = limits.MAX_REPLY_AGE_S if max_age is None else min(max_age, limits.MAX_REPLY_AGE_S)

    async def build_reply() -> HttpReply:
        rows = await board.top(
            params.n, params.offset, max_age=max_age and max_age - shared_s, profiles=params.profiles
        )
        listing.players = None if params.offset else {row.player for row in rows}
        return build_etag_reply(encode_json(rows))

    listing = ListingScope(
        params.period, params.offset + (params.n or 10), bool(params.segment or params.ago)
    )
    key = (
        "top",
        params.period,
        params.ago,
        params.segment,
        params.n,
        params.offset,
        params.profiles,
        params.max_age,
    )
    return await context.service.reply_cache.get_or_build(params.board, key, build_reply, listing, shared_s)


async def get_page(context: RequestContext, board: Board, params: queries.PageParams) -> replies.PageReply:
    """List the players after a cursor. No player who has not moved is repeated or skipped."""
    return replies.PageReply(*await board.page(params.n, params.cursor, profiles=params.profiles))


async def get_neighbours(
    context: RequestContext, board: Board, params: queries.AroundParams
) -> list[Standing]:
    """List a player with up to `n` others on either side."""
    rows = await board.around(params.player, params.n, profiles=params.profiles)
    if not rows:
        raise build_player_not_found(board, params.player)
    return rows


async def get_next_badge(
    context: RequestContext, board: Board, params: queries.NextBadgeParams
) -> NextBadge | None:
    """Get a player's next badge, and a score that is guaranteed to earn it. Null if none is in reach."""
    found = await board.next_badge(params.player)
    if found is None and await board.standing(params.player) is None:
        raise build_player_not_found(board, params.player)
    return found


async def get_badge(context: RequestContext, board: Board, params: queries.BadgeParams) -> HttpReply:
    """Get a player's badge as an image. For a player who is not on the board, the image says so."""
    image = badge.render_badge(params.player, await board.standing(params.player, max_age=params.max_age))
    return build_etag_reply(image, b"image/svg+xml", _IMAGE_HEADERS)


async def get_events(context: RequestContext, board: Board, params: queries.EventsParams) -> EventStream:
    """Stream the top players, now and after each change, as server-sent events.

    The data of a `top` event is a list of standings. A `problem` event ends the stream. It also stands
    for a 503, after which a browser would never connect again.
    """
    # Read once first, so that an invalid request gets an error status before the stream starts.
    await board.top(params.n)
    key = (
        get_backend(board).handle.definition.id,
        params.period,
        params.ago,
        params.segment,
        params.n,
        params.profiles,
    )
    return context.service.broadcasts.subscribe(
        key, lambda: board.watch(params.n, profiles=params.profiles), context.token
    )


ENDPOINTS = [
    Endpoint("GET", BOARD_PATH + "/players/{player}", get_standing, Standing, allows_token=True),
    Endpoint("GET", BOARD_PATH + "/standing", get_standing, Standing, allows_token=True),
    Endpoint("GET", BOARD_PATH + "/standings", get_standings, list[Standing | None]),
    Endpoint("POST", BOARD_PATH + "/standings", post_standings, list[Standing | None]),
    Endpoint("GET", BOARD_PATH + "/percentile", get_percentile, Standing, has_etag=True),
    Endpoint("GET", BOARD_PATH + "/top", get_top, list[Standing], has_etag=True, allows_token=True),
    Endpoint("GET", BOARD_PATH + "/page", get_page, replies.PageReply),
    Endpoint(
        "GET",
        BOARD_PATH + "/around",
        get_neighbours,
        list[Standing],
        allows_token=True,
        operation_id="get_around",
    ),
    Endpoint(
        "GET",
        BOARD_PATH + "/among",
        rank_friends,
        list[Standing],
        allows_token=True,
        operation_id="get_among",
    ),
    Endpoint(
        "POST",
        BOARD_PATH + "/among",
        rank_friends_from_body,
        list[Standing],
        allows_token=True,
        operation_id="post_among",
    ),
    Endpoint("GET", BOARD_PATH + "/next-badge", get_next_badge, NextBadge | None, allows_token=True),
    Endpoint("GET", BOARD_PATH + "/badge.svg", get_badge, "image/svg+xml", has_etag=True, allows_token=True),
    Endpoint("GET", BOARD_PATH + "/events", get_events, "text/event-stream", allows_token=True),
]
