"""Players' profiles, which belong to no board."""

from cutline.http import fields, queries
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.problems import HttpError
from cutline.http.responses import NO_CONTENT, HttpReply


async def get_profile(context: RequestContext, params: queries.GlobalPlayerParams) -> dict[str, str]:
    """Get a player's profile."""
    profile = await context.service.db.profile(params.player)
    if profile is None:
        raise HttpError(404, "profile_not_found", "the player has no profile", "player")
    return profile


async def set_profile(
    context: RequestContext, params: queries.GlobalPlayerParams, body: fields.ProfileFields
) -> HttpReply:
    """Replace a player's profile. Values are stored, and read back, as text."""
    await context.service.db.set_profile(params.player, body)
    return NO_CONTENT


async def delete_profile(context: RequestContext, params: queries.GlobalPlayerParams) -> HttpReply:
    """Delete a player's profile, if they have one."""
    await context.service.db.set_profile(params.player, {})
    return NO_CONTENT


ENDPOINTS = [
    endpoint
    for path in ("/v1/profiles/{player}", "/v1/profile")
    for endpoint in (
        Endpoint("GET", path, get_profile, dict[str, str], "profiles"),
        Endpoint("PUT", path, set_profile, None, "write"),
        Endpoint("DELETE", path, delete_profile, None, "write"),
    )
]
