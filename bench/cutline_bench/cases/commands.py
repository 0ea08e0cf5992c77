"""Benchmark cases for the command line, from start to exit, against a minimal redis-py script."""

import os
import subprocess
import sys

from cutline_bench.cases.context import ArgumentFactory, BenchmarkCase, CaseContext
from cutline_bench.timing import Contender
from cutline_bench.workload import RequestGenerator

_SCRIPT = """import os, sys, redis
client, (key, *words) = redis.{client}.from_url(os.environ["CUTLINE_REDIS_URL"]), sys.argv[1:]
print({calls})"""
_RANK = "client.zrevrank(key, words[0]), client.zcard(key)"


def _build_contenders(
    context: CaseContext, source: ArgumentFactory, command: str, calls: str
) -> list[Contender]:
    """Build contenders that run `command`. `source` generates the arguments after the board's name."""
    bench_env, board, key = context.bench_env, context.board.name, context.zset.key
    environment = {
        **os.environ,
        # The URL may hold a password, so it stays out of the process list.
        "CUTLINE_REDIS_URL": bench_env.url,
        "CUTLINE_PREFIX": bench_env.prefix,
        # The warm-up call caches bytecode, which pip does at installation but some installers do not.
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(context.directory),
    }
    script = _SCRIPT.format(client="RedisCluster" if bench_env.clustered else "Redis", calls=calls)

    def run_python(*args: object) -> None:
        line = [sys.executable, *map(str, args)]
        subprocess.run(line, env=environment, stdout=subprocess.DEVNULL, check=True)

    return context.build_contenders(
        source,
        lambda args: run_python("-m", "cutline", command, "--", board, *args),
        {"a redis-py script": lambda args: run_python("-c", script, key, *args)},
    )


def cli_rank(context: CaseContext) -> list[Contender]:
    calls = f"client.zscore(key, words[0]), {_RANK}"
    return _build_contenders(
        context, lambda requests, count: list(zip(requests.sample_players(count))), "rank", calls
    )


def cli_top(context: CaseContext) -> list[Contender]:
    return _build_contenders(
        context, lambda _, count: [()] * count, "top", "client.zrevrange(key, 0, 9, True)"
    )


def cli_submit(context: CaseContext) -> list[Contender]:
    keep = context.workload.keep
    write = (
        "zincrby(key, *words[::-1])" if keep == "sum" else f"zadd(key, dict([words]), gt={keep == 'best'})"
    )
    return _build_contenders(context, RequestGenerator.generate_writes, "submit", f"client.{write}, {_RANK}")


CASES = [BenchmarkCase("cli", build) for build in (cli_rank, cli_top, cli_submit)]
