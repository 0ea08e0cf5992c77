"""`Relay`, the public interface for replicating boards among regions."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import permutations
from typing import Self, Unpack

from cutline.client.backend import get_backend
from cutline.client.blocking.database import Database
from cutline.errors import BoardNotFound, CutlineError, InvalidInput, Unavailable
from cutline.model.regions import check_region
from cutline.model.results import Audit
from cutline.ops.admin import catalog
from cutline.regions import comparison, region_changes
from cutline.regions.replicas import RegionReplica
from cutline.regions.route import ReplicationRoute
from cutline.transport.settings import ConnectionSettings, ConnectOptions

_log = logging.getLogger("cutline")
#: An override takes one round to be delivered, one to be acknowledged, and more for the moves and evictions
#: that it causes.
_MAX_ROUNDS = 8
_LIST_INTERVAL_S, _RETRY_DELAY_S = 2.0, 1.0
#: The delay after a batch of fewer than `_BUSY_CHANGE_COUNT` changes. It doubles while a board is idle.
_MIN_POLL_S, _MAX_POLL_S, _BUSY_CHANGE_COUNT = 0.02, 0.25, 500

type ErrorReporter = Callable[[str], None]


@dataclass
class _RouteSchedule:
    """The polling state of one board in one direction, during `Relay.run`."""

    route: ReplicationRoute | None = None
    next_run_at: float = 0
    poll_s: float = _MIN_POLL_S
    last_error: str = ""


class Relay:
    """`regions` has each region's blocking connection, or its URL, which is opened with `options`.

    Any number of relays can run at once, and any can be killed.
    """

    def __init__(self, regions: Mapping[str, Database | str], **options: Unpack[ConnectOptions]) -> None:
        if len(regions) < 1 or not all(isinstance(each, Database | str) for each in regions.values()):
            raise InvalidInput("give each region's URL, or its connection from cutline.connect", "regions")
        self._exit_stack, settings = ExitStack(), ConnectionSettings.parse(options)
        self._databases: dict[str, Database] = {}
        for name, db in regions.items():
            if isinstance(db, str):
                # Unlike `connect`, this does not contact the server, so an unreachable region blocks no
                # other.
                self._exit_stack.callback((db := Database(db, settings)).close)
            self._databases[check_region(name)] = db

    def close(self) -> None:
        """Close the connections that it has opened itself."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def catch_up(self, boards: Iterable[str] = ()) -> int:
        """Relay all pending changes of `boards`, by default of all, and return their number.

        If a route fails, the others continue, and its error is raised at the end.
        """
        requested, relayed_count = self._to_board_set(boards), 0
        routes: list[ReplicationRoute] = []
        failures: list[CutlineError] = []
        shared_boards, unreachable = set[str](), set[str]()
        for source, target in self._list_region_pairs():
            for board in (
                self._run_collecting_errors(
                    failures, unreachable, {source}, self._list_shared_boards, source, target, requested
                )
                or ()
            ):
                shared_boards.add(board)
                if route := self._run_collecting_errors(
                    failures, unreachable, {target}, self._open_route, source, target, board
                ):
                    routes.append(route)
        for _ in range(_MAX_ROUNDS):
            counts = [
                (route, self._run_collecting_errors(failures, set(), set(), route.drain_outboxes))
                for route in routes
            ]
            routes, round_count = (
                [x for x, count in counts if count is not None],
                sum(n or 0 for _, n in counts),
            )
            relayed_count += round_count
            if not round_count:
                break
        if failures:
            raise failures[0]
        if missing := sorted(requested - shared_boards):
            raise BoardNotFound(f"no two of these regions share a board {missing[0]!r}")
        return relayed_count

    def run(
        self, stop: threading.Event, boards: Iterable[str] = (), report: ErrorReporter = _log.warning
    ) -> None:
        """Relay changes until `stop` is set. Each error is passed to `report` once, and then retried."""
        requested, crashes = self._to_board_set(boards), list[BaseException]()

        def run_direction(source: str, target: str) -> None:
            try:
                self._relay_direction(source, target, requested, stop, report)
            except BaseException as error:
                crashes.append(error)
                stop.set()

        # Each direction has a thread, so that one region's outage does not delay the others.
        threads = [
            threading.Thread(target=run_direction, args=pair, daemon=True)
            for pair in self._list_region_pairs()
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if crashes:
            raise crashes[0]

    def seed(self, board: str, region: str, source: str, *, discard: bool = False) -> list[str]:
        """Rebuild a region's replica from that of `source`. Return the regions that also need a seed.

        Unless `discard` is set, raise `Conflict` if that would lose some of the region's own writes, or
        changes that its journal has not stored.
        """
        if missing := [name for name in (region, source) if name not in self._databases]:
            raise InvalidInput(f"region {missing[0]!r} is not among those given", "region")
        return region_changes.seed_region(self._databases, board, region, source, discard)

    def retire(self, board: str, region: str, *, discard: bool = False) -> list[str]:
        """Remove a region once the others have its writes. Return the regions that need a seed.

        Unless `discard` is set, raise `Conflict` if its writes cannot be relayed.
        """
        return region_changes.retire_region(self._databases, board, region, discard)

    def audit(self, board: str, period: str | None = None) -> Audit:
        """Audit a board in each region, and compare the regions: in one period, or by default in all.

        It changes nothing. `complete` is False if changes were in flight, whose players are then left out.
        """
        self._list_region_pairs()
        return comparison.audit_regions(
            [RegionReplica.open(name, db, board) for name, db in self._databases.items()], period
        )

    def _list_region_pairs(self) -> list[tuple[str, str]]:
        if len(self._databases) < 2:
            raise InvalidInput("a relay needs two regions or more", "regions")
        return list(permutations(self._databases, 2))

    @staticmethod
    def _to_board_set(boards: Iterable[str]) -> set[str]:
        return {boards} if isinstance(boards, str) else set(boards)

    @staticmethod
    def _run_collecting_errors[**P, T](
        failures: list[CutlineError],
        unreachable: set[str],
        required_regions: set[str],
        work: Callable[P, T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T | None:
        """Return the result of `work`, or None if it fails or needs a region that was unreachable before."""
        try:
            return None if unreachable & required_regions else work(*args, **kwargs)
        except CutlineError as error:
            failures.append(error)
            unreachable |= required_regions if isinstance(error, Unavailable) else set()
            return None

    def _list_shared_boards(self, source: str, target: str, requested: set[str]) -> list[str]:
        driver, session = get_backend(self._databases[source])
        definitions = driver.run(catalog.list_definitions(session))
        return [
            x.name
            for x in definitions
            if {source, target} <= set(x.options.regions) and x.name in (requested or {x.name})
        ]

    def _open_route(self, source: str, target: str, board: str) -> ReplicationRoute:
        return ReplicationRoute(
            *(RegionReplica.open(name, self._databases[name], board) for name in (source, target))
        )

    def _relay_direction(
        self, source: str, target: str, requested: set[str], stop: threading.Event, report: ErrorReporter
    ) -> None:
        schedules, listing = dict[str, _RouteSchedule](), _RouteSchedule()

        def record_error(schedule: _RouteSchedule, error: CutlineError) -> None:
            if schedule.last_error != str(error):
                report(f"{source} to {target}: {error}")
            schedule.route, schedule.last_error = None, str(error)
            schedule.next_run_at = time.monotonic() + _RETRY_DELAY_S

        while not stop.is_set():
            if time.monotonic() >= listing.next_run_at:
                try:
                    schedules = {
                        name: schedules.get(name) or _RouteSchedule()
                        for name in self._list_shared_boards(source, target, requested)
                    }
                    listing = _RouteSchedule(next_run_at=time.monotonic() + _LIST_INTERVAL_S)
                except CutlineError as error:
                    record_error(listing, error)
            for board, schedule in schedules.items():
                if time.monotonic() >= schedule.next_run_at and not stop.is_set():
                    try:
                        schedule.route = schedule.route or self._open_route(source, target, board)
                        relayed_count, schedule.last_error = schedule.route.relay_batch(), ""
                    except CutlineError as error:
                        record_error(schedule, error)
                        continue
                    schedule.poll_s = _MIN_POLL_S if relayed_count else min(2 * schedule.poll_s, _MAX_POLL_S)
                    schedule.next_run_at = time.monotonic() + schedule.poll_s * (
                        relayed_count < _BUSY_CHANGE_COUNT
                    )
            stop.wait(
                min(schedule.next_run_at for schedule in (listing, *schedules.values())) - time.monotonic()
            )
