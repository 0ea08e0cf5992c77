"""Imports a sorted set, and compares a board with one."""

from collections.abc import Sequence
from typing import Any

from cutline.errors import Conflict, InvalidInput
from cutline.model.periods import SEASON_KIND
from cutline.model.values import Score, check_score
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.rows import rows_from_items
from cutline.ops.read import ban_list, standings
from cutline.ops.read.record_scan import RecordScanner
from cutline.ops.read.sources.lookups import look_up_players
from cutline.ops.transfer.merge import check_not_dropped, is_within_limits, merge_rows, prepare_period
from cutline.storage.codec.values import encode_id, encode_ids, to_score
from cutline.transport.effects import Op, build_command
from cutline.transport.redispy import key_slot

_SCAN_COUNT = 2000


class _SortedSetReader:
    def __init__(self, handle: BoardHandle, key: str) -> None:
        if not isinstance(key, str) or not key or key.encode(errors="replace").decode() != key:
            raise InvalidInput(f"a sorted set's key is text, not {key!r}", "zset")
        self._executor, self.key, self._slot = handle.executor, key, key_slot(key.encode())
        self._cursor: bytes | None = b"0"

    def read_size(self) -> Op[int]:
        kind = yield from self._executor.execute(build_command(self._slot, "TYPE", self.key))
        if kind != b"zset":
            problem = "does not exist" if kind == b"none" else f"is a {kind.decode()}, not a sorted set"
            raise InvalidInput(f"the key {self.key!r} {problem}", "zset")
        size: int = yield from self._executor.execute(build_command(self._slot, "ZCARD", self.key))
        return size

    def read_next_page(self) -> Op[list[tuple[str, float]] | None]:
        """Return the next members with their scores, or None at the end. A member may be repeated."""
        if self._cursor is None:
            return None
        scan = build_command(self._slot, "ZSCAN", self.key, self._cursor, "COUNT", _SCAN_COUNT)
        cursor, flat_reply = yield from self._executor.execute(scan)
        self._cursor = None if cursor == b"0" else cursor
        # Bytes that are not UTF-8 are escaped, so that validation can refuse the member and name it.
        members = [member.decode(errors="surrogateescape") for member in flat_reply[::2]]
        return list(zip(members, map(float, flat_reply[1::2]), strict=True))

    def read_scores(self, players: Sequence[Any]) -> Op[list[float | None]]:
        replies = yield from self._executor.execute(build_command(self._slot, "ZMSCORE", self.key, *players))
        return [None if reply is None else float(reply) for reply in replies]


def _check_members(handle: BoardHandle, key: str, pairs: list[tuple[str, float]]) -> Op[None]:
    for player, score in pairs:
        try:
            encode_id(player)
            allowed = is_within_limits(handle.options, check_score(score))
        except InvalidInput as error:
            raise InvalidInput(f"member {player!r} of {key!r} cannot be imported: {error}", "zset") from None
        if not allowed and not (yield from ban_list.select_banned(handle, [player])):
            raise InvalidInput(
                f"member {player!r} of {key!r} cannot be imported: {to_score(score, 1)} is outside the "
                f"min_score and max_score of board {handle.name!r}",
                "zset",
            )


def import_zset(view: BoardView, key: str) -> Op[int]:
    handle = view.handle
    if not handle.options.track or handle.tiebreak_sign:
        raise Conflict("a sorted set can only be imported into a tracked board with no second metric")
    source = _SortedSetReader(handle, key)
    target = BoardView(handle, (yield from period_states.resolve_period(view)))
    size = yield from source.read_size()
    # This read refreshes the score limits. Every member is checked against them before any write.
    yield from standings.count_players(target)
    while (pairs := (yield from source.read_next_page())) is not None:
        yield from _check_members(handle, key, pairs)
    # For a rolling period, the targets are all the windows that contain today.
    kind, incarnations = handle.calendar.get_kind(target.selector), {}
    for name in dict.fromkeys([target.get_read_period(), *view.get_write_periods()]):
        if name == target.selector or (kind != SEASON_KIND and handle.calendar.get_kind(name) == kind):
            incarnations[name] = yield from prepare_period(BoardView(handle, name), size)
    source = _SortedSetReader(handle, key)
    while (pairs := (yield from source.read_next_page())) is not None:
        banned = yield from ban_list.select_banned(handle, [player for player, _ in pairs])
        pairs = [pair for pair in pairs if pair[0] not in banned] if banned else pairs
        rows, row_error = rows_from_items(handle, pairs)
        # These scores count as older than the board, so they precede live scores in a tie.
        rows.columns["timestamps_us"] = [handle.definition.created_us] * len(rows)
        for name in incarnations:
            yield from merge_rows(BoardView(handle, name), rows[:])
        if row_error:
            raise Conflict(
                f"the import stopped part way, at a member that {key!r} gained during it: {row_error}"
            )
    for name in incarnations:
        yield from check_not_dropped(BoardView(handle, name), incarnations[name])
    return size


def _format_score(score: Score | None) -> str:
    return "no score" if score is None else str(score).removesuffix(".0")


def compare_with_zset(view: BoardView, key: str, limit: int) -> Op[list[str]]:
    """Describe about `limit` unbanned players whose scores differ between the board and a sorted set."""
    handle, period = view.handle, (yield from period_states.resolve_period(view))
    source, scan = _SortedSetReader(handle, key), (yield from RecordScanner.for_period(handle, period))
    yield from source.read_size()
    problems: dict[str, str] = {}

    def read_board_scores(players: Sequence[str]) -> Op[list[Score | None]]:
        lookups = yield from look_up_players(handle, period, encode_ids(players), False)
        return [
            to_score(each.rank_counts.sort_value, handle.sign) if each.rank_counts else None
            for each in lookups
        ]

    def confirm_differences(candidates: Sequence[str]) -> Op[None]:
        """Read both sides again, since a write to both reaches one of them first."""
        if candidates:
            zset_scores, board_scores = (
                (yield from source.read_scores(candidates)),
                (yield from read_board_scores(candidates)),
            )
            banned = yield from ban_list.select_banned(handle, candidates)
            for player, zset_score, board_score in zip(candidates, zset_scores, board_scores, strict=True):
                if zset_score != board_score and player not in banned:
                    problems[player] = (
                        f"{player!r} has {_format_score(board_score)} on the board, "
                        f"{_format_score(zset_score)} in {key!r}"
                    )

    while len(problems) < limit and (pairs := (yield from source.read_next_page())) is not None:
        scores = yield from read_board_scores([player for player, _ in pairs])
        yield from confirm_differences(
            [pair[0] for pair, score in zip(pairs, scores, strict=True) if pair[1] != score]
        )
    while len(problems) < limit and (batch := (yield from scan.read_next_pages())):
        if players := batch.list_players():
            zset_scores = yield from source.read_scores(players)
            yield from confirm_differences(
                [player for player, score in zip(players, zset_scores, strict=True) if score is None]
            )
    return list(problems.values())
