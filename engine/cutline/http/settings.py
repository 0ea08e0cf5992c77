"""The service's settings and their validation."""

import os
import re
import secrets
from dataclasses import dataclass, field

from cutline.errors import InvalidInput
from cutline.model.keywords import format_keyword

_MIN_SECRET_BYTES = 32
_KEY_PATTERN = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class WriteRate:
    """At most `writes` for one player of one board, in `seconds` from the first of them."""

    writes: int
    seconds: int


@dataclass(frozen=True)
class ServiceSettings:
    url: str = field(repr=False)
    prefix: str = "cutline"
    region: str | None = None
    timeout_s: float = 2.0
    write_key: str | None = field(default=None, repr=False)
    read_key: str | None = field(default=None, repr=False)
    #: Defaults to `write_key`, or to `generated_admin_key` if neither is set.
    admin_key: str | None = field(default=None, repr=False)
    token_secret: str | None = field(default=None, repr=False)
    #: Anyone may read the boards. Profiles and metrics still need a key.
    public: bool = False
    #: Names besides localhost under which the service answers requests that have no key.
    allowed_hosts: tuple[str, ...] = ()
    #: Sites whose pages may read.
    allowed_origins: tuple[str, ...] = ()
    write_rate: WriteRate | None = None
    #: The default for requests that accept `max_age`.
    max_age: float | None = None
    gather_ms: float = 0
    workers: int = 1
    #: Whether `url` is the embedded server's, which the service must restart after a crash.
    embedded: bool = False
    #: Random, if there is no `admin_key` and no `write_key`. Workers share it by sharing these settings.
    generated_admin_key: str | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.admin_key is None and self.write_key is None:
            object.__setattr__(self, "generated_admin_key", secrets.token_hex(24))
        for name, key in (("admin", self.admin_key), ("write", self.write_key), ("read", self.read_key)):
            if key is not None and not _KEY_PATTERN.fullmatch(key):
                raise InvalidInput(f"the {name} key must be printable ASCII with no spaces", f"{name}_key")
        if self.public and self.write_key is None:
            raise InvalidInput(
                f"{format_keyword('public')} needs a write key: set CUTLINE_WRITE_KEY", "public"
            )
        if self.read_key is not None and self.read_key == self.write_key:
            raise InvalidInput(
                "the read key is given to browsers, so it must differ from the write key", "read_key"
            )
        if self.admin_key is not None and self.admin_key in (self.write_key, self.read_key):
            raise InvalidInput("the admin key must differ from the other keys", "admin_key")
        if self.token_secret is not None and self.token_secret == self.read_key:
            raise InvalidInput(
                "the read key is given to browsers, so it cannot be the token secret", "token_secret"
            )
        if self.token_secret is not None and len(os.fsencode(self.token_secret)) < _MIN_SECRET_BYTES:
            raise InvalidInput(
                f"the token secret needs {_MIN_SECRET_BYTES} bytes or more, since any player can try "
                "to guess it from their own token. `openssl rand -hex 32` makes one",
                "token_secret",
            )

    def format_generated_key_notice(self) -> str | None:
        """Return the start-up message that shows `generated_admin_key`, if there is one."""
        return self.generated_admin_key and (
            f"Admin key for this run: {self.generated_admin_key} (set CUTLINE_ADMIN_KEY for a permanent one)"
        )

    @property
    def has_keys(self) -> bool:
        """Whether any key is configured. A generated key does not count."""
        return any((self.admin_key, self.write_key, self.read_key, self.token_secret))

    @property
    def guards_reads(self) -> bool:
        return bool(self.read_key or self.token_secret)
