"""Benchmark cases for importing a file or a data frame, against a program that uses multi-member ZADD."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, islice
from pathlib import Path
from typing import Any

from cutline import Board
from cutline.files import import_file, import_frame
from cutline.formats.workspace import open_workspace, quote_literal, quote_path
from cutline_base.extras import import_optional
from cutline_bench.baselines import MEMBERS_PER_ZADD, SortedSetBaseline
from cutline_bench.cases.bulk import EmptyStoreFactory
from cutline_bench.cases.context import CUTLINE, BenchmarkCase, CaseContext
from cutline_bench.planning.memory import ServerProfile, estimate_sorted_set_bytes
from cutline_bench.timing import Contender


def _ensure_csv(context: CaseContext) -> Path:
    context.bench_env.require_free_memory(estimate_sorted_set_bytes(context.workload, ServerProfile()))
    if not (path := context.directory / "scores.csv").exists():
        context.workload.write_csv(path)
    return path


def _convert_csv(context: CaseContext, name: str, columns: str = "*") -> Path:
    with open_workspace() as workspace:
        table = f"read_csv({quote_path(_ensure_csv(context))}, types = {{'player': 'VARCHAR'}})"
        workspace.sql.execute(
            f"COPY (SELECT {columns} FROM {table}) TO {quote_literal(str(context.directory / name))}"
        )
    return context.directory / name


def _read_csv_rows(path: Path) -> Iterator[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        yield from islice(csv.reader(file), 1, None)


def _read_parquet_rows(path: Path) -> Iterator[tuple[Any, ...]]:
    with open_workspace() as workspace:
        yield from workspace.stream(f"FROM {quote_path(path)}")


def _build_import_contenders(
    context: CaseContext, candidate: Callable[[Board], object], name: str, rows: Callable[[], Iterable[Any]]
) -> list[Contender]:
    factory, players = EmptyStoreFactory(context), context.workload.players
    return [
        Contender(CUTLINE, candidate, factory.create_boards, players),
        Contender(
            f"{name}, multi-member ZADD",
            lambda zset: zset.write_members(rows()),
            factory.create_sets,
            players,
        ),
    ]


def import_(context: CaseContext) -> list[Contender]:
    path, db = _ensure_csv(context), context.bench_env.db
    return _build_import_contenders(
        context, lambda board: import_file(db, board.name, path), "csv", lambda: _read_csv_rows(path)
    )


def import_parquet(context: CaseContext) -> list[Contender]:
    path, db = _convert_csv(context, "scores.parquet"), context.bench_env.db
    return _build_import_contenders(
        context, lambda board: import_file(db, board.name, path), "DuckDB", lambda: _read_parquet_rows(path)
    )


def import_frame_(context: CaseContext) -> list[Contender]:
    frame = import_optional("pandas", "analytics").read_csv(_ensure_csv(context), dtype={"player": str})
    db = context.bench_env.db

    def read_rows() -> Iterable[Any]:
        return zip(frame["player"].tolist(), frame["score"].tolist(), strict=True)

    return _build_import_contenders(
        context, lambda board: import_frame(db, board.name, frame), "tolist", read_rows
    )


def import_filled(context: CaseContext) -> list[Contender]:
    """Import a CSV file into a board that has all its players. Each round raises about half the scores."""
    bench_env, board, zset = context.bench_env, context.board, context.zset
    rounds = {"cutline": 0, "baseline": 0}

    def make_file_factory(side: str) -> Callable[[int], list[Path]]:
        def make(calls: int) -> list[Path]:
            numbers = range(rounds[side] + 1, rounds[side] + 1 + calls)
            rounds[side] += calls
            raised = (
                "player, score + {0} * (hash(player, {0}) % 2)::INT * (1 + abs(score) // 10)::BIGINT AS score"
            )
            return [_convert_csv(context, f"round-{number}.csv", raised.format(number)) for number in numbers]

        return make

    players = context.workload.players
    return [
        Contender(
            CUTLINE,
            lambda path: import_file(bench_env.db, board.name, path),
            make_file_factory("cutline"),
            players,
        ),
        Contender(
            "csv, multi-member ZADD",
            lambda path: zset.write_members(_read_csv_rows(path)),
            make_file_factory("baseline"),
            players,
        ),
    ]


def import_segments(context: CaseContext) -> list[Contender]:
    """Import a CSV file with 200 unequal countries and 6 age groups, against one sorted set for each."""
    bench_env, names = context.bench_env, ["country", "age"]
    values = "*, floor(200 * (hash(player) % 10000 / 10000) ** 4)::INT AS country, hash(player, 1) % 6 AS age"
    path, factory = _convert_csv(context, "segments.csv", values), EmptyStoreFactory(context, segments=names)

    def baseline(zset: SortedSetBaseline) -> None:
        for rows in batched(_read_csv_rows(path), 10 * MEMBERS_PER_ZADD, strict=False):
            sets: dict[str, dict[str, str]] = {zset.key: {row[0]: row[1] for row in rows}}
            for index, name in enumerate(names, 2):
                groups: dict[str, dict[str, str]] = {}
                for row in rows:
                    groups.setdefault(row[index], {})[row[0]] = row[1]
                sets |= {f"{zset.key}:{name}:{value}": group for value, group in groups.items()}
            pipe = zset.pipeline()
            for key, members in sets.items():
                pipe.zadd(key, members, gt=True)
                factory.track_key(key)
            pipe.execute()

    players = context.workload.players
    return [
        Contender(
            CUTLINE,
            lambda board: import_file(bench_env.db, board.name, path, segments=names),
            factory.create_boards,
            players,
        ),
        Contender("csv, a multi-member ZADD a set", baseline, factory.create_sets, players),
    ]


CASES = [
    BenchmarkCase("bulk", import_, is_long=True),
    *(
        BenchmarkCase("imports", x, is_long=True)
        for x in (import_parquet, import_frame_, import_segments, import_filled)
    ),
]
