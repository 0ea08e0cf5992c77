"""The time limit of a loop that retries or waits."""

import math
import time


class Deadline:
    """Expires `timeout_s` seconds after its creation, by the monotonic clock. With None, it never expires."""

    __slots__ = ("_expires_at",)

    def __init__(self, timeout_s: float | None) -> None:
        self._expires_at = math.inf if timeout_s is None else time.monotonic() + timeout_s

    def has_expired(self) -> bool:
        return time.monotonic() > self._expires_at


NO_DEADLINE = Deadline(None)
