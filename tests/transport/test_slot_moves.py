"""Growing a cluster under load. With -s the pause is printed; CUTLINE_MOVE_PLAYERS sets the board's size."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest
import redis

import cutline
from cutline.client.backend import get_backend
from cutline.server import find_module
from support.clients import unwrap_client
from support.servers import LocalCluster, get_redis_binary, wait_until
from support.workload import BOARD_OPTIONS, ConcurrentWriters, assert_board_matches, run_cli

PLAYERS = int(os.environ.get("CUTLINE_MOVE_PLAYERS", 4000))
CHAMPIONS = {f"champion-{n}": 10**9 - n for n in range(3)}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(modules=bool(find_module())) as started:
        started.add_node()
        yield started


def create_loaded_board(db, players, **options):
    board = db.create_board("arena", **BOARD_OPTIONS, **options)
    scores = {**CHAMPIONS, **{f"old-{n}": n * 7919 % 250 for n in range(players)}}
    board.submit_many(scores)
    return board, scores


def get_slots(board):
    return sorted({shard.slot for shard in get_backend(unwrap_client(board)).handle.shards})


def choose_other_node(cluster, slot):
    newest = cluster.nodes[-1]
    return cluster.nodes[0] if cluster.get_slot_owner(slot) is newest else newest


@pytest.mark.parametrize("migration", ["classic", "atomic"])
@pytest.mark.slow
def test_moving_slots_under_live_sums_loses_and_doubles_nothing(cluster, prefix, migration):
    if migration == "atomic" and get_redis_binary().release[1:] < (8, 4):
        pytest.skip("atomic slot migration needs Redis 8.4")
    move = cluster.move_slot if migration == "classic" else cluster.move_slot_atomically
    moved = Event()

    def read_until_moved():
        while not moved.wait(0.005):
            assert {row.player: row.score for row in board.top(3)} == CHAMPIONS
            assert board.standing("champion-2").rank == 3
            standing = board.standing("old-1")
            assert standing.score == scores["old-1"]
            assert standing.total >= len(scores)

    with cutline.connect(cluster.url, prefix=prefix, timeout=60) as db, ThreadPoolExecutor(1) as reader:
        board, scores = create_loaded_board(db, PLAYERS, exact=100, shards=4)
        with ConcurrentWriters(cluster.url, "arena", scores=scores, prefix=prefix) as load:
            reading = reader.submit(read_until_moved)
            try:
                load.wait_for_progress(50)
                undisturbed_s, load.longest_s = load.longest_s, 0
                for slot in [*get_slots(board), int(cluster.nodes[0].cluster("KEYSLOT", "catalog"))]:
                    source = cluster.get_slot_owner(slot)
                    move(slot, choose_other_node(cluster, slot))
                    assert cluster.get_slot_owner(slot) is not source
                    load.wait_for_progress()
            finally:
                moved.set()
        reading.result()
        print(
            f"\n{migration}, {PLAYERS // 4:,} players a shard: the slowest write took "
            f"{load.longest_s * 1000:.0f} ms, against {undisturbed_s * 1000:.0f} ms before the moves"
        )
        assert set(load.outcomes) == {"acknowledged"}
        assert_board_matches(board, load.scores)
        assert run_cli("doctor", "--redis", cluster.url).returncode == 0


def test_a_half_moved_slot_gives_right_answers_or_a_clean_refusal(cluster, prefix):
    with cutline.connect(cluster.url, prefix=prefix, timeout=1.2) as db, ThreadPoolExecutor(16) as threads:
        board, scores = create_loaded_board(db, 600, exact=10, shards=1)
        board.promote()
        reads = [
            board.count,
            lambda: board.top(10),
            lambda: board.top(5, offset=2),
            lambda: board.standing("old-5"),
            lambda: board.standings(list(scores)[::50]),
            lambda: board.standing_of(100),
            lambda: board.around("old-5", 3),
            lambda: list(board.export()),
            lambda: board.snapshot().quantile([0.5]).tolist(),
            board.audit,
        ]
        writes = [lambda: board.submit("old-5", 1), lambda: board.remove("old-6")]
        expected = [read() for read in reads]
        steps = count()

        def call_everything():
            if next(steps) not in (1, 2):
                return
            reading, writing = [threads.submit(r) for r in reads], [threads.submit(w) for w in writes]
            for call, answer in zip(reading, expected, strict=True):
                assert isinstance(call.exception(), cutline.Unavailable) or call.result() == answer
            for call in writing:
                with pytest.raises(cutline.Unavailable, match="slot is being moved") as refusal:
                    call.result()
                assert not isinstance(refusal.value, cutline.UnknownOutcome)

        (slot,) = get_slots(board)
        keys = cluster.get_slot_owner(slot).cluster("COUNTKEYSINSLOT", slot)
        cluster.move_slot(
            slot, choose_other_node(cluster, slot), keys_per_step=keys // 3, between_steps=call_everything
        )
        assert next(steps) >= 3
        assert_board_matches(board, scores)


def test_shards_spread_evenly_over_the_primaries(cluster_url, prefix):
    with cutline.connect(cluster_url, prefix=prefix) as db, redis.RedisCluster.from_url(cluster_url) as raw:
        board = db.create_board("arena")
        ports = [raw.get_node_from_key(key).port for key in raw.scan_iter(f"{prefix}:*:revision", 10_000)]
    assert board.options.shards == 16
    assert sorted(map(ports.count, set(ports))) == [5, 5, 6]


def test_calls_to_different_nodes_overlap(cluster, prefix, connect):
    board = connect(cluster.url, prefix=prefix, timeout=300).create_board("arena", shards=6)
    board.standing_of(1)
    busy = {cluster.get_slot_owner(slot) for slot in get_slots(board)}
    assert len(busy) >= 3
    with ThreadPoolExecutor(1) as thread:
        # Whichever node is asked first, the others get their calls while it has yet to answer.
        for stalled in busy:
            before = {node: node.count_calls("evalsha") for node in busy - {stalled}}
            with stalled.suspend():
                reading = thread.submit(board.standing_of, 1)
                wait_until(
                    lambda before=before: all(n.count_calls("evalsha") > calls for n, calls in before.items())
                )
                assert not reading.done()
            assert reading.result().total == 0
