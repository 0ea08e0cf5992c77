"""Concurrent writers that record exactly the writes that Cutline reports as applied."""

import asyncio
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import cutline
from cutline.transport.settings import ConnectionSettings
from support.model import BoardModel
from support.servers import wait_until

#: Sums commute and shared ties ignore arrival order, so the expected scores need no order between writers.
BOARD_OPTIONS = {"keep": "sum", "ties": "shared"}
SHARED_PLAYERS = ["everyone-1", "everyone-2"]


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "cutline", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@contextmanager
def run_worker(url, *args):
    """Run a worker command until the block exits. It writes a line to standard error once connected."""
    command = [sys.executable, "-m", "cutline", *map(str, args), "--redis", url, "--interval", "0.01"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_promoter(url, *arguments):
    with run_worker(url, "promoter", *arguments) as process:
        process.stderr.readline()
        yield process


def assert_board_matches(board, scores):
    """Assert that `board` has exactly `scores`, ranks them as a full sort does, and passes its audit."""
    assert {entry.player: entry.score for entry in board.entries()} == scores
    report = board.audit()
    assert report.ok and report.complete, report
    model = BoardModel(**BOARD_OPTIONS, exact=board.options.exact)
    for player, score in scores.items():
        model.set(player, score)
    ranks = model.get_ranks()
    top = board.top()
    assert [row.rank for row in top] == list(ranks.values())[: len(top)]
    assert top or not scores
    for standing in [*top[:20], *board.standings(list(ranks)[:: len(ranks) // 40 + 1])]:
        model.assert_standing(standing, ranks, board.options.shards)


def _retry_until_available(call, argument):
    def attempt():
        with suppress(cutline.Unavailable):
            return [call(argument)]

    return wait_until(attempt, call.__name__)[0]


class ConcurrentWriters:
    """A context manager that runs two blocking writers and an asyncio one, each on its own connection.

    Each writer has its own players, for which it checks every returned score, and all add to a few shared
    players. `outcomes` counts how calls ended, and `longest_s` is the slowest call. `first_timeout_s` is the
    first writer's timeout.
    """

    def __init__(self, url, name, *, seed=0, scores=None, players=150, first_timeout_s=60, **options):
        self.scores = dict(scores or {})
        self.outcomes = Counter()
        self.longest_s = 0.0
        self._url, self._name, self._seed, self._players = url, name, seed, players
        self._options = [{"timeout": timeout, **options} for timeout in (first_timeout_s, 60, 60)]
        self._acknowledged = [0, 0, 0]
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def __enter__(self):
        self._threads = ThreadPoolExecutor(3)
        self._futures = [self._threads.submit(self._write_blocking, index) for index in (0, 1)]
        self._futures.append(self._threads.submit(asyncio.run, self._write_asyncio(2)))
        try:
            self.wait_for_progress(1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        self._threads.shutdown()
        for writer in self._futures:
            writer.result()

    @property
    def failure_count(self):
        return sum(self.outcomes[name] for name in ("Unavailable", "UnknownOutcome", "StandingUnavailable"))

    def wait_until(self, condition, description):
        def is_met():
            for writer in self._futures:
                if writer.done():
                    writer.result()
            return condition()

        wait_until(is_met, description)

    def wait_for_progress(self, calls=10):
        """Return once every writer has had this many more calls acknowledged."""
        goals = [done + calls for done in self._acknowledged]
        self.wait_until(
            lambda: all(map(int.__ge__, self._acknowledged, goals, strict=False)),
            "the writers to make progress",
        )

    def _pick_own_player(self, index, rng):
        return f"w{index}-{rng.randrange(self._players)}"

    def _generate_rows(self, index, rng, count):
        shared = [(rng.choice(SHARED_PLAYERS), 1)] if count > 1 or rng.random() < 0.2 else []
        return [*shared, *((self._pick_own_player(index, rng), rng.randint(-40, 60)) for _ in range(count))][
            :count
        ]

    def _write_blocking(self, index):
        rng = random.Random(f"{self._seed}/{index}")
        with cutline.Database(self._url, ConnectionSettings(**self._options[index])) as db:
            board = _retry_until_available(db.board, self._name)
            while not self._stopping.is_set():
                action = rng.choices(["submit", "submit_many", "set", "remove"], [5, 1, 2, 2])[0]
                rows = self._generate_rows(index, rng, 20 if action == "submit_many" else 1)
                if action in ("set", "remove"):
                    rows = [(self._pick_own_player(index, rng), rng.randint(0, 300))]
                arguments = {"submit_many": [rows], "remove": rows[0][:1]}.get(action, rows[0])
                started, result = time.monotonic(), None
                try:
                    result, applied = getattr(board, action)(*arguments), range(len(rows))
                except (cutline.Unavailable, cutline.BatchError) as error:
                    applied = self._find_applied_rows(board, error)
                else:
                    self._acknowledge(index, started)
                self._record(action, [rows[number] for number in applied], result)

    async def _write_asyncio(self, index):
        rng = random.Random(f"{self._seed}/{index}")
        async with cutline.aio.connect(self._url, **self._options[index]) as db:
            board = await db.board(self._name)
            while not self._stopping.is_set():
                rows = list(dict(self._generate_rows(index, rng, 4)).items())
                started = time.monotonic()
                results = await asyncio.gather(*(board.submit(*row) for row in rows), return_exceptions=True)
                for row, result in zip(rows, results, strict=True):
                    if isinstance(result, cutline.ServerFull):
                        await asyncio.to_thread(self._find_applied_rows, None, result)
                    elif isinstance(result, cutline.UnknownOutcome):
                        # A resend that meets a full server cannot tell whether the first attempt ran.
                        self._record("submit", [row] * len(await board.settle(result)), None)
                    elif isinstance(result, Exception):
                        raise result
                    else:
                        self._record("submit", [row], result)
                        self._acknowledge(index, started)

    def _find_applied_rows(self, board, error):
        """Return the indexes of the applied rows, from `error` and from `settle`."""
        cause = error.__cause__ if isinstance(error, cutline.BatchError) else error
        if not isinstance(cause, cutline.Unavailable):
            raise error
        with self._lock:
            self.outcomes[type(cause).__name__] += 1
        if isinstance(error, cutline.StandingUnavailable):
            return [0]
        applied = [*range(error.applied), *error.also_applied] if cause is not error else []
        if getattr(error, "receipts", ()):
            applied += _retry_until_available(board.settle, error)
        return applied

    def _acknowledge(self, index, started):
        with self._lock:
            self._acknowledged[index] += 1
            self.outcomes["acknowledged"] += 1
            self.longest_s = max(self.longest_s, time.monotonic() - started)

    def _record(self, action, rows, result):
        with self._lock:
            for player, score in rows:
                if action == "remove":
                    existed = self.scores.pop(player, None) is not None
                    assert result in (None, existed), player
                else:
                    self.scores[player] = score + (0 if action == "set" else self.scores.get(player, 0))
            if isinstance(result, cutline.Standing) and result.player not in SHARED_PLAYERS:
                assert result.score == self.scores[result.player], result
