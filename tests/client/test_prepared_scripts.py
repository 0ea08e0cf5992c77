"""The prepared scripts must give exactly what the general ones give, with fewer commands."""

import random
from datetime import UTC, datetime, timedelta

import pytest
import redis

import cutline
from cutline.client.backend import get_backend
from cutline.storage.codec.values import hash_ids

PLAYER_COUNT = 1500
SCORE_STEPS = (1, 1, 7, 40_000, 0.5, 0.1234567)


def count_commands(client, call):
    """Return how often Redis ran each command during `call`, inside scripts too."""
    client.config_resetstat()
    call()
    counts = {name.removeprefix("cmdstat_"): x["calls"] for name, x in client.info("commandstats").items()}
    del counts["config|resetstat"]
    return counts


def find_unsampled_player(players):
    """The neighbour sample has only players with even hashes, once it has been thinned."""
    return next(player for player in players if hash_ids([player.encode()])[0] % 2)


@pytest.fixture
def loaded(server):
    with cutline.connect(server.url) as db, redis.Redis.from_url(server.url) as client:
        board = db.create_board("arena", exact=500)
        board.submit_many((f"player_{n}", n) for n in range(10_000, 15_000))
        db.promote()
        yield db, board, client


def test_a_write_outside_the_tier_runs_six_commands_or_three_without_a_change(loaded):
    _, board, client = loaded
    player = find_unsampled_player(f"player_{n}" for n in range(10_000, 10_100))
    board.submit(player, 11_000)

    changed = count_commands(client, lambda: board.submit(player, 11_001))
    assert changed == {"evalsha": 1, "hmget": 1, "mget": 1, "setrange": 2, "append": 1, "hset": 1}
    unchanged = count_commands(client, lambda: board.submit(player, 5))
    assert unchanged == {"evalsha": 1, "hmget": 1, "mget": 1, "hset": 1}


def test_a_standing_in_the_tier_is_one_script_of_at_most_four_commands(loaded):
    _, board, client = loaded
    board.submit("tied", 14_800)
    for _ in range(20):
        assert board.standing("tied").rank == 201
    assert count_commands(client, lambda: board.standing("tied")) == {
        "evalsha": 1,
        "mget": 1,
        "zcount": 2,
        "zrank": 1,
    }


def test_boards_of_one_shape_share_their_scripts(loaded):
    db, board, client = loaded
    board.submit("ada", 1)
    script_count = client.info("memory")["number_of_cached_scripts"]
    for number in range(5):
        db.create_board(f"level-{number}", exact=10 + number, max_score=1000 + number).submit("ada", 1)
    assert client.info("memory")["number_of_cached_scripts"] == script_count


def test_a_ban_stops_a_writer_that_had_seen_no_bans(loaded):
    _, board, _ = loaded
    player = find_unsampled_player(f"player_{n}" for n in range(10_000, 10_100))
    board.submit(player, 11_000)
    board.ban(player)
    with pytest.raises(cutline.PlayerBanned):
        board.submit(player, 11_001)
    board.unban(player)
    assert board.submit(player, 11_002).score == 11_002


@pytest.mark.parametrize(
    "options",
    [
        {"keep": "best"},
        {"keep": "sum", "periods": ["all", "yearly", "monthly"], "max_gain": 100_000},
        {"keep": "latest", "ties": "shared", "order": "low", "max_score": 500_000},
        {"keep": "best", "ties": "random", "exact": "all"},
        {"keep": "sum", "ties": "last", "shards": 3},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
@pytest.mark.slow
def test_prepared_and_general_scripts_give_the_same_results(plain_url, prefix, options):
    now, generator = datetime.now(UTC), random.Random(1)
    with cutline.connect(plain_url, prefix=prefix, clock=now.timestamp) as db:
        prepared, general = boards = [db.create_board(name, **{"exact": 400} | options) for name in "ab"]
        get_backend(general).handle.prepared_writes = None
        players = [f"player_{n}" for n in range(9_500, 9_500 + PLAYER_COUNT)]
        rows = [(player, generator.randrange(3000)) for player in players]
        # The extra players thin the neighbour sample, so that not every write has to update it.
        rows += [(f"extra_{n}", 1500) for n in range(4500)]
        for board in boards:
            board.submit_many(rows)

        for step in range(600):
            player = generator.choice([*players[::5], f"new_{step}"])
            score = generator.randrange(-200, 3000) * generator.choice(SCORE_STEPS)
            month_start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
            extra = generator.choice(
                [
                    {},
                    {},
                    {"idempotency_key": str(step % 40)},
                    {"at": month_start + timedelta(microseconds=step)},
                ]
            )
            action = generator.choice(["submit"] * 6 + ["set", "remove"])
            arguments = (player,) if action == "remove" else (player, score)
            outcomes = []
            for board in boards:
                try:
                    result = getattr(board, action)(*arguments, **extra if action == "submit" else {})
                    outcomes.append(result if action == "remove" else repr(result.to_dict()))
                except (cutline.InvalidInput, cutline.Conflict) as error:
                    outcomes.append(type(error))
            assert outcomes[0] == outcomes[1], (step, action, arguments, extra)
            if standing := prepared.standing(player):
                assert standing == general.standings([player, player])[0]

        assert get_backend(prepared).handle.prepared_writes
        assert sorted(row[:2] for row in prepared.entries()) == sorted(row[:2] for row in general.entries())
        assert prepared.audit().ok
