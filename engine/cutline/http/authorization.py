"""Authorizes requests by access level: read, write or admin."""

import ipaddress
from functools import lru_cache
from hmac import compare_digest
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from cutline.http.problems import HttpError
from cutline.http.settings import ServiceSettings
from cutline.http.tokens import PlayerToken, TokenVerifier

#: "private" is a read that needs a key even on a public service: metrics, and a player's ban. "submit" is a
#: write that a service with no configured key accepts: a new board or a score. A reverse proxy cannot always
#: be detected, so "profiles", "write" (which replaces or deletes data) and "admin" always need a key.
type AccessLevel = Literal["open", "read", "private", "profiles", "submit", "write", "admin"]

_AUTH_CHALLENGE = [(b"www-authenticate", b"Bearer")]
_READ_REQUIREMENTS = {
    "read": "a read needs the read key",
    "private": "bans and metrics need a key",
    "profiles": "profiles need a key",
}
_FORWARDING_HEADERS = frozenset(
    {b"forwarded", b"via", b"x-real-ip"}
    | {b"x-forwarded-" + part for part in (b"for", b"host", b"proto", b"port", b"prefix", b"server")}
)


class Authorizer:
    def __init__(self, settings: ServiceSettings) -> None:
        admin, write, self._read_key = (
            key.encode() if key else None
            for key in (
                settings.admin_key or settings.generated_admin_key,
                settings.write_key,
                settings.read_key,
            )
        )
        self._admin_key, self._write_keys = admin or write, [key for key in (write, admin) if key]
        self._admin_key_name = "admin" if admin else "write"
        self._is_admin_key_generated = settings.generated_admin_key is not None
        self._token_verifier = TokenVerifier(settings.token_secret) if settings.token_secret else None
        self._has_keys = settings.has_keys
        self._guards_reads = settings.guards_reads
        self._public = settings.public
        self._hosts = frozenset(name.lower() for name in settings.allowed_hosts)

    def read_token(self, headers: dict[bytes, bytes], query: bytes) -> PlayerToken | None:
        """Return the player token, if the request has one and no key. Raises `HttpError` if it is invalid."""
        if self._token_verifier is None or _has_bearer_key(headers, self._read_key, *self._write_keys):
            return None
        text = _get_bearer_token(headers)
        if text.count(b".") != 2:
            text = (
                dict(parse_qsl(query.decode("latin-1"))).get("token", "").encode()
                if b"token=" in query
                else b""
            )
        return self._token_verifier.verify(text) if text else None

    def authorize(self, access: AccessLevel, headers: dict[bytes, bytes], http_version: str) -> None:
        """Raise an `HttpError` unless the request has the level `access`."""
        if access == "open":
            return
        if access == "admin":
            has_key = _has_bearer_key(headers, self._admin_key)
        elif access in ("submit", "write"):
            has_key = _has_bearer_key(headers, *self._write_keys)
        else:
            has_key = self._may_read(headers)
        if has_key:
            return
        proxy_indicator = _find_proxy_indicator(headers, http_version)
        if not self._has_keys:
            self._check_local_origin(access, headers, proxy_indicator)
        if self._needs_key(access, proxy_indicator is not None):
            raise HttpError(
                401, "unauthorized", self._describe_required_key(access), "Authorization", _AUTH_CHALLENGE
            )
        if not self._public:
            self._check_host(headers)

    def _needs_key(self, access: AccessLevel, is_proxied: bool) -> bool:
        match access:
            case "read":
                return self._guards_reads and not self._public
            case "private":
                return self._guards_reads or self._public or is_proxied
            case "submit":
                return self._has_keys
            case _:
                return True

    def _describe_required_key(self, access: AccessLevel) -> str:
        if access in _READ_REQUIREMENTS and self._has_keys:
            return _READ_REQUIREMENTS[access]
        if self._is_admin_key_generated:
            return "this route needs the admin key that the service printed at start-up"
        if access == "admin":
            return f"this route needs the {self._admin_key_name} key"
        return "a write needs the write key"

    def _may_read(self, headers: dict[bytes, bytes]) -> bool:
        """Return whether the request has a key for reads. From a browser, only the read key counts.

        That keeps the write and admin keys out of web pages.
        """
        return _has_bearer_key(headers, self._read_key) or (
            b"sec-fetch-site" not in headers and _has_bearer_key(headers, *self._write_keys)
        )

    def _check_host(self, headers: dict[bytes, bytes]) -> None:
        """Reject an unknown Host, to prevent DNS rebinding of another site's name to the loopback address."""
        if not _is_allowed_host(headers.get(b"host", b"localhost"), self._hosts):
            detail = "a request with no key must have localhost or an --allow-host name as its Host"
            raise HttpError(403, "unknown_host", detail, "Host")

    def _check_local_origin(
        self, access: AccessLevel, headers: dict[bytes, bytes], proxy_indicator: str | None
    ) -> None:
        """With no configured key, reject proxied requests and cross-site writes."""
        if proxy_indicator:
            detail = (
                f"with no key, the service does not answer through a gateway, which {proxy_indicator} "
                "indicates; set CUTLINE_WRITE_KEY"
            )
            raise HttpError(403, "forwarded", detail, proxy_indicator)
        if access in ("submit", "write", "admin"):
            origin = headers.get(b"origin")
            foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host", b"localhost")
            if foreign or headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
                raise HttpError(403, "cross_site", "another site's page may not write here", "Origin")


def _find_proxy_indicator(headers: dict[bytes, bytes], http_version: str) -> str | None:
    """Return the header or protocol version that shows that a reverse proxy sent the request, if any."""
    if not _FORWARDING_HEADERS.isdisjoint(headers):
        return min(_FORWARDING_HEADERS.intersection(headers)).decode().title()
    # A plain nginx `proxy_pass` adds no header, but uses HTTP/1.0, which Granian reports as "1".
    return "HTTP/1.0" if http_version in ("1", "1.0") else None


def _get_bearer_token(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, text = headers.get(b"authorization", b"").partition(b" ")
    return text.strip() if scheme.lower() == b"bearer" else b""


def _has_bearer_key(headers: dict[bytes, bytes], *keys: bytes | None) -> bool:
    text = _get_bearer_token(headers)
    return any(compare_digest(text, key) for key in keys if key)


@lru_cache(maxsize=64)
def _is_allowed_host(host: bytes, allowed: frozenset[str]) -> bool:
    try:
        name = urlsplit("//" + host.decode("ascii")).hostname or ""
        return name == "localhost" or name in allowed or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
