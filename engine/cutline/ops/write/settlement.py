"""Determines the outcome of a write that got no reply."""

from collections.abc import Sequence

from cutline.errors import (
    AppliedBefore,
    BatchError,
    CutlineError,
    ImportStopped,
    InvalidInput,
    StandingUnavailable,
    UnknownOutcome,
)
from cutline.ops.core.handle import BoardView
from cutline.ops.core.requests import execute_requests
from cutline.ops.write.dispatch import WriteReceipt
from cutline.storage import scripts
from cutline.transport.effects import Op


def _get_receipts(view: BoardView, error: object) -> Sequence[WriteReceipt]:
    receipts: Sequence[WriteReceipt] = getattr(error, "receipts", ())
    if not isinstance(error, CutlineError):
        problem = f"a {type(error).__name__} does not say what became of a write. Use an idempotency_key"
    elif isinstance(error, BatchError) and len(error.unknown) and not receipts:
        problem = "a stopped array cannot be settled: its scores were counted in groups. See count()"
    elif isinstance(error, UnknownOutcome | ImportStopped) and not receipts:
        problem = "this call needs no settling: it is safe to repeat as it is"
    elif any(receipt.board_id != view.handle.definition.id for receipt in receipts):
        problem = f"the error is of a write to another board than {view.handle.name!r}"
    else:
        return receipts
    raise InvalidInput(problem, "error")


def settle_writes(view: BoardView, error: CutlineError) -> Op[list[int]]:
    """Return the indexes of the applied rows, and make the shards reject the others if they arrive later."""
    if isinstance(error, StandingUnavailable | AppliedBefore):
        return [0]
    handle, receipts = view.handle, _get_receipts(view, error)

    requests = [scripts.build_settle_request(handle.shards[each.shard], each.identity) for each in receipts]
    replies = zip(receipts, (yield from execute_requests(handle, requests)), strict=True)
    numbers = (
        receipt.numbers[row] for receipt, rows in replies for row in rows if row < len(receipt.numbers)
    )
    return sorted(number for number in numbers if number is not None)
