"""The endpoints that submit, set, move and remove scores."""

import re

from cutline.aio import Board
from cutline.client.backend import get_backend
from cutline.errors import BoardNotFound, CutlineError, InvalidInput
from cutline.http import bodies, queries, rate_limit, replies
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.problems import HttpError, RefusedRow, build_error_reply, to_problem
from cutline.http.responses import NO_CONTENT, HttpReply
from cutline.http.routes import BOARD_PATH
from cutline.http.routes.reads import build_player_not_found
from cutline.model.results import Applied, Entry, WriteResult
from cutline.ops.core.rows import MAX_IDEMPOTENCY_KEY_LENGTH, share_idempotency_key
from cutline.ops.write import single
from cutline.storage.rows import WriteRows

_IDEMPOTENCY_KEY_PATTERN = re.compile(b"[ -~]{1,%d}" % MAX_IDEMPOTENCY_KEY_LENGTH)


def _read_idempotency_key(context: RequestContext) -> str | None:
    key = context.headers.get(b"idempotency-key")
    if key is None:
        return None
    if not _IDEMPOTENCY_KEY_PATTERN.fullmatch(key):
        detail = f"Idempotency-Key is 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} printable ASCII characters"
        raise HttpError(400, "malformed", detail, "Idempotency-Key")
    return key.decode()


async def submit_score(
    context: RequestContext, board: Board, params: queries.SubmitParams, body: bodies.Submission
) -> WriteResult | replies.AppliedReply:
    """Record a score under the board's `keep` rule, and get its standing and what it changed."""
    key, service = _read_idempotency_key(context), context.service
    if service.settings.write_rate:
        entry = Entry(body.player, body.score, body.at, body.tiebreak, body.previous, key, body.segments)
        await rate_limit.enforce_rate_limit(
            board, single.build_checked_row(get_backend(board).view, entry), service.settings.write_rate
        )
    standing = await board.submit(
        body.player,
        body.score,
        at=body.at,
        tiebreak=body.tiebreak,
        previous=body.previous,
        idempotency_key=key,
        segments=body.segments,
        standing=params.standing,
        max_age=params.max_age,
    )
    if not isinstance(standing, WriteResult):
        service.reply_cache.invalidate(params.board, lambda _: True)
        return replies.AppliedReply(1, list(standing.skipped) if standing else [])
    keep = board.options.keep
    may_fall = keep == "latest" or (keep == "sum" and body.score * board.options.sign > 0)
    service.reply_cache.invalidate(
        params.board, lambda listing: listing.may_include(standing, params.period, may_fall)
    )
    return standing


def _validate_batch(board: Board, batch: bodies.Batch, batch_key: str | None) -> list[WriteRows]:
    checked = []
    for index, row in enumerate(batch.scores):
        entry = Entry(
            row.player,
            row.score,
            row.at,
            row.tiebreak,
            row.previous,
            row.idempotency_key or batch_key,
            row.segments,
        )
        try:
            checked.append(single.build_checked_row(get_backend(board).view, entry))
        except InvalidInput as error:
            field = f"scores[{index}].{error.field}"
            raise InvalidInput(f"{field}: {error}. No row was applied", field) from None
    if batch_key:
        row_keys = (row.idempotency_key or batch_key for row in batch.scores)
        share_idempotency_key([rows for rows, key in zip(checked, row_keys, strict=True) if key == batch_key])
    return checked


async def submit_scores(
    context: RequestContext, board: Board, params: queries.PeriodParams, body: bodies.Batch
) -> replies.AppliedReply | HttpReply:
    """Record many scores, in the order given.

    A malformed row fails the whole batch. A row that the board rejects stops no other: the reply is
    then a problem with that row's status, in which `refused` lists every row that was not applied.
    """
    rows, service = _validate_batch(board, body, _read_idempotency_key(context)), context.service
    outcomes: list[CutlineError | None] = [None] * len(rows)
    if service.settings.write_rate:
        outcomes = await rate_limit.check_rate_limits(board, rows, service.settings.write_rate)
    skipped: dict[str, None] = {}
    if admitted := [index for index, rejection in enumerate(outcomes) if rejection is None]:
        write = single.submit_each(get_backend(board).view, [rows[index] for index in admitted], False, None)
        for index, outcome in zip(admitted, await get_backend(board).driver.run(write), strict=True):
            if isinstance(outcome, BoardNotFound):
                raise outcome
            if isinstance(outcome, Applied):
                skipped |= dict.fromkeys(outcome.skipped)
            elif isinstance(outcome, CutlineError):
                outcomes[index] = outcome
        service.reply_cache.invalidate(params.board)
    failed = {index: error for index, error in enumerate(outcomes) if error is not None}
    if not failed:
        return replies.AppliedReply(len(rows), list(skipped))
    problems = {index: to_problem(error) for index, error in failed.items()}
    # Prefer a 5xx status if any row has one, so that the caller knows to retry.
    first = min(problems, key=lambda index: problems[index].status < 500)
    return build_error_reply(
        failed[first],
        detail=f"{len(failed):,} of {len(rows):,} rows failed. Row {first}: {problems[first].detail}",
        field=".".join(filter(None, [f"scores[{first}]", problems[first].field])),
        applied=len(rows) - len(failed),
        skipped=list(skipped) or None,
        refused=[RefusedRow(index, each.status, each.code, each.detail) for index, each in problems.items()],
    )


async def set_score(
    context: RequestContext, board: Board, params: queries.PlayerParams, body: bodies.NewScore
) -> WriteResult:
    """Set a player's score, regardless of the `keep` rule."""
    if context.service.settings.write_rate:
        entry = Entry(params.player, body.score, body.at, body.tiebreak, body.previous)
        await rate_limit.enforce_rate_limit(
            board,
            single.build_checked_row(get_backend(board).view, entry),
            context.service.settings.write_rate,
        )
    standing = await board.set(
        params.player,
        body.score,
        at=body.at,
        tiebreak=body.tiebreak,
        previous=body.previous,
        segments=body.segments,
    )
    context.service.reply_cache.invalidate(params.board)
    return standing


async def remove_player(context: RequestContext, board: Board, params: queries.RemoveParams) -> HttpReply:
    """Remove a player from one period, or from all that a score would go to now.

    This is no erasure: they stay in earlier periods. DELETE /v1/players/{player} erases.
    """
    if not await board.remove(params.player, previous=params.previous, force=params.force):
        raise build_player_not_found(board, params.player)
    context.service.reply_cache.invalidate(params.board)
    return NO_CONTENT


async def move_player(
    context: RequestContext, board: Board, params: queries.BoardParams, body: bodies.Move
) -> HttpReply:
    """Move a player and their whole score to other segments, in each period that has not ended or closed."""
    if not await board.move(body.player, body.segments):
        raise build_player_not_found(board, body.player)
    context.service.reply_cache.invalidate(params.board)
    return NO_CONTENT


ENDPOINTS = [
    Endpoint("POST", BOARD_PATH + "/move", move_player, None, "write"),
    Endpoint(
        "POST",
        BOARD_PATH + "/scores",
        submit_score,
        (WriteResult, replies.AppliedReply),
        "submit",
        idempotent=True,
    ),
    Endpoint(
        "POST", BOARD_PATH + "/scores/batch", submit_scores, replies.AppliedReply, "submit", idempotent=True
    ),
    Endpoint("PUT", BOARD_PATH + "/players/{player}", set_score, WriteResult, "write"),
    Endpoint("PUT", BOARD_PATH + "/standing", set_score, WriteResult, "write"),
    Endpoint("DELETE", BOARD_PATH + "/players/{player}", remove_player, None, "write"),
    Endpoint("DELETE", BOARD_PATH + "/standing", remove_player, None, "write"),
]
