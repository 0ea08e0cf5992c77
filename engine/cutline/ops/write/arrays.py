"""The vectorised write of an untracked board. Most scores are compacted into its summary in the client."""

import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

from cutline.errors import BatchError, Conflict, CutlineError, InvalidInput, PeriodClosed, PlayerBanned
from cutline.model.results import Applied
from cutline.ops.core import period_states
from cutline.ops.core.handle import BoardView
from cutline.ops.core.requests import execute_requests
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.period_tasks import compaction, drops
from cutline.ops.read import ban_list
from cutline.ops.write import batches
from cutline.storage import scripts
from cutline.storage.codec.values import encode_id, encode_ids
from cutline.storage.keys import PeriodShard
from cutline.transport.effects import Op, RunInThread

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 100_000, 16_000_000
_MAX_FAILURES = 30


def submit_array(view: BoardView, scores: "ArrayLike", players: "ArrayLike | None" = None) -> Op[Applied]:
    import numpy as np

    handle = view.handle
    periods = view.get_write_periods()
    if handle.options.track or handle.tiebreak_sign:
        raise Conflict("submit_array needs a board with track=False and no second metric; use submit_many")
    if not periods:
        yield from period_states.resolve_period(view)
        periods = view.get_write_periods()
    values, ids = _check_scores(view, scores), None
    if players is not None:
        # Text stays as objects: numpy would pad every id to the longest, and drop trailing NULs.
        ids = np.asarray(players, None if hasattr(players, "dtype") else object)
        yield from _check_ids(view, ids, len(values))
    skipped = []
    for period, states in (yield from period_states.read_states_by_period(handle, periods)).items():
        if any(each.has_pending_drop for each in states):
            yield from drops.recover_period_drop(handle, period)
        if any(
            each.is_closed_or_locked for each in (yield from period_states.read_period_states(handle, period))
        ):
            skipped.append(period)
    if not (periods := tuple(period for period in periods if period not in skipped)):
        raise PeriodClosed(f"period {skipped[0]!r} of board {handle.name!r} is closed")
    id_prefix, applied_count = secrets.token_hex(4), 0
    while applied_count < len(values):
        # With chunks that double, most scores fall into existing bands, which is the fast case.
        size = min(
            max(
                _MIN_CHUNK_ROWS,
                (yield from period_states.count_stored_players(BoardView(handle, periods[0]))),
            ),
            _MAX_CHUNK_ROWS,
        )
        chunk = _ArrayChunk(
            values[applied_count : applied_count + size],
            None if ids is None else ids[applied_count : applied_count + size],
            id_prefix,
            applied_count,
        )
        try:
            for period in periods:
                yield from _write_chunk(BoardView(handle, period), chunk)
        except CutlineError as error:
            cause = error.__cause__ if isinstance(error, BatchError) else error
            end = applied_count + len(chunk.scores)
            raise BatchError(
                f"the array stopped: {cause}. The first {applied_count} scores were applied, and some "
                f"of those from {applied_count} to {end - 1} may have been",
                applied_count,
                unknown=range(applied_count, end),
            ) from cause
        applied_count += len(chunk.scores)
    return Applied(applied_count, skipped)


def _check_scores(view: BoardView, raw_scores: "ArrayLike") -> Any:
    import numpy as np

    if np.ma.is_masked(raw_scores):
        raise InvalidInput("scores has masked values; drop them with scores.compressed()", "scores")
    try:
        scores = np.asarray(raw_scores)
    except ValueError as error:
        raise InvalidInput(f"scores must be a flat array of numbers: {error}", "scores") from error
    if scores.ndim != 1 or scores.dtype.kind not in "iuf":
        raise InvalidInput(
            f"scores must be a flat array of numbers, not {scores.dtype} {scores.shape}", "scores"
        )
    low, high = view.handle.options.score_range
    for find in (np.argmin, np.argmax) if len(scores) else ():
        index = int(find(scores))
        if not low <= scores[index].item() <= high:
            raise InvalidInput(
                f"scores[{index}] is {scores[index]}, not a number from {low} to {high}", "scores"
            )
    return scores


def _check_ids(view: BoardView, ids: Any, count: int) -> Op[None]:
    if ids.shape != (count,):
        raise InvalidInput(f"players has shape {ids.shape}, and there are {count} scores", "players")
    if ids.dtype.kind not in "iu":
        for player in ids:
            encode_id(player)
    # Scores outside the exact tier reach the server without their ids, so it cannot check these.
    if banned := set((yield from ban_list.list_bans(view))):
        for player in filter(banned.__contains__, map(str, ids)):
            raise PlayerBanned(f"{player!r} is banned from board {view.handle.name!r}")


class _ArrayChunk:
    def __init__(self, scores: Any, ids: Any, id_prefix: str, offset: int) -> None:
        self.scores, self.ids, self._id_prefix, self._offset = scores, ids, id_prefix, offset

    def get_player_ids(self, indexes: Any) -> list[Any]:
        if self.ids is None:
            return [f"{self._id_prefix}-{self._offset + index}" for index in indexes.tolist()]
        players: list[Any] = self.ids[indexes].tolist()
        return players


def _write_chunk(view: BoardView, chunk: _ArrayChunk) -> Op[None]:
    """Submit the scores that can reach the exact tier as rows, and add the rest to the summaries."""
    import numpy as np

    from cutline.storage.codec.codec_numpy import round_as_sums

    handle, options = view.handle, view.handle.options
    period_shards = period_states.get_period_shards(handle, (yield from period_states.resolve_period(view)))
    sort_values = chunk.scores.astype(np.float64) * handle.sign + 0.0
    if options.keep == "sum":
        sort_values = round_as_sums(sort_values, options.decimals)
    remaining = np.arange(len(sort_values))

    def submit_rows(indexes: Any) -> Op[Any]:
        rows = remaining[indexes]
        yield from batches.submit_many(
            view, zip(chunk.get_player_ids(rows), chunk.scores[rows].tolist(), strict=True)
        )
        return np.delete(remaining, indexes)

    candidates_per_round = int(handle.definition.get_tier_limits()[1] + 1) * len(period_shards)
    # A score equal to the cutoff may be counted anonymously only if it sorts after the player at the
    # cutoff. Shared ties are listed by id, so there that is true only of players without an id.
    loses_ties = options.ties == "first" or (options.ties == "shared" and chunk.ids is None)
    while True:
        cutoff = max(
            state.exact_cutoff for state in (yield from period_states.read_states(handle, period_shards))
        )
        is_candidate = sort_values[remaining] < cutoff if loses_ties else sort_values[remaining] <= cutoff
        if not is_candidate.any():
            break
        indexes = np.flatnonzero(is_candidate)
        if len(indexes) > candidates_per_round:
            candidate_values = sort_values[remaining[indexes]]
            max_sort_value = np.partition(candidate_values, candidates_per_round)[candidates_per_round]
            tied = indexes[candidate_values == max_sort_value]
            indexes = np.sort(
                np.concatenate([indexes[candidate_values < max_sort_value], tied[:candidates_per_round]])
            )
        remaining = yield from submit_rows(indexes)

    owner_shards = remaining % len(period_shards)
    if handle.sharded and chunk.ids is not None:
        # A later `previous=` removes the count from the player's own shard.
        owner_shards = np.array(
            rows_from_ids(handle, encode_ids(chunk.get_player_ids(remaining))).columns["shards"], np.int64
        )
    for period_shard in period_shards:
        shard_values = sort_values[
            remaining[owner_shards == period_shard.shard.index] if handle.sharded else remaining
        ]
        yield RunInThread(shard_values.sort)
        yield from _add_counts(view, period_shard, shard_values)


def _add_counts(view: BoardView, period_shard: PeriodShard, sort_values: Any) -> Op[None]:
    """Add ascending `sort_values` to a shard's summary.

    If a concurrent compaction wins the race, the values are retried in halves, which take less time.
    """
    handle, pending, failure_count = view.handle, [sort_values] if len(sort_values) else [], 0
    while pending:
        batch = pending.pop()
        stored = scripts.parse_compaction_input(
            (yield from handle.executor.execute(scripts.build_compaction_read(period_shard, b"live")))
        )
        compacted = yield RunInThread(partial(compaction.compact_log, period_shard, stored, batch))
        new_players = scripts.AnonymousPlayers(
            len(batch), int((batch != batch.round()).sum()), float(batch[0])
        )
        write_id = handle.session.begin_write()
        (added,) = yield from execute_requests(
            handle,
            [scripts.build_add_counts_request(period_shard, stored.log, compacted, write_id, new_players)],
        )
        handle.session.end_write(write_id)
        failure_count = 0 if added else failure_count + 1
        if failure_count > _MAX_FAILURES:
            raise Conflict(f"board {handle.name!r} was emptied while the array was being counted")
        if not added:
            pending += [half for half in (batch[::2], batch[1::2]) if len(half)]
