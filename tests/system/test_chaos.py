"""Faults in a seeded order under live writes. Then the board and its journal must equal the ledger.

CI injects every fault once. For a long run, set CUTLINE_CHAOS_ROUNDS and CUTLINE_CHAOS_SEED. The seed
determines the faults, their target servers and each writer's calls, but not how they interleave.
"""

import os
import random
from contextlib import ExitStack

import pytest

import cutline
from cutline.journal import Journal
from cutline.server import find_module
from support.servers import LocalCluster, RedisServer, SentinelGroup, wait_until
from support.workload import (
    BOARD_OPTIONS,
    SHARED_PLAYERS,
    ConcurrentWriters,
    assert_board_matches,
    run_promoter,
    run_worker,
)

ROUNDS = int(os.environ.get("CUTLINE_CHAOS_ROUNDS", 1))
SEED = int(os.environ.get("CUTLINE_CHAOS_SEED", 1))


class Deployment:
    """Each fault method injects its fault, and returns once the servers have recovered."""

    faults = ("flush_scripts", "close_connections", "fill_memory", "kill_workers", "suspend_primary")
    wait_replicas = 1

    def __init__(self, stack, sql):
        self.sql = sql
        self.rng = random.Random(SEED)
        self.servers = stack.enter_context(self.start(modules=bool(find_module()), durable=True))
        self.url = self.servers.url
        self.workers = stack.enter_context(ExitStack())

    def choose_primary(self):
        return self.rng.choice(self.primaries())

    def flush_scripts(self, load):
        for server in self.primaries():
            server.client.script_flush()

    def close_connections(self, load):
        for _ in range(10):
            self.choose_primary().client.client_kill_filter(_type="normal", skipme=True)
            load.wait_for_progress(1)

    def fill_memory(self, load):
        server, before = self.choose_primary(), load.outcomes["ServerFull"]
        server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] // 4)
        load.wait_until(lambda: load.outcomes["ServerFull"] > before + 5, "writes to be refused")
        server.client.config_set("maxmemory", 0)

    def kill_workers(self, load):
        self.workers.close()
        drain = ["journal", "drain", "--sql", self.sql, "--wait-replicas", self.wait_replicas]
        drainer = self.workers.enter_context(run_worker(self.url, *drain))
        self.workers.enter_context(run_promoter(self.url))
        drainer.stderr.readline()

    def suspend_primary(self, load):
        """Suspend a primary. The calls that time out stay in its socket buffers, and run late."""
        before = load.failure_count
        with self.choose_primary().suspend():
            load.wait_until(lambda: load.failure_count > before, "the writer with the short timeout to fail")
        self.recover()

    def recover(self):
        pass


class SingleDeployment(Deployment):
    faults = (*Deployment.faults, "restart", "restart", "restart_after_rewrite")
    wait_replicas = 0
    start = RedisServer

    def primaries(self):
        return [self.servers]

    def restart(self, load):
        self.servers.restart()

    def restart_after_rewrite(self, load):
        self.servers.client.bgrewriteaof()
        self.servers.wait_until_rewritten()
        self.servers.restart()


class SentinelDeployment(Deployment):
    faults = (*Deployment.faults, "kill_primary", "restart_replica")

    def start(self, **options):
        return SentinelGroup(down_after_ms=1500, **options)

    def primaries(self):
        return [self.servers.primary]

    def kill_primary(self, load):
        self.servers.rejoin(self.servers.kill_primary())

    def restart_replica(self, load):
        (replica,) = self.servers.replicas
        replica.kill()
        self.servers.rejoin(replica)

    def recover(self):
        self.servers.wait_until_stable()


class ClusterDeployment(Deployment):
    faults = (*Deployment.faults, "kill_primary", "fail_over", "restart_replica")

    def start(self, **options):
        return LocalCluster({"cluster-node-timeout": 2000}, replicas=1, **options)

    def primaries(self):
        return self.servers.primaries

    def choose_primary_and_replica(self):
        self.recover()
        primary = self.choose_primary()
        return primary, self.servers.get_replicas(primary)[0]

    def kill_primary(self, load):
        primary, replica = self.choose_primary_and_replica()
        primary.kill()
        wait_until(lambda: replica.is_primary, "the failover")
        primary.start()
        self.recover()

    def fail_over(self, load):
        self.servers.fail_over(self.choose_primary_and_replica()[1])
        self.recover()

    def restart_replica(self, load):
        self.choose_primary_and_replica()[1].restart()
        self.recover()

    def recover(self):
        self.servers.wait_until_replicated()


@pytest.mark.parametrize("kind", [SingleDeployment, SentinelDeployment, ClusterDeployment])
@pytest.mark.slow
def test_no_acknowledged_write_is_lost_or_doubled(kind, tmp_path):
    with ExitStack() as stack:
        deployment = kind(stack, tmp_path / "journal.sqlite")
        options = {"wait_replicas": deployment.wait_replicas}
        db = stack.enter_context(cutline.connect(deployment.url, timeout=60, **options))
        board = db.create_board(
            "chaos", **BOARD_OPTIONS, exact=12, journal=True, shards=1 if kind is SingleDeployment else 3
        )
        deployment.kill_workers(None)
        with ConcurrentWriters(deployment.url, "chaos", seed=SEED, first_timeout_s=0.6, **options) as load:
            for _ in range(ROUNDS):
                for fault in deployment.rng.sample(kind.faults, len(kind.faults)):
                    load.wait_for_progress()
                    getattr(deployment, fault)(load)
            load.wait_for_progress()
        deployment.workers.close()
        print(f"\n{kind.__name__}, seed {SEED}: {ROUNDS * len(kind.faults)} faults, {dict(load.outcomes)}")
        assert_board_matches(board, load.scores)
        journal = stack.enter_context(Journal(db, deployment.sql))
        assert_board_matches(journal.rebuild("chaos", into="rebuilt"), load.scores)
        for player in SHARED_PLAYERS:
            totals = [change.score for change in journal.history("chaos", player)]
            assert totals == list(range(1, load.scores[player] + 1))
