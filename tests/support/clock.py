"""A clock for `cutline.connect(clock=...)` that tests control."""

import time


class SettableClock:
    """Returns the timestamp of the datetime `now`, or the real time while `now` is None."""

    def __init__(self, now=None):
        self.now = now

    def __call__(self):
        return self.now.timestamp() if self.now else time.time()
