"""The methods that change scores."""

from datetime import datetime
from typing import TYPE_CHECKING, Literal, overload

from cutline.client.backend import BoardBase
from cutline.client.gathering_driver import GatheringDriver
from cutline.errors import CutlineError
from cutline.model.results import Applied, Entry, WriteResult
from cutline.model.segments import SegmentValues
from cutline.model.values import Player, Score
from cutline.ops.transfer import sorted_sets
from cutline.ops.write import arrays, batches, moves, settlement, single
from cutline.ops.write.batches import BatchInput

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class BoardWriteMixin(BoardBase[GatheringDriver]):
    @overload
    async def submit(
        self,
        player: Player,
        score: Score,
        *,
        at: datetime | None = None,
        tiebreak: Score | None = None,
        previous: Score | None = None,
        idempotency_key: str | None = None,
        segments: SegmentValues | None = None,
        standing: Literal[True] = True,
        max_age: float | None = None,
    ) -> WriteResult: ...

    @overload
    async def submit(
        self,
        player: Player,
        score: Score,
        *,
        at: datetime | None = None,
        tiebreak: Score | None = None,
        previous: Score | None = None,
        idempotency_key: str | None = None,
        segments: SegmentValues | None = None,
        standing: bool,
        max_age: float | None = None,
    ) -> WriteResult | Applied | None: ...

    async def submit(
        self,
        player: Player,
        score: Score,
        *,
        at: datetime | None = None,
        tiebreak: Score | None = None,
        previous: Score | None = None,
        idempotency_key: str | None = None,
        segments: SegmentValues | None = None,
        standing: bool = True,
        max_age: float | None = None,
    ) -> WriteResult | Applied | None:
        """Record a score under the board's `keep` rule, and return the standing that includes it.

        The result says what the write changed: `changed`, `replayed`, `previous_score`, `previous_badge`.

        `at` is when the event happened, which picks the periods and breaks ties. `tiebreak` is the second
        metric. `previous` is the score that this one replaces, on an untracked board. A repeat with the same
        player and `idempotency_key` is not applied again. With `standing=False` it returns None, or an
        `Applied` if a period did not take the write. `max_age` is as for `standing`. `segments` gives the
        player's values, such as `{"country": "DE"}`; in a dimension that it leaves out, they keep their own.

        Raises `InvalidInput`, `PlayerBanned`, `PeriodClosed`, `Conflict`, `ServerFull` or `JournalFull` if
        it was refused, `UnknownOutcome` if it may have been applied, and `StandingUnavailable` or
        `AppliedBefore` if it was and has no standing to give.
        """
        entry = Entry(player, score, at, tiebreak, previous, idempotency_key, segments)
        row = single.build_checked_row(self._view.require_whole_board(), entry)
        return await self._driver.submit(self._view, row, bool(standing), self._view.resolve_max_age(max_age))

    async def set(
        self,
        player: Player,
        score: Score,
        *,
        at: datetime | None = None,
        tiebreak: Score | None = None,
        previous: Score | None = None,
        segments: SegmentValues | None = None,
    ) -> WriteResult:
        """Give the player this score, whatever `keep` says, in the periods that `submit` would change.

        Raises what `submit` does, and `InvalidInput` on a `sum` board with several periods: call it on one of
        them.
        """
        return await self._driver.run(
            single.set_score(
                self._view.require_whole_board(),
                player,
                score,
                at=at,
                tiebreak=tiebreak,
                previous=previous,
                segments=segments,
            )
        )

    async def remove(self, player: Player, *, previous: Score | None = None, force: bool = False) -> bool:
        """Take the player out of the periods that `submit` would change. True if they were in any.

        With `force` they leave a closed period too, which stays closed.

        Raises `PeriodClosed` if one of those is closed, `InvalidInput` for a bad id, and `UnknownOutcome` if
        no reply came.
        """
        return await self._driver.run(
            single.remove_player(self._view.require_whole_board(), player, previous=previous, force=force)
        )

    async def move(self, player: Player, segments: SegmentValues) -> bool:
        """Give the player these values, in every period that has not ended or closed. None clears a value.

        Their whole score goes with them. Returns False, and changes nothing, if the board does not know them.

        Raises `InvalidInput` for a bad id, dimension or value, `PeriodClosed` if the board's only period is
        closed, and `UnknownOutcome` if no reply came.
        """
        return await self._driver.run(moves.move_player(self._view.require_whole_board(), player, segments))

    async def submit_many(self, rows: BatchInput) -> Applied:
        """Submit a mapping, or `(player, score)` pairs or `Entry` rows from any iterable, in order.

        Returns the row count.

        Raises `BatchError` if it stops, which says what was applied.
        """
        return await self._driver.run(batches.submit_many(self._view.require_whole_board(), rows))

    async def set_many(self, rows: BatchInput) -> Applied:
        """Like `submit_many`, but each row is a `set`.

        Raises `BatchError` if it stops, and `InvalidInput` on a `sum` board with several periods.
        """
        return await self._driver.run(batches.set_many(self._view.require_whole_board(), rows))

    async def submit_array(self, scores: "ArrayLike", players: "ArrayLike | None" = None) -> Applied:
        """Add one new player for each score of an array, to an untracked board. Returns the row count.

        Only the scores that reach the exact tier need an id: the one at the same index of `players`, or else
        a generated one. The whole array is checked before anything is written.

        Raises `Conflict` on a tracked board, `InvalidInput`, `PlayerBanned` or `PeriodClosed` before any
        write, and `BatchError` if it stops.
        """
        return await self._driver.run(arrays.submit_array(self._view.require_whole_board(), scores, players))

    async def settle(self, error: CutlineError) -> list[int]:
        """Decide the writes that an `UnknownOutcome` or a `BatchError` left open.

        Returns the numbers of the rows that were applied, so `[0]` or `[]` for a single write. The others now
        never will be, and are safe to send again.

        Raises `InvalidInput` where it cannot know, and `UnknownOutcome` from ten minutes after the write.
        """
        return await self._driver.run(settlement.settle_writes(self._view, error))

    async def import_zset(self, key: str) -> int:
        """Copy in a sorted set of the same Redis, beside live traffic. Returns its size.

        On a `best` board the better score stays; on any other, a player who is there already keeps theirs. So
        it is safe to run again. A whole board takes the scores into its reported period only.

        Raises `InvalidInput` for a key or a member that is invalid, and `Conflict` on a board that is
        untracked or has a second metric.
        """
        return await self._driver.run(sorted_sets.import_zset(self._view.require_whole_board(), key))
