"""Encoded responses, which a cache can send repeatedly."""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec
from starlette.types import Send

type HttpHeader = tuple[bytes, bytes]

JSON_MEDIA_TYPE = b"application/json"
NO_SNIFF = (b"x-content-type-options", b"nosniff")
_NO_STORE = ((b"cache-control", b"no-store"),)
# A cache may store the reply but must revalidate before each use, so it adds nothing to the reply's age.
_REVALIDATE = (b"cache-control", b"no-cache")

encode_json = msgspec.json.Encoder().encode


class HttpReply:
    __slots__ = ("body", "etag", "headers", "status")

    def __init__(
        self,
        body: bytes,
        media_type: bytes | None = JSON_MEDIA_TYPE,
        status: int = 200,
        headers: Iterable[HttpHeader] = _NO_STORE,
    ) -> None:
        self.body, self.status = body, status
        self.headers = [(b"content-type", media_type), NO_SNIFF, *headers] if media_type else [*headers]
        self.etag: bytes | None = None

    async def send(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        await send({"type": "http.response.body", "body": self.body})

    def apply_if_none_match(self, if_none_match: bytes) -> "HttpReply":
        """Return a 304 reply if the ETag matches `if_none_match`, and otherwise this reply."""
        if self.etag is not None and (self.etag in if_none_match or if_none_match == b"*"):
            return HttpReply(b"", None, 304, self.headers[1:])
        return self


NO_CONTENT = HttpReply(b"", None, 204)


def build_etag_reply(
    body: bytes,
    media_type: bytes = JSON_MEDIA_TYPE,
    headers: Iterable[HttpHeader] = (),
    *,
    etag_source: bytes | None = None,
) -> HttpReply:
    """Return a reply with an ETag that is the same on every worker.

    `etag_source` is the body without its age. If it is given, it is hashed instead and the ETag is weak.
    """
    etag = b'"%s"' % blake2b(etag_source or body, digest_size=10).hexdigest().encode()
    reply = HttpReply(
        body, media_type, 200, [(b"etag", b"W/" + etag if etag_source else etag), _REVALIDATE, *headers]
    )
    reply.etag = etag
    return reply
