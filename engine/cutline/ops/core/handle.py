"""An open board, as operations use it."""

import math
import time
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from cutline.errors import Conflict, InvalidInput
from cutline.model.calendar import Calendar
from cutline.model.periods import SEASON_KIND
from cutline.model.values import check_seconds
from cutline.storage.codec.segment_codes import CodeCache
from cutline.storage.definition import BoardDefinition
from cutline.storage.keys import ASSIGNMENTS_PERIOD, Shard
from cutline.storage.scripts.prepared import PreparedLookup, PreparedWrite, supports_prepared_scripts
from cutline.transport.executor import ObservedExecutor
from cutline.transport.session import Session
from cutline_sketches.badges import BadgeThresholds

_ALL_TIME = ("all",)
_MAX_CACHE_ENTRIES = 64
#: How long a client resolves periods from its cached definition. `configure` waits for it to elapse.
DEFINITION_TTL_S = 1.0


class BoardHandle:
    """A board's cached definition and the values derived from it. All views of a board share one."""

    #: The dimension and the value of the segment that reads are about, or None for the whole board.
    segment: tuple[str, str] | None = None
    segment_value: str | None = None

    def __init__(self, session: Session, definition: BoardDefinition) -> None:
        self.session = session
        self.executor = session.executor
        self.name = definition.name
        self.shards = [
            Shard(session.prefix, tag, definition.id, index, session.cache, definition.options.track)
            for index, tag in enumerate(definition.tags)
        ]
        self.sharded = len(self.shards) > 1
        #: Rows in a batch's next script call, adjusted to what fits a script's work budget.
        self.batch_rows = 700
        #: When the definition was last read from the catalog, by the connection's and the monotonic clock.
        self.definition_read_us, self.definition_read_monotonic_s = self.get_time_us(), time.monotonic()
        #: False where properties must not do I/O, because the owner refreshes the definition itself.
        self.refreshes_on_access = True
        self.apply_definition(definition)

    @property
    def board_handle(self) -> "BoardHandle":
        """The handle of the whole board."""
        return self

    @property
    def segment_suffix(self) -> str:
        """The text that messages and snapshot labels append to the board's name."""
        return " {}={}".format(*self.segment) if self.segment else ""

    def apply_definition(self, definition: BoardDefinition) -> None:
        self.options = options = definition.options
        self.sign = options.sign
        self.tiebreak_sign = options.tiebreak_sign
        #: Whether a standing needs the player's whole sort key even far outside the tier.
        self.needs_members = self.tiebreak_sign != 0
        self.exact = math.inf if options.exact == "all" else options.exact
        self.shares_ties = options.ties == "shared"
        self.prefix_bytes = definition.prefix_bytes
        self.calendar = Calendar(options.periods, options.timezone)
        self.ladder = thresholds = BadgeThresholds(options.badges)
        self.get_badge, self.get_badges = thresholds.get_badge, thresholds.get_badges
        #: The periods, besides its own, in which a write looks up a player's current segment values.
        self.assignment_periods = [ASSIGNMENTS_PERIOD] * options.stores_assignments
        if self.assignment_periods and definition.older_players and "all" in options.periods:
            self.assignment_periods.append("all")
        self.segment_codes = CodeCache(len(options.segments))
        #: Cached segment handles by label, for building standings with `segments=True`.
        self.segment_handles: dict[bytes, BoardHandle] = {}
        self.cache: dict[Any, Any] = {}
        self.definition = definition
        self.revision = b"%d" % definition.revision
        # Assigned last, so that a thread that sends the new rules also sees the attributes above.
        self.rules = definition.pack_rules(self.session.prefix)
        #: By kind of call, the prepared scripts bound to this definition. None if the board cannot use any.
        self.prepared_writes: dict[object, PreparedWrite] | None = (
            {} if supports_prepared_scripts(definition) else None
        )
        self.prepared_lookups: dict[object, PreparedLookup] = {}

    def is_definition_expired(self) -> bool:
        """Return whether the cached definition is older than `DEFINITION_TTL_S` by either clock."""
        return (
            time.monotonic() - self.definition_read_monotonic_s >= DEFINITION_TTL_S
            or not 0 <= self.get_time_us() - self.definition_read_us < DEFINITION_TTL_S * 1_000_000
        )

    def observe_calls(self, on_call: Callable[[int], None]) -> None:
        """Call `on_call` with the shard's index for every later request to one of the board's shards."""
        index_by_slot = {shard.slot: shard.index for shard in self.shards}

        def report_slot(slot: int) -> None:
            if slot in index_by_slot:
                on_call(index_by_slot[slot])

        self.executor = ObservedExecutor(self.session.executor, report_slot)

    def require_no_regions(
        self, operation: str, advice: str = "Do that on a board without, and then add them"
    ) -> None:
        if self.options.regions:
            raise Conflict(
                f"board {self.name!r} has regions, which would differ if one were to {operation}. {advice}"
            )

    def store_cached(self, key: Any, value: Any) -> None:
        if len(self.cache) >= _MAX_CACHE_ENTRIES and key not in self.cache:
            self.cache.clear()
        self.cache[key] = value

    def get_time_us(self) -> int:
        return int(self.session.settings.clock() * 1_000_000)


class SegmentHandle(BoardHandle):
    """A board's handle for reads of one segment.

    It shares the board handle's attribute dictionary, so neither can be staler than the other, and reading
    an attribute costs no delegating call. Only the slots and `exact` are its own.
    """

    __slots__ = ("_board_handle", "segment", "segment_value")

    exact = property(attrgetter("options.segment_exact"))

    def __init__(self, handle: BoardHandle, dimension: str, value: str) -> None:
        self.__dict__ = handle.__dict__
        self._board_handle = handle.board_handle
        self.segment, self.segment_value = (dimension, value), value

    @property
    def board_handle(self) -> BoardHandle:
        return self._board_handle

    def apply_definition(self, definition: BoardDefinition) -> None:
        self._board_handle.apply_definition(definition)


class BoardView:
    """A whole board, or one of its periods. An alias such as "daily" is resolved at each call."""

    __slots__ = ("handle", "selector")

    def __init__(self, handle: BoardHandle, selector: str | None = None) -> None:
        if selector is not None:
            handle.calendar.get_kind(selector.partition(":")[0])
        self.handle = handle
        self.selector = selector

    def get_write_periods(self, at_us: int | None = None) -> tuple[str, ...]:
        """Return the periods that a write at `at_us` changes, starting with the one that it reports."""
        calendar, selector = self.handle.calendar, self.selector
        if calendar.is_all_time_only and selector in (None, "all"):
            return _ALL_TIME
        now_us = self.handle.get_time_us()
        if selector is not None and not calendar.is_alias(selector):
            if ":" in selector:
                selector = calendar.resolve_relative(selector, now_us)
            elif not calendar.has_period(selector):
                calendar.get_kind(selector)  # Raises, because this season has been removed.
            if at_us is None:
                return (selector,)
        return (
            calendar.get_periods_at(now_us, selector)
            if at_us is None
            else calendar.get_periods_at(at_us, selector, now_us)
        )

    def is_season_stale(self) -> bool:
        """Return whether the view selects the current season, and must reload the definition to find it."""
        handle = self.handle
        return handle.calendar.selects_current_season(self.selector) and (
            handle.is_definition_expired()
            or handle.calendar.season_index.has_boundary_between(
                handle.definition_read_us, handle.get_time_us()
            )
        )

    def is_period_stale(self) -> bool:
        """Return whether another client's `configure` may have changed the view's period or its span."""
        calendar, selector = self.handle.calendar, self.selector
        if selector is None:
            # Adding a period can change the default, unless that is the all-time one.
            is_mutable = calendar.periods[0] != "all"
        else:
            name = selector.partition(":")[0]
            is_mutable = name == SEASON_KIND or calendar.is_season(name)
        return is_mutable and (self.handle.is_definition_expired() or self.is_season_stale())

    def describe_missing_player(self, player: object) -> str:
        """Return the error message for a player who has no standing in this view."""
        board, period = f"board {self.handle.name!r}", next(iter(self.get_write_periods()), "all")
        period_suffix = "" if period == "all" else f" in {period}"
        if not self.handle.options.track:
            return (
                f"{board} is untracked, and {player!r} is not in its exact tier{period_suffix}. "
                "They may still be counted"
            )
        return f"{board}{self.handle.segment_suffix} has no player {player!r}{period_suffix}"

    def require_whole_board(self) -> "BoardView":
        """Return this view, or raise `InvalidInput` if it is of a segment."""
        if self.handle.segment:
            raise InvalidInput(
                f"this call is for the whole board, and not for its segment{self.handle.segment_suffix}. "
                "Call it on the board; pass segments= to set a score's segments",
                "segment",
            )
        return self

    def resolve_max_age(self, max_age: object) -> float | None:
        """Return the caller's `max_age` or else the connection's, or None if the result must be live."""
        if max_age is None:
            return self.handle.session.settings.max_age or None
        return check_seconds(max_age, "max_age") or None

    def get_read_period(self) -> str:
        """Return the period that reads use."""
        periods = self.get_write_periods()
        if not periods:
            raise InvalidInput(f"no season of board {self.handle.name!r} is running; name a period", "period")
        return periods[0]
