"""The base classes of both clients' boards and databases, and `get_backend` for higher layers."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, Self, overload

from cutline.errors import BoardNotFound, InvalidInput
from cutline.model.calendar import PeriodSpan
from cutline.model.options import Options
from cutline.model.segments import check_dimension, check_segment_value
from cutline.ops.core import revisions
from cutline.ops.core.handle import BoardHandle, BoardView, SegmentHandle
from cutline.ops.segments import segment_values
from cutline.transport import aio
from cutline.transport.blocking import BlockingDriver
from cutline.transport.session import Session


class BoardBase[D]:
    """A board's synchronous members. They use the cached definition until it expires."""

    def __init__(self, driver: D, view: BoardView) -> None:
        self._driver = driver
        self._view = view

    @property
    def name(self) -> str:
        return self._view.handle.name

    @property
    def options(self) -> Options:
        """The board's options, at most a second old. Those of a dropped board are the last ones seen."""
        if self._view.handle.is_definition_expired():
            self._reload_definition()
        return self._view.handle.options

    @property
    def period_name(self) -> str:
        """The period that reads answer for right now, such as "all" or "2027-W01".

        Raises `InvalidInput` on a board of seasons alone, while none is running.
        """
        if self._view.is_period_stale():
            self._reload_definition()
        return self._view.get_read_period()

    @property
    def period_starts(self) -> datetime | None:
        """When that period starts, in UTC. None for the all-time one. It raises as `period_name` does."""
        return self._get_span().starts

    @property
    def period_ends(self) -> datetime | None:
        """The first moment after that period, in the same way."""
        return self._get_span().ends

    def _get_span(self) -> PeriodSpan:
        name = self.period_name  # First, because it may replace the calendar.
        return self._view.handle.calendar.get_span(name)

    def _reload_definition(self) -> None:
        """Read the definition from Redis. On the asyncio client, this blocks the event loop."""
        handle, driver = self._view.handle, self._driver
        if not handle.refreshes_on_access:
            return
        # A dropped board has no newer definition.
        with suppress(BoardNotFound):
            if isinstance(driver, aio.AsyncDriver):
                driver.run_blocking(revisions.reload_definition(handle))
            elif isinstance(driver, BlockingDriver):
                driver.run(revisions.reload_definition(handle))

    def period(self, name: str, ago: int = 0) -> Self:
        """A view of one period, with the board's methods.

        `name` is "all", a season's name, or one such as "2027-01-02" or "2027-W01". A kind, such as "daily",
        "season", "7d" or a schedule's name, means the period that is current at each call. `ago=1` is the one
        before.

        Raises `InvalidInput` if the board has no such period.
        """
        handle = self._view.handle
        try:
            handle.calendar.get_kind(name)
            # The season before a named one is resolved now, and not at each call.
            may_differ = bool(ago) and handle.calendar.is_season(name)
        except InvalidInput:
            may_differ = True  # Another client may have added the period.
        if may_differ and handle.is_definition_expired():
            self._reload_definition()
        return type(self)(self._driver, BoardView(handle, handle.calendar.build_selector(name, ago)))

    def segment(self, dimension: str, value: str | int) -> Self:
        """A view of the players who have this value, with the board's reads. It combines with `period`.

        A value that nobody has gives an empty view.

        Raises `InvalidInput` for a bad value, or if the board has no such dimension. The asyncio client
        reports the latter at the view's first call.
        """
        handle, text = self._view.handle, check_segment_value(check_dimension(dimension), value)
        if handle.segment:
            raise InvalidInput(
                f"this view is of the segment{handle.segment_suffix} already, and segments cannot be "
                "crossed. Give the board a dimension whose values name both",
                "segment",
            )
        if dimension not in handle.options.segments and isinstance(self._driver, BlockingDriver):
            self._driver.run(segment_values.resolve_dimension_index(handle, dimension))
        return type(self)(
            self._driver, BoardView(SegmentHandle(handle, dimension, text), self._view.selector)
        )

    def __repr__(self) -> str:
        selector, name = self._view.selector, repr(self.name) + self._view.handle.segment_suffix
        return f"<Board {name}" + (f" period {selector!r}>" if selector else ">")


class DatabaseBase[D]:
    def __init__(self, driver: D, session: Session) -> None:
        self._driver = driver
        self._session = session


class BoardBackend[D](NamedTuple):
    #: Runs operations, as in `driver.run(standings.count_players(view))`.
    driver: D
    view: BoardView
    handle: BoardHandle


class DatabaseBackend[D](NamedTuple):
    driver: D
    session: Session


@overload
def get_backend[D](client: BoardBase[D]) -> BoardBackend[D]: ...


@overload
def get_backend[D](client: DatabaseBase[D]) -> DatabaseBackend[D]: ...


def get_backend[D](client: BoardBase[D] | DatabaseBase[D]) -> BoardBackend[D] | DatabaseBackend[D]:
    """Return the internals with which Cutline's own layers run operations. This is not public API."""
    if isinstance(client, BoardBase):
        return BoardBackend(client._driver, client._view, client._view.handle)  # noqa: SLF001
    return DatabaseBackend(client._driver, client._session)  # noqa: SLF001
