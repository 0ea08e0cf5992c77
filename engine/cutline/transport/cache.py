"""The data that a client caches between calls, within a memory limit."""

import threading
from collections.abc import Hashable
from typing import Any

MAX_CACHE_BYTES = 128 << 20


class ClientCache:
    """A thread-safe cache that evicts the least recently stored entries once it is full."""

    def __init__(self) -> None:
        #: Callers may read this directly, and may replace an entry with one that its recorded size covers.
        self.entries: dict[Hashable, Any] = {}
        self._sizes: dict[Hashable, int] = {}
        self._total_bytes = 0
        self._lock = threading.Lock()

    def store(self, key: Hashable, value: object, size_bytes: int) -> None:
        # Never block: in a forked child, the thread that holds the lock may not exist.
        if self._lock.acquire(blocking=False):
            try:
                self._total_bytes += size_bytes - self._sizes.pop(key, 0)
                while self._total_bytes > MAX_CACHE_BYTES and self._sizes:
                    oldest = next(iter(self._sizes))
                    self._total_bytes -= self._sizes.pop(oldest)
                    self.entries.pop(oldest, None)
                self._sizes[key], self.entries[key] = size_bytes, value
            finally:
                self._lock.release()

    def invalidate(self, *keys: Hashable) -> None:
        """Remove entries. Their sizes count until the keys are stored again or evicted."""
        for key in keys:
            self.entries.pop(key, None)
