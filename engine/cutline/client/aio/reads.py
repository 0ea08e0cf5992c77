"""The methods that read."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from cutline.client.backend import BoardBase
from cutline.client.exports import AsyncExport
from cutline.client.gathering_driver import GatheringDriver
from cutline.model.health import BoardInfo
from cutline.model.options import Options
from cutline.model.results import Entry, Estimate, Lookups, NextBadge, Page, PeriodInfo, Standing, Standings
from cutline.model.values import Player, Score
from cutline.ops.core import revisions
from cutline.ops.read import (
    annotation,
    ban_list,
    info,
    listings,
    neighbours,
    next_badges,
    record_scan,
    snapshots,
    standings,
    top_watch,
)
from cutline.ops.read import segments as segment_reads
from cutline.ops.read.profiles import ProfileOption
from cutline.ops.transfer import export
from cutline.storage.codec.values import encode_id, to_sort_value

if TYPE_CHECKING:
    from cutline_sketches import Breakdown, Snapshot


class BoardReadMixin(BoardBase[GatheringDriver]):
    async def standing(
        self, player: Player, *, max_age: float | None = None, segments: bool = False
    ) -> Standing | None:
        """Return the player's standing, or None if they are not on the board.

        On a sharded board, `max_age` lets the counts of other players be that many seconds old. With
        `segments`, the standing's `segments` has their standing in each segment that they are in.

        Raises `InvalidInput` for a bad id.
        """
        read = self._driver.read_standing_with_segments if segments else self._driver.read_standing
        return await read(self._view, encode_id(player), self._view.resolve_max_age(max_age))

    async def standing_of(self, score: Score, *, max_age: float | None = None) -> Standing:
        """Return a score's standing. Its rank is one more than the number of players who beat it.

        With `max_age`, the answer comes from counts at most that many seconds old.

        Raises `InvalidInput` for a bad score.
        """
        return await self._driver.read_score_standing(
            self._view, to_sort_value(score, self._view.handle.sign), self._view.resolve_max_age(max_age)
        )

    async def standings(
        self, players: Iterable[Player], *, max_age: float | None = None, segments: bool = False
    ) -> Lookups:
        """Return each player's standing or None, in order. The list has `to_pandas` and similar methods.

        Raises `InvalidInput` for a bad id.
        """
        read = standings.read_standings_with_segments if segments else standings.read_standings_by_id
        return await self._driver.run(
            standings.read_standings(self._view, players, self._view.resolve_max_age(max_age), read)
        )

    async def next_badge(self, player: Player) -> NextBadge | None:
        """Return the badge after the player's own, and a score that is sure to earn it now.

        None if they are not on the board, have the rarest badge, or cannot earn another: the board may be
        too small for it, or take no score that good.

        Raises `InvalidInput` for a bad id.
        """
        return await self._driver.run(next_badges.read_next_badge(self._view, player))

    async def annotate[F](
        self, frame: F, *, player: str | None = None, score: str | None = None, prefix: str = ""
    ) -> F:
        """Return a copy of a pandas, polars or Arrow frame, with rank, percent, bounds and badge columns.

        Name the column of either the `player` ids or the `score`s. A missing value, or a player who is not on
        the board, gets missing values. `prefix` starts the names of the new columns.

        Raises `InvalidInput` for a bad frame or column, or if a new column's name is taken.
        """
        annotated: F = await self._driver.run(
            annotation.annotate_frame(self._view, frame, player, score, prefix)
        )
        return annotated

    async def count(self) -> int:
        """Return the number of players.

        Raises only what every read can.
        """
        return await self._driver.run(standings.count_players(self._view))

    async def segment_counts(self, dimension: str) -> dict[str, int]:
        """Return the number of players with each value of a dimension, in descending order.

        Raises `InvalidInput` if the board has no such dimension, or on a segment's view.
        """
        return await self._driver.run(
            segment_reads.read_segment_counts(self._view.require_whole_board(), dimension)
        )

    async def breakdown(self, dimension: str, quantiles: Sequence[float] | None = None) -> "Breakdown":
        """Return the distribution of each segment of a dimension, side by side.

        Raises what `segment_counts` does, and `InvalidInput` for a bad quantile.
        """
        return await self._driver.run(
            snapshots.read_breakdown(self._view.require_whole_board(), dimension, quantiles)
        )

    async def count_between(self, low: Score, high: Score) -> Estimate:
        """Estimate how many players have `low <= score <= high`, with bounds. Either end may be infinite.

        Raises `InvalidInput` if `low` is above `high`.
        """
        return await self._driver.run(standings.count_between(self._view, low, high))

    async def top(
        self,
        n: int | None = None,
        offset: int = 0,
        *,
        max_age: float | None = None,
        profiles: ProfileOption = False,
    ) -> Standings:
        """Return the best `n` players (10 by default) after the first `offset`, with exact ranks.

        The first 100 ranks are cached and checked with one small read, so they are never stale. With
        `max_age`, a listing checked within that many seconds is returned with no round trip.

        Raises `PastExactTier` for ranks past `exact`, and `RefillPending` if a refill does not finish in
        time.
        """
        return await self._driver.run(
            listings.read_top(
                self._view, n, offset, max_age=self._view.resolve_max_age(max_age), profiles=profiles
            )
        )

    async def page(self, n: int = 100, cursor: str | None = None, *, profiles: ProfileOption = False) -> Page:
        """Return the next `n` players after `cursor`. No player who has not moved is repeated or skipped.

        The page that reaches the end of the exact tier may be short.

        Raises `PastExactTier` past that page, `InvalidInput` for another board's cursor, and `PeriodDropped`.
        """
        return await self._driver.run(listings.read_page(self._view, n, cursor, profiles=profiles))

    async def around(self, player: Player, n: int = 5, *, profiles: ProfileOption = False) -> Standings:
        """Return the player with up to `n` others on either side, best first, or no rows if absent.

        In the exact tier these are the true neighbours. Outside it they are real, current players from a
        sample of the board, and their `sampled` is True.

        Raises `InvalidInput` for a bad id or an `n` over 500, and `RefillPending` as `top` does.
        """
        return await self._driver.run(neighbours.read_neighbours(self._view, player, n, profiles=profiles))

    async def among(
        self, players: Iterable[Player], *, max_age: float | None = None, profiles: ProfileOption = False
    ) -> Standings:
        """Return up to 5,000 friends in exact order, best first, omitting those not on the board.

        Each row's `place` is its rank among the friends, and its `rank` is the overall one.

        Raises `InvalidInput` for a bad id, or for more players.
        """
        return await self._driver.run(
            neighbours.rank_among(
                self._view, players, max_age=self._view.resolve_max_age(max_age), profiles=profiles
            )
        )

    async def snapshot(self, *, max_age: float | None = None) -> "Snapshot":
        """Return an in-process copy of the distribution, up to `max_age` seconds old if that is given.

        Raises `RefillPending` if a repair does not finish in time.
        """
        return await self._driver.run(
            snapshots.read_snapshot(self._view, max_age=self._view.resolve_max_age(max_age))
        )

    def watch(
        self, n: int | None = None, *, interval: float = 0.05, profiles: ProfileOption = False
    ) -> AsyncGenerator[Standings]:
        """Yield the top `n` (at most 100) now, and again whenever its players, scores or ranks change.

        Changes less than `interval` seconds apart arrive as one. It runs until you stop iterating.

        Raises what `top` does.
        """
        return self._driver.stream(top_watch.watch_top(self._view, n, interval=interval, profiles=profiles))

    def export(
        self, *, top_percent: float | None = None, ties: Literal["include", "exclude"] | None = None
    ) -> AsyncExport:
        """Yield every player, best first, with exact ranks and percentiles.

        With `top_percent`, only those whose rank is within that share of the players. Where that line falls
        among equal scores, `ties` can "include" or "exclude" them all. On a board that is being written it is
        no snapshot, so `close()` the period first. Iterate over it, or call its `to_pandas` or the like.

        Raises `PeriodDropped` if the period is dropped during the call, `PeriodClosed` if an archive has
        deleted it, and `Conflict` on an untracked board.
        """
        blocks = self._driver.stream(export.export_blocks(self._view, top_percent=top_percent, ties=ties))
        return AsyncExport(blocks)

    def entries(self) -> AsyncGenerator[Entry]:
        """Yield every player's stored score, in no particular order. `set_many` accepts these rows.

        Raises `PeriodDropped` if the period is dropped during the call, and `Conflict` on an untracked board.
        """
        return self._driver.stream(record_scan.stream_entries(self._view))

    async def periods(self) -> list[PeriodInfo]:
        """Return the periods that hold data, by kind and then from the oldest.

        Raises only what every call can.
        """
        return await self._driver.run(info.list_periods(self._view))

    async def refresh_options(self) -> Options:
        """Read the options from Redis now. For the next second, the board's properties need no round trip.

        Raises only what every call can.
        """
        await self._driver.run(revisions.reload_definition(self._view.handle))
        return self._view.handle.options

    async def bans(self) -> list[str]:
        """Return the banned players, sorted, with those who are banned from every board.

        Raises only what every call can.
        """
        return await self._driver.run(ban_list.list_bans(self._view))

    async def info(self) -> BoardInfo:
        """Return the board's size and sketches, and each shard's tier, reserve, bounds and pending work.

        Raises only what every read can.
        """
        return await self._driver.run(info.read_board_info(self._view))
