"""Leaderboards as plain sorted sets, through redis-py."""

import heapq
import zlib
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from cutline_bench.environment import BenchmarkEnvironment
from cutline_bench.planning.memory import estimate_sorted_set_bytes
from cutline_bench.workload import ScoreRows, Workload, range_to_array

MEMBERS_PER_ZADD = 5000
COMMANDS_PER_PIPELINE = 1000


class SortedSetBaseline:
    """One sorted set. Methods send through `target`: a client or a pipeline, blocking or asyncio."""

    def __init__(self, bench_env: BenchmarkEnvironment, workload: Workload) -> None:
        self.client, self.key, self.keep = bench_env.client, bench_env.make_key("zset"), workload.keep
        self.command = {"best": "ZADD GT", "latest": "ZADD", "sum": "ZINCRBY"}[self.keep]

    def pipeline(self) -> Any:
        return self.client.pipeline(transaction=False)

    def write(self, target: Any, player: str, score: float) -> Any:
        if self.keep == "sum":
            return target.zincrby(self.key, score, player)
        return target.zadd(self.key, {player: score}, gt=self.keep == "best")

    def submit(self, target: Any, player: str, score: float) -> Any:
        """Send the three commands that write a score and return its rank and percentile."""
        self.write(target, player, score)
        target.zrevrank(self.key, player)
        return target.zcard(self.key)

    def standing(self, target: Any, player: str) -> Any:
        target.zscore(self.key, player)
        target.zrevrank(self.key, player)
        return target.zcard(self.key)

    def standings(self, players: list[str]) -> Any:
        pipe = self.pipeline()
        for player in players:
            pipe.zscore(self.key, player)
            pipe.zrevrank(self.key, player)
        return pipe.zcard(self.key).execute()

    def read_range(self, start: int, count: int) -> Any:
        return self.client.zrevrange(self.key, start, start + count - 1, withscores=True)

    def read_in_pages(self, count: int) -> None:
        for first in range(0, count, MEMBERS_PER_ZADD):
            self.read_range(first, min(MEMBERS_PER_ZADD, count - first))

    def write_pipelined(self, rows: ScoreRows) -> None:
        for first in range(0, len(rows), COMMANDS_PER_PIPELINE):
            pipe = self.pipeline()
            for player, score in rows[first : first + COMMANDS_PER_PIPELINE]:
                self.write(pipe, player, score)
            pipe.execute()

    def write_members(self, rows: Iterable[Any]) -> None:
        """Write `rows` with multi-member ZADD, which cannot increment a score."""
        remaining = iter(rows)
        while members := dict(islice(remaining, MEMBERS_PER_ZADD)):
            self.client.zadd(self.key, members, gt=self.keep == "best")


class ShardedBaseline:
    """Players hash-partitioned over several sorted sets, so that each rank query reads every set."""

    def __init__(self, bench_env: BenchmarkEnvironment, workload: Workload) -> None:
        self.sets = [SortedSetBaseline(bench_env, workload) for _ in range(workload.shards)]
        self.client = bench_env.client

    def get_owner_set(self, player: str) -> SortedSetBaseline:
        return self.sets[zlib.crc32(player.encode()) % len(self.sets)]

    def write_members(self, rows: ScoreRows) -> None:
        parts: dict[SortedSetBaseline, ScoreRows] = {}
        for row in rows:
            parts.setdefault(self.get_owner_set(row[0]), []).append(row)
        for owner_set, part in parts.items():
            owner_set.write_members(part)

    def write(self, player: str, score: float) -> None:
        self.get_owner_set(player).write(self.client, player, score)

    def standings(self, players: list[str], pipe: Any = None) -> list[tuple[int, int]]:
        """Return each player's rank and the total number of players, in two round trips."""
        pipe = self.sets[0].pipeline() if pipe is None else pipe
        for player in players:
            pipe.zscore(self.get_owner_set(player).key, player)
        for score in pipe.execute()[-len(players) :]:
            for sorted_set in self.sets:
                pipe.zcount(sorted_set.key, f"({score!r}", "+inf")
        for sorted_set in self.sets:
            pipe.zcard(sorted_set.key)
        counts, width = pipe.execute(), len(self.sets)
        *ahead, total = (sum(counts[first : first + width]) for first in range(0, len(counts), width))
        return [(count + 1, total) for count in ahead]

    def submit(self, player: str, score: float) -> tuple[int, int]:
        owner_set = self.get_owner_set(player)
        owner_set.write(pipe := owner_set.pipeline(), player, score)
        return self.standings([player], pipe)[0]

    def top(self, count: int) -> list[Any]:
        pipe = self.sets[0].pipeline()
        for sorted_set in self.sets:
            pipe.zrevrange(sorted_set.key, 0, count - 1, withscores=True)
        return list(islice(heapq.merge(*pipe.execute(), key=lambda row: -row[1]), count))


class SegmentedBaseline:
    """A sorted set for the board and one for each segment.

    It assumes that the caller knows each player's segment values and that they never change, which saves the
    lookup and the move that a real service would need.
    """

    def __init__(self, bench_env: BenchmarkEnvironment, workload: Workload) -> None:
        self.board_set = SortedSetBaseline(bench_env, workload)

    def get_keys(self, values: Mapping[str, Any]) -> list[str]:
        return [
            self.board_set.key,
            *(f"{self.board_set.key}:{name}:{value}" for name, value in values.items()),
        ]

    def _group_by_key(self, entries: Iterable[Any]) -> dict[str, dict[str, float]]:
        members: dict[str, dict[str, float]] = {}
        for entry in entries:
            for key in self.get_keys(entry.segments):
                members.setdefault(key, {})[entry.player] = entry.score
        return members

    def write_members(self, entries: Iterable[Any]) -> None:
        """Send one multi-member ZADD per set, in one pipeline."""
        pipe = self.board_set.pipeline()
        for key, set_members in self._group_by_key(entries).items():
            pipe.zadd(key, set_members, gt=self.board_set.keep == "best")
        pipe.execute()

    def remove_members(self, entries: Iterable[Any]) -> None:
        pipe = self.board_set.pipeline()
        for key, set_members in self._group_by_key(entries).items():
            pipe.zrem(key, *set_members)
        pipe.execute()

    def submit(self, entry: Any) -> Any:
        """Write to each of the player's sets, and read their rank on the whole board, in one pipeline."""
        pipe = self.board_set.pipeline()
        for key in self.get_keys(entry.segments)[1:]:
            pipe.zadd(key, {entry.player: entry.score}, gt=self.board_set.keep == "best")
        return self.board_set.submit(pipe, entry.player, entry.score).execute()

    def standings(self, entries: Iterable[Any]) -> Any:
        pipe, sets = self.board_set.pipeline(), set[str]()
        for entry in entries:
            pipe.zscore(self.board_set.key, entry.player)
            for key in self.get_keys(entry.segments):
                pipe.zrevrank(key, entry.player)
                sets.add(key)
        for key in sets:
            pipe.zcard(key)
        return pipe.execute()


def load_segmented_baseline(bench_env: BenchmarkEnvironment, workload: Workload) -> SegmentedBaseline:
    bench_env.require_free_memory(estimate_sorted_set_bytes(workload, bench_env.get_server_profile()))
    sets = SegmentedBaseline(bench_env, workload)
    for numbers in map(range_to_array, workload.split_players(4 * MEMBERS_PER_ZADD)):
        sets.write_members(workload.build_entries(numbers, workload.generate_scores(numbers)))
    return sets


def load_baseline(
    bench_env: BenchmarkEnvironment, workload: Workload, store: SortedSetBaseline | ShardedBaseline
) -> None:
    bench_env.require_free_memory(estimate_sorted_set_bytes(workload, bench_env.get_server_profile()))
    for span in workload.split_players(20 * MEMBERS_PER_ZADD):
        numbers = range_to_array(span)
        store.write_members(workload.build_rows(numbers, workload.generate_scores(numbers)))
