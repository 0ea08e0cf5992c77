"""Benchmark cases for regions: writes against a board without regions, and a relay against `submit_many`.

Both regions lie on the one server, in two prefixes, and the relay runs in the benchmark's own process.
"""

from collections.abc import Sequence
from typing import Any

import cutline
from cutline import Board
from cutline.regions import Relay
from cutline_bench.board_loader import create_loaded_board
from cutline_bench.cases.context import CUTLINE, BenchmarkCase, CaseContext
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator

_REGIONS, _BASELINE_NAME = ("east", "west"), "a board with no regions"


def _get_regional_board(context: CaseContext) -> tuple[Board, Relay]:
    if "regions" not in context.shared_stores:
        bench_env = context.bench_env
        east, west = (
            context.stack.enter_context(
                cutline.connect(bench_env.url, prefix=bench_env.prefix + end, region=name, timeout=120)
            )
            for name, end in zip(_REGIONS, ("", ":west"), strict=True)
        )
        board = east.board(create_loaded_board(bench_env, context.workload).name)
        board.configure(regions=_REGIONS)
        relay = Relay({"east": east, "west": west})
        relay.seed(board.name, "west", "east")
        context.stack.callback(west.drop_board, board.name, discard=True)
        context.shared_stores["regions"] = board, relay
    shared: tuple[Board, Relay] = context.shared_stores["regions"]
    return shared


def regional_submit(context: CaseContext) -> list[Contender]:
    (board, _), baseline_board = _get_regional_board(context), context.board
    zset = context.zset
    contenders = context.build_contenders(
        RequestGenerator.generate_writes,
        lambda row: board.submit(*row),
        {_BASELINE_NAME: lambda row: baseline_board.submit(*row)},
        stores=("regions", "board"),
    )
    pipelined = Contender(
        "the three, pipelined",
        lambda row: zset.submit(zset.pipeline(), *row).execute(),
        context.get_request_generator("zset").generate_writes,
    )
    return [*contenders, pipelined]


def regional_submit_many(context: CaseContext) -> list[Contender]:
    (board, _), baseline = _get_regional_board(context), {_BASELINE_NAME: context.board.submit_many}
    return context.build_contenders(
        RequestGenerator.generate_writes,
        board.submit_many,
        baseline,
        context.clamp_batch_size(10_000),
        ("regions", "board"),
    )


def relay(context: CaseContext) -> list[Contender]:
    """Time one `catch_up` that replicates a large batch, counting each row as an operation."""
    (board, region_relay), rows = _get_regional_board(context), 10 * context.clamp_batch_size(10_000)
    region_relay.catch_up(board.name)

    def write(calls: int) -> Sequence[Any]:
        board.submit_many(
            RequestGenerator.generate_writes(context.get_request_generator("regions"), rows * calls)
        )
        return range(calls)

    def make_batches(calls: int) -> Sequence[Any]:
        return [
            RequestGenerator.generate_writes(context.get_request_generator("board"), rows)
            for _ in range(calls)
        ]

    return [
        Contender(CUTLINE, lambda _: region_relay.catch_up(board.name), write, rows),
        Contender(f"submit_many on {_BASELINE_NAME}", context.board.submit_many, make_batches, rows),
    ]


CASES = [
    BenchmarkCase("regions", regional_submit),
    BenchmarkCase("regions", regional_submit_many),
    BenchmarkCase("regions", relay, is_long=True),
]
