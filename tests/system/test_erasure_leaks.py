"""After an erasure no raw key contains the player's id, and ranks stay correct."""

import random
import uuid

import msgpack
import pytest

import cutline
from cutline import Entry
from cutline.client.backend import get_backend
from cutline.ops.period_tasks import promoter
from cutline.storage.codec.values import decode_id, encode_id
from cutline.storage.period_state import STATE_HEADER
from support.fault_injection import FaultInjector, SimulatedKill
from support.leaks import connect_raw, find_keys_containing

TIE_RULES = ["first", "last", "random", "shared"]


def generate_ids(count, seed=0):
    generator = random.Random(seed)
    ids = [str(uuid.UUID(int=generator.getrandbits(128) | 1)) for _ in range(count)]
    return [player if index % 2 else f"user-{player[:13]}" for index, player in enumerate(ids)]


def read_cutoff_players(url, board):
    """Return the players whose ids are in the cutoffs of the all-time period."""
    handle, players = get_backend(board).handle, set()
    with connect_raw(url) as raw:
        for shard in handle.shards:
            state = msgpack.unpackb(
                raw.get(shard.get_period_shard("all").state_key)[STATE_HEADER.size :], raw=True
            )
            for name in (b"admission_member", b"exact_member"):
                encoded_id = state[name][handle.prefix_bytes :]
                # A scrubbed cutoff appends a zero byte, and no id in these tests ends in one.
                encoded_id = encoded_id.removesuffix(b"\0")
                players.update([decode_id(encoded_id)] if encoded_id else [])
    return players


def assert_id_is_absent(url, prefix, player):
    assert find_keys_containing(url, prefix, player.encode(), encode_id(player)) == []


def assert_ranks_match_export(board):
    rows = list(board.export())
    for row, standing in zip(rows, board.standings([row.player for row in rows]), strict=True):
        assert standing.rank_low <= row.rank <= standing.rank_high
        assert standing.rank == row.rank or not standing.exact
        assert standing.exact or row.rank > board.options.exact
    top = [(row.player, row.rank) for row in board.top(board.options.exact)]
    assert top == [(row.player, row.rank) for row in rows[: board.options.exact]]
    assert board.audit().problems == []


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("ties", TIE_RULES)
@pytest.mark.parametrize("tiebreak", [None, "high"])
def test_erasing_the_players_at_the_cutoffs_leaves_no_id(db, default_url, prefix, ties, shards, tiebreak):
    options = {"tiebreak": tiebreak} if tiebreak else {"segments": "country", "segment_exact": 1}
    board = db.create_board("arena", ties=ties, shards=shards, exact=10, periods=["all", "daily"], **options)
    players, generator = generate_ids(330), random.Random(1)

    def submit_players(batch):
        details = {"tiebreak": 1} if tiebreak else {"segments": {"country": "DE"}}
        board.submit_many(Entry(player, generator.randrange(3), **details) for player in batch)

    submit_players(players[:300])
    board.promote()
    for start in range(300, 330, 15):
        # The second erasure meets the cutoffs that the first has replaced.
        for attempt in range(2):
            cutoff_players = read_cutoff_players(default_url, board)
            assert cutoff_players or attempt or start > 300
            for player in cutoff_players:
                board.submit(player, 0, tiebreak=tiebreak and 1)
                board.standing(player, max_age=60)
                db.erase(player)
                assert_id_is_absent(default_url, prefix, player)
        submit_players(players[start : start + 15])
        board.promote()
        assert_ranks_match_export(board)


@pytest.mark.parametrize("ties", TIE_RULES)
def test_erasing_the_players_at_a_segments_cutoff_leaves_no_id(db, default_url, prefix, ties):
    board = db.create_board("arena", ties=ties, exact=1, segments="country", segment_exact=1)
    board.submit_many(Entry(player, 1, segments={"country": "DE"}) for player in generate_ids(600))
    board.promote()
    _, capacity = get_backend(board).handle.definition.get_segment_tier_limits()
    for row in list(board.export())[: capacity + 2][::-1]:
        db.erase(row.player)
        assert_id_is_absent(default_url, prefix, row.player)
    assert board.audit().problems == []


@pytest.mark.parametrize("options", [{"track": False}, {}], ids=["untracked", "removed earlier"])
def test_a_cutoff_is_scrubbed_if_the_player_has_no_record(db, default_url, prefix, options):
    board = db.create_board("arena", exact=3, **options)
    board.submit_many((player, score) for score, player in enumerate(generate_ids(50)))
    (player,) = read_cutoff_players(default_url, board)
    board.remove(player)
    board.period("all").close()
    db.erase(player)
    assert_id_is_absent(default_url, prefix, player)
    assert [row.score for row in board.top(3)] == [49, 48, 47]


@pytest.mark.parametrize("ties", TIE_RULES)
@pytest.mark.slow
def test_cutoffs_are_scrubbed_during_a_refill(db, default_url, prefix, ties):
    board = db.create_board("arena", ties=ties, exact=5)
    board.submit_many((player, 1) for player in generate_ids(6000))
    driver, _, handle = get_backend(board)
    period_shard = handle.shards[0].get_period_shard("all")
    driver.run(promoter.run_promoter_step(handle, [period_shard], min_tier_size=20))
    cutoff_players = read_cutoff_players(default_url, board)
    assert period_shard.due_task == b"refill" and len(cutoff_players) == 2
    for player in cutoff_players:
        db.erase(player)
        assert_id_is_absent(default_url, prefix, player)
    board.promote()
    assert_ranks_match_export(board)


@pytest.mark.parametrize("target", ["period", "board"])
def test_an_erasure_finishes_an_interrupted_drop(db, default_url, prefix, target):
    db.create_board("arena").submit("secret-id", 1)
    killed_db = cutline.connect(default_url, prefix=prefix)
    period = killed_db.board("arena").period("all")
    FaultInjector(killed_db).kill(b"delete_records")
    with pytest.raises(SimulatedKill):
        period.drop() if target == "period" else killed_db.drop_board("arena")
    assert find_keys_containing(default_url, prefix, b"secret-id")
    db.erase("secret-id")
    assert_id_is_absent(default_url, prefix, "secret-id")
