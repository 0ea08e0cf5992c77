"""Fault injection: kills a call at one of its round trips, or runs another action before it."""

import threading

import hiredis

from cutline import Unavailable
from cutline.client.backend import get_backend
from cutline.transport.effects import Exchange, NodeRequest


class SimulatedKill(BaseException):
    pass


class FaultInjector:
    """Intercepts a blocking database's round trips on this thread, and counts them in `round_trips`."""

    def __init__(self, db):
        self.round_trips, self.dead = 0, False
        self._trigger = self._action = None
        self._thread = threading.current_thread()
        self._driver = get_backend(db).driver
        self._perform = self._driver._perform_effect
        self._driver._perform_effect = self._intercept

    def run_before(self, trip, action):
        """Run `action` before `trip`: a round trip index counted from now, or bytes in the request."""
        self._trigger = trip if isinstance(trip, bytes) else self.round_trips + trip
        self._action = lambda _: action()

    def kill(self, trip, delivered=0.0):
        """Simulate `kill -9` after the `delivered` share of the commands of `trip` has reached Redis."""

        def simulate_kill(requests):
            commands = [
                (request.node, args) for request in requests for args in _parse_commands(request.data)
            ]
            for node, args in commands[: round(delivered * len(commands))]:
                self._perform(NodeRequest(node, hiredis.pack_command(tuple(args)), 1, []))
            self.dead = True
            self._driver.close()

        self.run_before(trip, None)
        self._action = simulate_kill

    def _intercept(self, effect):
        if isinstance(effect, NodeRequest | Exchange) and threading.current_thread() is self._thread:
            requests = [effect] if isinstance(effect, NodeRequest) else effect.node_requests
            matches_request = isinstance(self._trigger, bytes) and any(
                self._trigger in request.data for request in requests
            )
            if matches_request or self._trigger == self.round_trips:
                self._trigger = None
                self._action(requests)
            self.round_trips += 1
        if self.dead:
            if threading.current_thread() is self._thread:
                raise SimulatedKill
            raise Unavailable("the process has died")
        return self._perform(effect)


def _parse_commands(data):
    reader = hiredis.Reader()
    reader.feed(data)
    return iter(reader.gets, False)
