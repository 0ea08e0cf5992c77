"""Two regions accept writes during lost connections, killed relays, a failover and clock skew."""

import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

import cutline
from cutline.regions import Relay
from support.servers import FaultProxy, LocalCluster, RedisServer, wait_until

ROUNDS = int(os.environ.get("CUTLINE_CHAOS_ROUNDS", 1))
SEED = int(os.environ.get("CUTLINE_CHAOS_SEED", 1))
OPTIONS = {"keep": "sum", "shards": 3, "exact": 10, "segments": ["c"], "regions": ["east", "west"]}


class Writers:
    """Threads that send every third write to both regions with one idempotency key, as a retry would."""

    def __init__(self, boards):
        self.boards, self.stop, self.done = boards, threading.Event(), Counter()
        self.totals = [Counter(), Counter()]
        self.threads = [threading.Thread(target=self._write, args=(index,)) for index in range(2)]
        for thread in self.threads:
            thread.start()

    def _write(self, index):
        rng = random.Random(SEED + index)
        for n in count():
            if self.stop.wait(0.002):
                return
            player, points = f"p{rng.randrange(300)}", rng.randrange(1, 9)
            values = {"c": rng.choice("xyz")} if rng.random() < 0.2 else None
            for board in [self.boards[index], self.boards[1 - index]][: 1 + (n % 3 == 0)]:
                board.submit(player, points, idempotency_key=f"{index}-{n}", segments=values, standing=False)
            self.totals[index][player] += points
            if n % 40 == 0:
                self.boards[index].period("all").set("corrected", n)
            self.done[index] += 1

    def wait_for_progress(self, writes=40):
        before = self.done.copy()
        wait_until(
            lambda: all(self.done[i] > before[i] + writes for i in range(2)), "writes in both regions", 60
        )

    def stop_and_join(self):
        self.stop.set()
        for thread in self.threads:
            thread.join()


@contextmanager
def run_relay_process(urls):
    command = [sys.executable, "-m", "cutline", "relay", "--timeout", "2"]
    with subprocess.Popen(
        [*command, *(f"--region={x}={url}" for x, url in urls.items())], stderr=subprocess.PIPE
    ) as run:
        try:
            run.stderr.readline()
            yield
        finally:
            run.kill()


@pytest.mark.slow
def test_each_accepted_write_counts_once_and_the_regions_converge():
    with ExitStack() as stack:
        east, west = stack.enter_context(RedisServer()), stack.enter_context(LocalCluster(replicas=1))
        proxy = stack.enter_context(FaultProxy(east.url))
        relays = [stack.enter_context(ExitStack()) for _ in range(2)]
        dbs = {
            name: stack.enter_context(
                cutline.connect(url, region=name, timeout=60, clock=lambda s=skew: time.time() + s)
            )
            for name, url, skew in (("east", east.url, 1800), ("west", west.url, -1800))
        }
        boards = [db.create_board("chaos", **OPTIONS) for db in dbs.values()]
        rng, writers = random.Random(SEED), Writers(boards)
        stack.callback(writers.stop_and_join)

        def kill_relay():
            (killed_relay := relays[next(relay_indexes) % 2]).close()
            killed_relay.enter_context(run_relay_process({"east": proxy.url, "west": west.url}))

        def disconnect_regions():
            proxy.drop_requests(float("inf"), matching=b"")
            writers.wait_for_progress()
            proxy.clear_fault()

        def lose_replies():
            proxy.drop_replies(3)

        def fail_over():
            west.wait_until_replicated()
            west.fail_over(west.get_replicas(rng.choice(west.primaries))[0])

        relay_indexes = count()
        faults = [kill_relay, kill_relay, disconnect_regions, lose_replies, fail_over] * ROUNDS
        for fault in [kill_relay, kill_relay, *rng.sample(faults, len(faults))]:
            fault()
            writers.wait_for_progress()
        writers.stop_and_join()
        assert all(board.count() > 100 for board in boards)
        for relay in relays:
            relay.close()
        Relay(dbs).catch_up()
        exports = [list(board.export()) for board in boards]
        assert exports[0] == exports[1] and all(board.audit().problems == [] for board in boards)
        assert {x.player: x.score for x in exports[0] if x.player != "corrected"} == sum(
            writers.totals, Counter()
        )
