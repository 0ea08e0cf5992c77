"""Reads one player's changes. This queries only SQL, so it works while Redis is down."""

from datetime import datetime

import msgspec

from cutline.journal.journal_store import JournalStore, escape_player
from cutline.model.calendar import Calendar
from cutline.model.values import Player, Score, check_count, to_datetime
from cutline.storage.codec.values import decode_id, encode_id, to_score
from cutline.storage.keys import ASSIGNMENTS_PERIOD


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    #: "score", "move", "remove", "ban" or "unban"; or "copy" for a score that a restored board began with.
    kind: str
    period: str | None
    #: The player's score after the change: on a `sum` board, their total.
    score: Score | None
    tiebreak: Score | None
    #: The time that breaks the score's ties: the event's, or else that of its arrival.
    reached: datetime | None
    #: When Redis applied the change.
    recorded: datetime
    #: The player's segment values after the change.
    segments: dict[str, str] | None = None


def read_player_history(
    store: JournalStore,
    board: str,
    board_id: str | None,
    player: Player,
    period: str | None,
    limit: int | None,
    now_s: float,
) -> list[Change]:
    values, period_filter = [escape_player(decode_id(encode_id(player)))], ""
    limit_clause = "" if limit is None else f"LIMIT {check_count(limit, 'limit')}"
    with store.sql.transaction(writes=False):
        store.get_journal_id()
        history = store.find_history(board, board_id)
        if period is not None:
            calendar = Calendar(history.definition.options.periods, history.definition.options.timezone)
            calendar.get_kind(period)
            values.append(next(iter(calendar.get_periods_at(int(now_s * 1e6), period)), period))
            period_filter = "AND period IN (?, '')"
        rows = store.sql.fetch_all(
            f"SELECT kind, period, score, tiebreak, reached_us, recorded_ms, {store.segments_sql} "
            f"FROM cutline_changes WHERE period != '{ASSIGNMENTS_PERIOD}' AND kind != 'confirm' "
            f"AND player = ? AND board IN ({', '.join(map(str, store.get_lineage(history)))}) "
            f"{period_filter} ORDER BY board DESC, number DESC {limit_clause}",
            *values,
        )
    return [
        Change(
            kind,
            period_name or None,
            None if score is None else to_score(score, 1),
            None if tiebreak is None else to_score(tiebreak, 1),
            None if reached_us is None else to_datetime(reached_us),
            to_datetime(1000 * recorded_ms),
            segments and msgspec.json.decode(segments),
        )
        for kind, period_name, score, tiebreak, reached_us, recorded_ms, segments in reversed(rows)
    ]
