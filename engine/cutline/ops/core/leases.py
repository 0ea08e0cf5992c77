"""Leases. A long task holds and renews one; if it expires, other clients finish or undo the task."""

import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from cutline.errors import Conflict
from cutline.storage import scripts
from cutline.storage.keys import CatalogKeys
from cutline.transport.effects import AwaitFuture, Op, Sleep, build_command, build_transaction, parse_time_us
from cutline.transport.session import Session

#: For a task that two clients can safely run at once. At worst, its owner reports fewer removals.
SHORT_LEASE_S = 2.0
RENEWALS_PER_LEASE = 5
_POLL_S = 0.05


class Lease:
    """Lasts for the connection's timeout, or at most `seconds`. An `exclusive` lease has one owner."""

    def __init__(self, session: Session, name: str, seconds: float = 300, *, exclusive: bool = False) -> None:
        self.seconds = min(seconds, session.settings.timeout)
        self._session, self._name, self._exclusive = session, name, exclusive
        self._token, self._renew_at = os.urandom(8).hex(), 0.0

    def acquire_or_renew(self) -> Op[bool]:
        """Acquire the lease, or renew it if due. Return False if it is exclusive and has another owner."""
        if time.monotonic() >= self._renew_at:
            renew_at = time.monotonic() + self.seconds / RENEWALS_PER_LEASE
            if not (
                yield from scripts.update_lease(
                    self._session, self._name, self._token, self.seconds, exclusive=self._exclusive
                )
            ):
                return False
            self._renew_at = renew_at
        return True

    def release(self) -> Op[None]:
        yield from scripts.update_lease(self._session, self._name, self._token, 0, exclusive=True)

    def run_exclusively[T](self, work: Callable[[Callable[[], None]], T]) -> Op[T]:
        """Wait for the lease, and keep it while `work` runs on a thread.

        `work` is given a function to call before each step that only the owner may take.
        """

        def check_ownership() -> None:
            if time.monotonic() > self._renew_at + self.seconds / 2:
                raise Conflict(
                    f"lease {self._name!r} could not be renewed in time, so another run may have taken over"
                )

        while not (yield from self.acquire_or_renew()):
            yield Sleep(_POLL_S)
        pool = ThreadPoolExecutor(1)
        future = pool.submit(work, check_ownership)
        pool.shutdown(wait=False)
        try:
            while not future.done():
                yield AwaitFuture(future, self.seconds / RENEWALS_PER_LEASE)
                if not (yield from self.acquire_or_renew()):
                    break
        finally:
            self._renew_at = -self.seconds
        yield from self.release()
        if not future.done():
            check_ownership()
        return future.result()


def _read_leases(session: Session) -> Op[tuple[dict[str, bytes], set[str]]]:
    """Return every stored lease by name, and the names of those that have not expired."""
    catalog = CatalogKeys(session.prefix)
    flat_reply, now = yield from session.executor.execute(
        build_transaction(catalog.slot, [("HGETALL", catalog.leases), ("TIME",)])
    )
    now_ms = parse_time_us(now) // 1000
    stored = {name.decode(): value for name, value in zip(flat_reply[::2], flat_reply[1::2], strict=True)}
    return stored, {name for name, value in stored.items() if int(value.split()[1]) > now_ms}


def find_expired_leases(session: Session, names: Collection[str], *, wait: bool = False) -> Op[set[str]]:
    """Return the `names` without a live lease. With `wait`, wait until each is renewed or expires."""
    if not names:
        return set()
    initial, live = stored, _ = yield from _read_leases(session)
    while wait and any(name in live and stored[name] == initial.get(name) for name in names):
        yield Sleep(_POLL_S)
        stored, live = yield from _read_leases(session)
    return set(names) - live


def list_lease_names(session: Session) -> Op[list[str]]:
    catalog = CatalogKeys(session.prefix)
    return [
        name.decode()
        for name in (
            yield from session.executor.execute(build_command(catalog.slot, "HKEYS", catalog.leases))
        )
    ]
