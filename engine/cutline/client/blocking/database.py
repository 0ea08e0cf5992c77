# Made from ../aio/database.py by tools/make_blocking.py. Change that file, not this one.
"""A database, and its boards."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Self, Unpack

from cutline.client.backend import DatabaseBase
from cutline.client.blocking.admin import BoardAdminMixin
from cutline.client.blocking.reads import BoardReadMixin
from cutline.client.blocking.writes import BoardWriteMixin
from cutline.client.direct_driver import DirectDriver
from cutline.model.options import BoardOptions
from cutline.model.values import Player, Score
from cutline.ops.admin import catalog, database_bans, erasure
from cutline.ops.admin.erasure import Erased
from cutline.ops.maintenance import promotion
from cutline.ops.read import profiles
from cutline.transport.session import Session
from cutline.transport.settings import ConnectionSettings


class Board(BoardWriteMixin, BoardReadMixin, BoardAdminMixin):
    """A leaderboard, or one period of it.

    Every call can raise `Unavailable` if Redis does not serve it in time, `UnsuitableServer` if Redis refuses
    it, and `BoardNotFound` if the board was dropped. One that writes can raise `ReadOnly`. One that reads
    can raise `PeriodClosed` if `retain` has dropped its period, and `Conflict` if that is half restored.
    """


class Database(DatabaseBase[DirectDriver]):
    """The boards of one Redis, or of one cluster, under one key prefix. `connect` and `embedded` make one.

    Every call can raise `Unavailable` and `UnsuitableServer`, and one that writes can raise `ReadOnly`.
    """

    def __init__(self, target: object, settings: ConnectionSettings) -> None:
        driver = DirectDriver(
            target, replicas=settings.replicas, attempt_timeout_s=settings.attempt_timeout_s
        )
        super().__init__(driver, Session(driver.nodes, settings))

    def create_board(self, name: str, **given: Unpack[BoardOptions]) -> Board:
        """Create a board, or open it if it exists with the same options. docs/boards.md describes each.

        Raises `BoardExists` if it has others, `InvalidInput` for a bad name or option, and `UnsuitableServer`
        for a sketch that the server lacks.
        """
        return Board(self._driver, self._driver.run(catalog.create_board(self._session, name, **given)))

    def board(self, name: str) -> Board:
        """Open a board that exists, whatever its options.

        Raises `BoardNotFound`, and `FormatError` if a newer Cutline wrote it.
        """
        return Board(self._driver, self._driver.run(catalog.open_board(self._session, name)))

    def boards(self) -> list[str]:
        """Return the names of all boards, sorted.

        Raises only what every call can.
        """
        return self._driver.run(catalog.list_boards(self._session))

    def drop_board(self, name: str, *, discard: bool = False, discard_journal: bool = False) -> None:
        """Delete a board, in short steps. Its name is free at once, and its old objects are refused.

        Raises `BoardNotFound`, and `Conflict` if it has changes that its journal or another region lacks.
        `discard` drops it with all such changes, and `discard_journal` only with those for the journal.
        """
        self._driver.run(
            catalog.drop_board(self._session, name, discard=discard, discard_journal=discard_journal)
        )

    def ban(self, player: Player) -> dict[str, dict[str, Score]]:
        """Ban a player from every board, those made later too. Returns their scores, by board and period.

        Raises `InvalidInput` for a bad id. After any other error, run it again, or the promoter finishes it.
        """
        return self._driver.run(database_bans.add_database_ban(self._session, player))

    def unban(self, player: Player) -> bool:
        """Lift such a ban. True if there was one. A board that has banned the player itself goes on doing so.

        Raises what `ban` does, and `Conflict` if the ban is another region's.
        """
        return self._driver.run(database_bans.remove_database_ban(self._session, player))

    def bans(self) -> list[str]:
        """Return the players who are banned from every board, sorted.

        Raises only what every call can.
        """
        return self._driver.run(database_bans.list_database_bans(self._session))

    def erase(
        self,
        player: Player,
        *,
        profiles_model: type | None = None,
        archives: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
    ) -> Erased:
        """Remove a player from every board and period, closed ones too, with their profile and history.

        A ban stays. `profiles_model` also deletes their instance of that redis-om `HashModel`, and the
        archives at each location in `archives` are rewritten without them.

        Raises `InvalidInput` for a bad id or location. After any other error, run it again.
        """
        return self._driver.run(
            erasure.erase_player(self._session, player, profiles_model=profiles_model, archives=archives)
        )

    def profile(self, player: Player) -> dict[str, str] | None:
        """Return a player's profile, or None.

        Raises `InvalidInput` for a bad id.
        """
        return self._driver.run(profiles.read_profile(self._session, player))

    def set_profile(self, player: Player, fields: Mapping[str, str | int | float]) -> None:
        """Replace a player's profile. Values are stored, and read back, as text. `{}` deletes it.

        Raises `InvalidInput` for a bad id, or a profile that is too large or not flat.
        """
        self._driver.run(profiles.set_profile(self._session, player, fields))

    def promote(self, *, seconds: float | None = None) -> int:
        """Run the promoter on every board, for at most about `seconds` each. Returns the steps taken.

        Raises the first board's error that it met, once the other boards are done.
        """
        return self._driver.run(promotion.promote_database(self._session, seconds=seconds))

    def close(self) -> None:
        """Finish the calls that are waiting, and close Cutline's connections. It raises nothing.

        A client that you passed in, and an embedded server, stay up.
        """
        self._driver.close()

    def __enter__(self) -> Self:
        try:
            self._driver.run(self._session.ensure_ready())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
