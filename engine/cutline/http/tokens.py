"""Players' tokens: JWTs that let one player read their own part of the boards that they name."""

import os
import time
from functools import lru_cache
from typing import Annotated, Any

import jwt
import msgspec

from cutline.http.problems import HttpError

_TOKEN_CACHE_SIZE = 4096
#: The issuer's clock may be this far ahead of the service's. It applies to `nbf`, and not to `exp`.
_CLOCK_LEEWAY_S = 60
#: As seconds this is the year 5138, and as milliseconds 1973.
_MAX_TIMESTAMP_S = 1e11


class PlayerToken(msgspec.Struct, frozen=True):
    sub: Annotated[str, msgspec.Meta(min_length=1)] | int
    boards: frozenset[str]
    exp: float
    nbf: float = 0
    #: Grants beyond the player's own segments: "country:DE" for one, or "country" for a whole dimension.
    segments: frozenset[str] = frozenset()

    @property
    def player(self) -> str:
        return str(self.sub)

    def grants_segment(self, segment: str) -> bool:
        """Return whether the `segments` claim covers `segment`, which is a dimension, a colon and a value."""
        return segment in self.segments or segment.partition(":")[0] in self.segments

    def authorize(self, params: Any) -> None:
        """Raise an `HttpError` unless this token allows a request with `params`."""
        if params.board not in self.boards:
            raise build_forbidden_error("this token is not for this board", "board")
        # A list of players is a list of friends, which the service cannot verify.
        if isinstance(player := getattr(params, "player", None), str) and player != self.player:
            raise build_forbidden_error("this token is another player's", "player")
        if getattr(params, "profiles", False):
            raise build_forbidden_error("profiles need a key, and not a player's token", "profiles")


def build_forbidden_error(detail: str, field: str) -> HttpError:
    return HttpError(403, "forbidden", detail, field)


def _build_token_error(reason: str) -> HttpError:
    challenge = [(b"www-authenticate", b'Bearer error="invalid_token"')]
    return HttpError(401, "unauthorized", f"the token {reason}", "Authorization", challenge)


class TokenVerifier:
    def __init__(self, secret: str) -> None:
        self._secret = jwt.Key.from_secret(os.fsencode(secret), "HS256")
        # A client sends the same token with every request, and checking it costs more than a standing.
        self._decode_cached = lru_cache(_TOKEN_CACHE_SIZE)(self._decode)

    def _decode(self, text: bytes) -> PlayerToken:
        # `verify` checks the times, because this result is cached. `sub` may be a number.
        options: Any = {f"verify_{claim}": False for claim in ("exp", "nbf", "iat", "sub")}
        try:
            token = msgspec.convert(jwt.decode(text, self._secret, ["HS256"], options), PlayerToken)
        except jwt.InvalidAudienceError:
            raise _build_token_error("names an audience") from None
        except msgspec.ValidationError as error:
            raise _build_token_error(
                "needs the claims sub (the player), boards (a list of names) and exp, and may have nbf and "
                f"segments (a list): {error}"
            ) from None
        except jwt.PyJWTError, OverflowError, RecursionError:
            raise _build_token_error("is not a JWT signed with HS256 under this service's secret") from None
        for claim, timestamp_s in (("exp", token.exp), ("nbf", token.nbf)):
            if not timestamp_s < _MAX_TIMESTAMP_S:
                raise _build_token_error(
                    f"has {claim}={timestamp_s:.0f}, which must be in seconds, not milliseconds"
                )
        return token

    def verify(self, text: bytes) -> PlayerToken:
        token, now_s = self._decode_cached(text), time.time()
        if token.exp <= now_s:
            raise _build_token_error("has expired")
        if token.nbf > now_s + _CLOCK_LEEWAY_S:
            raise _build_token_error(f"is not valid yet: its nbf is more than {_CLOCK_LEEWAY_S} s ahead")
        return token
