"""The keyword arguments of `connect` and `embedded`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict

from cutline.errors import InvalidInput
from cutline.model.regions import check_region
from cutline.model.values import check_max_age

#: Well within the ten minutes for which a shard recognises a resent write.
MAX_TIMEOUT_S = 300
#: `gather_ms` is also limited to a tenth of `timeout`, because the wait counts against that.
MAX_GATHER_MS = 100


class ConnectOptions(TypedDict, total=False):
    prefix: str
    timeout: float
    read_only: bool
    replicas: bool
    wait_replicas: int
    wait_aof: bool
    max_age: float | None
    gather_ms: float
    region: str | None
    clock: Callable[[], float]


@dataclass(frozen=True, slots=True)
class ConnectionSettings:
    #: Starts every key and channel name.
    prefix: str = "cutline"
    #: Seconds for which a call to Redis is retried.
    timeout: float = 10.0
    read_only: bool = False
    #: Send a read-only connection's calls to replicas, in a cluster or under Sentinel.
    replicas: bool = False
    #: A write returns only once this many replicas have it.
    wait_replicas: int = 0
    #: A write returns only once it is in the append-only file, on those replicas too.
    wait_aof: bool = False
    #: The `max_age` of every call that takes one and is given none.
    max_age: float | None = None
    #: The asyncio client's minimum interval between batches of one kind of call, so that batches are larger.
    gather_ms: float = 0
    #: Which region this Redis is in. It is required to create a board with regions.
    region: str | None = None
    #: Returns the Unix time, which selects the current periods.
    clock: Callable[[], float] = time.time

    @classmethod
    def parse(cls, options: Any) -> Self:
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise InvalidInput(f"unknown option {name!r}; the options are {', '.join(known)}", name)
        return cls(**options)

    def __post_init__(self) -> None:
        if (
            not isinstance(self.prefix, str)
            or not self.prefix.isprintable()
            or not self.prefix
            or {"{", "}"} & set(self.prefix)
        ):
            raise InvalidInput(f"prefix must be printable text with no braces, not {self.prefix!r}", "prefix")
        timeout_s = (
            self.timeout if isinstance(self.timeout, int | float) and self.timeout is not True else math.nan
        )
        if not 0 < timeout_s <= MAX_TIMEOUT_S:
            raise InvalidInput(
                f"timeout must be above 0 and at most {MAX_TIMEOUT_S} seconds, not {self.timeout!r}",
                "timeout",
            )
        if type(self.wait_replicas) is not int or self.wait_replicas < 0:
            raise InvalidInput(
                f"wait_replicas must be 0 or more, not {self.wait_replicas!r}", "wait_replicas"
            )
        for name in ("read_only", "replicas", "wait_aof"):
            if not isinstance(getattr(self, name), bool):
                raise InvalidInput(f"{name} must be True or False, not {getattr(self, name)!r}", name)
        check_max_age(self.max_age)
        if self.region is not None:
            check_region(self.region)
        max_gather_ms = min(MAX_GATHER_MS, 100 * timeout_s)
        if type(self.gather_ms) not in (int, float) or not 0 <= self.gather_ms <= max_gather_ms:
            raise InvalidInput(
                f"gather_ms must be from 0 to {max_gather_ms:g}, not {self.gather_ms!r}", "gather_ms"
            )
        if not callable(self.clock):
            raise InvalidInput(f"clock must be a function that gives Unix time, not {self.clock!r}", "clock")
        if self.replicas and not self.read_only:
            raise InvalidInput("replicas=True needs read_only=True", "replicas")

    @property
    def attempt_timeout_s(self) -> float:
        """How long one attempt waits for a reply. The rest of `timeout` is left for retries."""
        return self.timeout / 3
