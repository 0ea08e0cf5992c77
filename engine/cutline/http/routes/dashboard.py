"""The dashboard's static files. They contain no data, so they need no key."""

import shlex
from pathlib import Path

from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.responses import HttpReply, build_etag_reply

_STATIC_DIRECTORY = Path(__file__).parent.parent / "dashboard"
# Not `mimetypes`, whose answers depend on the host's own tables.
_MEDIA_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".svg": b"image/svg+xml",
}
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    b"img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [(b"content-security-policy", _CONTENT_SECURITY_POLICY), (b"referrer-policy", b"no-referrer")]


def _build_static_endpoint(file: Path) -> Endpoint:
    """Return an endpoint for one file, so that no part of a request ever becomes a path on disk."""
    reply = build_etag_reply(file.read_bytes(), _MEDIA_TYPES[file.suffix], _HEADERS)

    async def get_file(context: RequestContext) -> HttpReply:
        return reply

    path = "/" if file.name == "index.html" else f"/static/{file.name}"
    return Endpoint("GET", path, get_file, None, "open", needs_redis=False, documented=False)


async def get_first_steps(context: RequestContext) -> str:
    """Return the commands that the page suggests while there is no board."""
    prefix = context.service.settings.prefix
    flag = f" --prefix {shlex.quote(prefix)}" * (prefix != "cutline")
    return f"cutline create arena{flag}\ncutline submit arena ada 4200{flag}"


ENDPOINTS = [
    *(
        _build_static_endpoint(file)
        for file in sorted(_STATIC_DIRECTORY.glob("*"))
        if file.suffix in _MEDIA_TYPES
    ),
    Endpoint("GET", "/first-steps", get_first_steps, str, needs_redis=False, documented=False),
]
