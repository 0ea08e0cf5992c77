"""Signal handling for commands that run until they are stopped."""

import signal
import threading


def create_stop_event() -> threading.Event:
    """Return an event that SIGINT or SIGTERM sets, so that the current step can finish first."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop
