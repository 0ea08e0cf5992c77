"""Renews a lease from a background thread during blocking work that has long steps."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cutline.errors import Conflict, CutlineError
from cutline.ops.core.leases import RENEWALS_PER_LEASE, Lease
from cutline.transport.blocking import BlockingDriver
from cutline.transport.session import Session


@contextmanager
def hold_lease(
    driver: BlockingDriver, session: Session, name: str, *, exclusive: bool = False
) -> Iterator[None]:
    """Hold the lease `name`. After an exception it is left to expire, so that recovery undoes the work."""
    lease, stopped = Lease(session, name, exclusive=exclusive), threading.Event()

    def renew_lease() -> None:
        while not stopped.wait(lease.seconds / RENEWALS_PER_LEASE):
            with suppress(CutlineError):
                driver.run(lease.acquire_or_renew())

    if not driver.run(lease.acquire_or_renew()):
        raise Conflict(
            f"lease {name!r} is owned by another process; if that has died, retry after {lease.seconds:g} s"
        )
    thread = threading.Thread(target=renew_lease, name="cutline-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
    with suppress(CutlineError):
        driver.run(lease.release())
