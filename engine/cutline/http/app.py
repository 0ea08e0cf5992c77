"""Assembles the routes into an ASGI application."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from cutline.http import openapi
from cutline.http.authorization import Authorizer
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.path_handler import PathHandler
from cutline.http.responses import HttpReply, build_etag_reply, encode_json
from cutline.http.routes import (
    BOARD_PATH,
    boards,
    dashboard,
    distributions,
    health,
    moderation,
    periods,
    profiles,
    reads,
    writes,
)
from cutline.http.service import Service
from cutline.http.settings import ServiceSettings

#: Paths are tried in order, so the busiest come first.
_HOT_PATHS = ("/top", "/players/{player}", "/scores", "/percentile")


def create_app(
    settings: ServiceSettings,
    lifespan: Callable[[Service], AbstractAsyncContextManager[None]] = Service.running,
    *,
    log_generated_key: bool = True,
) -> ASGIApp:
    """Build the application. Pass `log_generated_key=False` if the generated key was already shown."""
    if log_generated_key and (notice := settings.format_generated_key_notice()):
        logging.getLogger("cutline.http").warning(notice)
    service, authorizer = Service(settings), Authorizer(settings)
    modules = reads, writes, distributions, boards, periods, moderation, profiles, health, dashboard
    endpoints = [endpoint for module in modules for endpoint in module.ENDPOINTS]
    openapi_reply = build_etag_reply(encode_json(openapi.build_openapi_document(endpoints, settings)))

    async def get_openapi(context: RequestContext) -> HttpReply:
        return openapi_reply

    endpoints.append(Endpoint("GET", "/openapi.json", get_openapi, None, "open", needs_redis=False))
    by_path: dict[str, list[Endpoint]] = {}
    for endpoint in sorted(endpoints, key=lambda each: not each.path.endswith(_HOT_PATHS)):
        by_path.setdefault(endpoint.path, []).append(endpoint)
    # The id is the whole rest of the path, because some gateways decode %2F on the way.
    routes = [
        Route(
            path.replace("{player}", "{player:path}"), PathHandler(service, authorizer, path, path_endpoints)
        )
        for path, path_endpoints in by_path.items()
    ]
    router = Router(
        routes,
        redirect_slashes=False,
        default=PathHandler(service, authorizer, "other", []),
        lifespan=lambda _: lifespan(service),
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # Routing on the decoded path would treat a slash inside a name as a separator.
            scope["path"] = scope["raw_path"].decode("latin-1")
        await router(scope, receive, send)

    if not settings.allowed_origins:
        return app
    cors = partial(CORSMiddleware, app, settings.allowed_origins, expose_headers=["etag"])
    get_only_app = cors(allow_methods=["GET"], allow_headers=["authorization", "if-none-match"])
    get_post_app = cors(allow_methods=["GET", "POST"], allow_headers=["authorization", "if-none-match"])
    posted_reads = tuple(
        x.path.removeprefix(BOARD_PATH) for x in endpoints if (x.method, x.access) == ("POST", "read")
    )

    async def cors_app(scope: Scope, receive: Receive, send: Send) -> None:
        """Allow a cross-origin POST only to the routes where it is a read."""
        await (get_post_app if scope.get("path", "").endswith(posted_reads) else get_only_app)(
            scope, receive, send
        )

    return cors_app
