# Made from ../aio/admin.py by tools/make_blocking.py. Change that file, not this one.
"""The methods that manage a board."""

from typing import Self, Unpack

from cutline.client.backend import BoardBase
from cutline.client.direct_driver import DirectDriver
from cutline.model.options import BoardOptions, Options
from cutline.model.results import Audit
from cutline.model.values import Player, Score
from cutline.ops.admin import bans, configuration, period_admin
from cutline.ops.maintenance import audit, promotion
from cutline.ops.transfer import board_copy


class BoardAdminMixin(BoardBase[DirectDriver]):
    def close(self, force: bool = False) -> None:
        """Freeze a period, so that prizes can be paid from it.

        Later writes count only in their other periods.

        One that has not ended needs `force`, unless it is `board.period("all")`.

        Raises `Conflict` if it has not ended, and `InvalidInput` if no period is named.
        """
        self._driver.run(period_admin.close_period(self._view.require_whole_board(), force))

    def reopen(self) -> None:
        """Let a closed period take writes again. Players who were banned while it was closed leave it.

        Raises `InvalidInput` if no period is named, and `PeriodClosed` if `retain` has dropped it.
        """
        self._driver.run(period_admin.reopen_period(self._view.require_whole_board()))

    def drop(self) -> None:
        """Delete a period, closed or not. It then takes writes as a new one.

        Raises `InvalidInput` if no period is named.
        """
        self._driver.run(period_admin.drop_view_period(self._view.require_whole_board()))

    def ban(self, player: Player) -> dict[str, Score]:
        """Refuse the player's writes from now on, and take them out of every period that is not closed.

        Returns the scores that they had, by period, since `unban` does not bring them back.

        Raises `InvalidInput` for a bad id, and `PeriodClosed` while the board is being archived for deletion.
        """
        return self._driver.run(bans.ban_player(self._view.require_whole_board(), player))

    def unban(self, player: Player) -> bool:
        """Accept the player's writes again. True if they were banned.

        Raises what `ban` does, and `Conflict` if they are banned from every board.
        """
        return self._driver.run(bans.unban_player(self._view.require_whole_board(), player))

    def configure(self, **changes: Unpack[BoardOptions]) -> Options:
        """Change the options that safely can, and return them all. Other clients follow at their next call.

        Raises `InvalidInput` for an option that is wrong, or that cannot change.
        """
        return self._driver.run(configuration.configure_board(self._view.require_whole_board(), **changes))

    def copy_to(self, name: str, **changes: Unpack[BoardOptions]) -> Self:
        """Copy every period, tie, closure and ban into the board `name`, made with these options changed.

        If that board exists with those options, what it holds is kept as `import_zset` keeps it. So it can
        take mirrored writes during the copy, and a copy that stopped can be run again.

        Raises `BoardExists` if it has other options, `PeriodDropped`, and `Conflict` on an untracked board.
        """
        return type(self)(
            self._driver,
            self._driver.run(board_copy.copy_board(self._view.require_whole_board(), name, **changes)),
        )

    def promote(self, *, seconds: float | None = None) -> int:
        """Run the promoter until nothing is left to do, or for about `seconds`. Returns the steps taken.

        It grows, trims, refills, compacts and rebuilds, drops the periods that `retain` does not keep, and
        finishes or undoes any call that was interrupted.

        Raises `FormatError` if the board is damaged, and `ServerFull`.
        """
        return self._driver.run(promotion.promote_board(self._view.require_whole_board(), seconds=seconds))

    def audit(self, *, repair: bool = False, zset: str | None = None) -> Audit:
        """Check the exact tier, the bands and the sample against the records, in every period of the view.

        `repair` first rebuilds them from the records; reads of a period wait while it is rebuilt. `zset` also
        compares each player's score with that sorted set's.

        Raises `Conflict` for a repair of an untracked board. What it finds is in the result, and is not
        raised.
        """
        return self._driver.run(audit.audit_board(self._view.require_whole_board(), repair=repair, zset=zset))
