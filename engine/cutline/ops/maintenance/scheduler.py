"""Schedules a long-running promoter: continuously while tasks are due, and rate-limited otherwise."""

import random
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from cutline.errors import CutlineError
from cutline.ops.admin import catalog, recovery
from cutline.ops.maintenance import promotion
from cutline.transport.effects import Exchange, NodeRequest, Op
from cutline.transport.session import Session

#: The Redis load that all schedulers of one service may cause together while no task is due.
IDLE_COMMANDS_PER_SECOND = 50
_TIME_SLICE_S = 0.5
#: The load estimate: the extra commands that a script counts as, and the request bytes that count as one.
_COMMANDS_PER_SCRIPT, _BYTES_PER_COMMAND = 3, 4000


class MaintenanceTick(NamedTuple):
    failures: list[CutlineError]
    #: The delay before the next tick.
    delay_s: float


class MaintenanceScheduler:
    """Maintains the boards in `names`, or all. `share` is its fraction of `IDLE_COMMANDS_PER_SECOND`."""

    def __init__(
        self, session: Session, interval_s: float, names: Sequence[str] = (), share: float = 1
    ) -> None:
        self._session, self._board_names, self._interval_s = session, names, interval_s
        self._commands_per_second = IDLE_COMMANDS_PER_SECOND * share
        self._queued_boards: deque[str] = deque()
        #: Boards that had work in the last tick, and so are visited again in the next.
        self._busy_boards: list[str] = []
        self._next_round_at = self._next_recovery_at = 0.0

    def run_tick(self) -> Op[MaintenanceTick]:
        failures: list[CutlineError] = []
        op = recovery.run_collecting_errors(self._maintain_boards(failures), failures)
        command_count, reply = 0.0, None
        try:
            while True:
                effect = op.send(reply)
                for each in effect.node_requests if isinstance(effect, Exchange) else [effect]:
                    if isinstance(each, NodeRequest):
                        script_count = each.data.count(b"\r\nEVAL")
                        command_count += (
                            each.reply_count
                            + script_count * _COMMANDS_PER_SCRIPT
                            + len(each.data) / _BYTES_PER_COMMAND
                        )
                reply = yield effect
        except StopIteration:
            pass
        finally:
            op.close()
        until_round_s = 0 if self._queued_boards else self._next_round_at - time.monotonic()
        return MaintenanceTick(
            failures,
            0 if self._busy_boards else max(command_count / self._commands_per_second, until_round_s),
        )

    def _maintain_boards(self, failures: list[CutlineError]) -> Op[int]:
        session, now, busy, self._busy_boards = self._session, time.monotonic(), self._busy_boards, []
        if not self._queued_boards and now >= self._next_round_at:
            self._next_round_at = now + self._interval_s
            names = self._board_names or (yield from catalog.list_boards(session))
            # Shuffled, so that the schedulers of several workers do not visit the same board at once.
            self._queued_boards += random.sample(names, len(names))
        if not self._board_names and now >= self._next_recovery_at:
            self._next_recovery_at = now + self._interval_s
            yield from recovery.recover_database(session, failures, wait=False)
        for name in dict.fromkeys([*busy, *([self._queued_boards.popleft()] if self._queued_boards else [])]):
            if (
                yield from recovery.run_collecting_errors(
                    promotion.promote_board_by_name(session, name, _TIME_SLICE_S), failures
                )
            ):
                self._busy_boards.append(name)
        return 0
