"""A board's memory, keys and round trips, and the width of its bounds at scale."""

import io
import uuid
from datetime import UTC, datetime

import numpy as np
import pytest
import redis

import cutline
from cutline.client.backend import get_backend
from cutline.files import import_file
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.write import batches
from cutline.server import find_module
from cutline.storage.codec.pages import get_padded_size
from cutline.storage.scripts import LuaScript, WriteMode
from support.pages import PAGE_PATTERN, list_page_keys
from support.servers import FaultProxy, RedisServer, get_redis_binary
from support.servers.programs import is_redis_8_12_or_later


@pytest.fixture
def raw(default_url):
    with redis.Redis.from_url(default_url) as client:
        yield client


def get_memory_bytes(raw, pattern):
    return sum(raw.memory_usage(key, samples=0) for key in raw.scan_iter(pattern, count=10_000))


def test_fifty_players_take_under_16_kb(db, raw, prefix):
    board = db.create_board("arena")
    for i in range(50):
        board.submit(f"p{i}", i * 1000.5)
    assert get_memory_bytes(raw, f"{prefix}*") < 16_000


@pytest.mark.parametrize(
    "format_id",
    [str, "player_{}".format, lambda i: str(uuid.UUID(int=i * 2**100 + i))],
    ids=["n", "player_n", "uuid"],
)
def test_each_further_player_costs_less_than_a_sorted_set_entry(db, raw, prefix, format_id):
    scores = {format_id(10**6 + i): i * 7919 % 10**6 for i in range(20_000)}
    db.create_board("arena", exact=10).submit_many(scores)
    raw.zadd(f"{prefix}plain", scores)
    record_bytes = get_memory_bytes(raw, f"{prefix}:*:all:{PAGE_PATTERN}")
    assert (
        0
        < record_bytes
        <= (0.95 if is_redis_8_12_or_later(get_redis_binary()) else 0.4)
        * get_memory_bytes(raw, f"{prefix}plain")
    )


@pytest.mark.parametrize(("exact", "players"), [(10_000, 40_000), (100, 10_000)])
@pytest.mark.parametrize("decimals", [0, 2, 17])
@pytest.mark.slow
def test_a_small_board_is_within_the_published_ratio_to_a_sorted_set(
    db, raw, prefix, exact, players, decimals
):
    values = np.random.default_rng(0).normal(50_000, 9000, players).round(decimals)
    scores = {f"player_{n}": score for n, score in enumerate(values.tolist())}
    db.create_board("arena", exact=exact).submit_many(scores)
    raw.zadd(f"{prefix}plain", scores)
    max_ratio = 1.8 if is_redis_8_12_or_later(get_redis_binary()) else 1
    assert get_memory_bytes(raw, f"{prefix}:*") < max_ratio * get_memory_bytes(raw, f"{prefix}plain")


def test_pages_stay_small_and_padded_through_growth_and_long_ids(db, raw, prefix):
    board = db.create_board("arena", tiebreak="low", exact=10)
    board.submit_many(
        cutline.Entry(f"{i:0200}" if i % 50 == 0 else i, i / 7, tiebreak=i) for i in range(6000)
    )
    page_sizes = [raw.strlen(key) for key in list_page_keys(raw, prefix)]
    assert len(page_sizes) > 50 and max(page_sizes) < 8192
    assert page_sizes == [get_padded_size(size) for size in page_sizes]


def test_a_server_without_the_modules_has_only_the_bands(plain_url, prefix):
    with cutline.connect(plain_url, prefix=prefix) as db:
        assert db.create_board("arena").info().sketches == ("bands",)


def create_boards_with_and_without(db, sketch, arrays):
    options = {"exact": 100, "track": False}
    boards = [db.create_board(x, sketches=sorted({"bands", x}), **options) for x in (sketch, "bands")]
    for board in boards:
        for scores in arrays:
            board.submit_array(scores)
    return boards


def test_the_t_digest_interpolates_the_lowest_scores_inside_their_band(stack_url, prefix):
    scores = 1e9 - np.exp(3 * np.random.default_rng(1).normal(0, 1, 400_000))
    lowest_scores = np.sort(scores)[:60].tolist()
    with cutline.connect(stack_url, prefix=prefix) as db:
        total_errors = [
            sum(
                abs(board.standing_of(x).rank - (len(scores) - index))
                for index, x in enumerate(lowest_scores)
            )
            for board in create_boards_with_and_without(db, "tdigest", np.split(scores, 40))
        ]
    assert total_errors[0] < 0.5 * total_errors[1]


@pytest.mark.slow
def test_the_count_min_finds_ties_that_build_up_slowly(stack_url, prefix):
    rng, ties = np.random.default_rng(1), np.linspace(-1.5, 1.5, 40)
    arrays = [rng.normal(0, 1, 1_000_000)]
    arrays += [np.append(rng.normal(0, 1, 2000), np.tile(ties, 5)) for _ in range(40)]
    with cutline.connect(stack_url, prefix=prefix) as db:
        total_errors = [
            sum(abs(board.count_between(tie, tie).value - 200) for tie in ties.tolist())
            for board in create_boards_with_and_without(db, "cms", arrays)
        ]
    assert total_errors[0] < 0.5 * total_errors[1]


@pytest.mark.slow
def test_one_fraction_does_not_widen_the_bounds_of_integer_scores(db):
    board = db.create_board("dice", order="low", exact=100)
    board.submit_many([(i, i % 6 + 1) for i in range(200_000)])
    board.submit("odd", 3.5)
    four = board.standing_of(4)
    assert four.top_percent_low == four.top_percent_high == 100 * 133_335 / 200_001


@pytest.mark.slow
def test_bounds_stay_tight_and_the_promoter_tightens_a_board_that_shrank(db):
    scores = 1e9 + np.random.default_rng(5).normal(0, 20_000, 130_000)
    board = db.create_board("narrow", exact=100, track=True, ties="shared")
    board.submit_many(list(enumerate(scores.tolist())))
    for row in board.standings(range(0, len(scores), 500)):
        expected_percent = 100 * (scores >= row.score).sum() / len(scores)
        assert row.top_percent_low <= expected_percent <= row.top_percent_high <= row.top_percent_low + 0.1
        assert abs(row.top_percent - expected_percent) <= 0.02
    remove_many(board, range(40_000, len(scores)))
    assert board.info().shards[0].bounds_width <= 130
    board.promote()
    assert board.info().shards[0].bounds_width <= 64 and board.audit().ok
    assert all(row.rank_high - row.rank_low <= 64 for row in board.standings(range(0, 40_000, 500)))


def remove_many(board, players):
    view = get_backend(board).view
    rows = rows_from_ids(view.handle, [str(player).encode() for player in players])
    get_backend(board).driver.run(
        batches.load_rows(view, (rows[i : i + 1000] for i in range(0, len(rows), 1000)), WriteMode("remove"))
    )


@pytest.mark.slow
def test_a_drifting_board_compacts_its_old_bands_with_no_daemon(db):
    board = db.create_board("drift", keep="latest", exact=10)
    rng = np.random.default_rng(6)
    band_counts = []
    for step in range(24):
        board.submit_many(enumerate((rng.random(2500) * 2.0**step + 2.0**step).tolist()))
        band_counts.append(board.info().shards[0].band_nodes)
    assert max(band_counts) < band_counts[0] * 3 + 800 < 24 * band_counts[0] + 800
    assert board.audit().ok


@pytest.mark.slow
def test_a_large_drop_deletes_keys_in_bounded_batches():
    with RedisServer(settings={"slowlog-log-slower-than": 0, "slowlog-max-len": 1000}) as server:
        db = cutline.connect(server.url)
        board = db.create_board("big", exact=10)
        board.submit_many([(i, i) for i in range(60_000)])
        keys = server.client.dbsize()
        server.client.config_resetstat()
        db.drop_board("big")
        calls = server.client.info("commandstats")
        db.close()
        assert keys > 550 and server.client.dbsize() == 0
        assert calls["cmdstat_evalsha"]["calls"] >= keys / 400 and "cmdstat_keys" not in calls


@pytest.mark.parametrize(("shards", "round_trip_count"), [(1, 1), (4, 2)])
def test_calls_take_the_round_trips_they_promise(default_url, prefix, shards, round_trip_count):
    with FaultProxy(default_url) as proxy, cutline.connect(proxy.url, prefix=prefix) as db:
        db.create_board("arena", shards=shards, exact=200).submit_many((i, i) for i in range(3000))
        board = db.board("arena")

        def count_round_trips(call):
            call()
            before = proxy.round_trips
            call()
            return proxy.round_trips - before

        assert count_round_trips(lambda: board.submit(5, 6)) == round_trip_count
        assert count_round_trips(lambda: board.standing(5)) == 1
        assert count_round_trips(lambda: board.among(range(5))) == round_trip_count
        assert (
            count_round_trips(lambda: board.submit(5, 6, standing=False))
            == count_round_trips(lambda: board.top(100))
            == 1
        )
        assert count_round_trips(lambda: board.standing(5, max_age=60)) == 1
        assert count_round_trips(lambda: board.top(100, max_age=60)) == 0


def test_only_a_write_that_touches_the_top_is_published(db, raw, prefix):
    board = db.create_board("arena", exact=200)
    board.submit_many((i, i) for i in range(1000))
    with raw.pubsub() as listener:
        listener.psubscribe(f"{prefix}:*")
        assert listener.get_message(timeout=5)["type"] == "psubscribe"
        board.submit_many({5: 850, "new": 3})
        raw.publish(f"{prefix}:marker", "marker")
        board.submit(6, 950)
        assert [listener.get_message(timeout=5)["data"] for _ in range(2)] == [b"marker", b"all"]


KEY_CHECK_LUA = """
local declared, real = {}, redis
for _, key in ipairs(KEYS) do declared[key] = true end
local function guard(call)
  return function(name, ...)
    for _, word in ipairs({ ... }) do
      if type(word) == "string" and word:sub(1, 9) == "guarded:{" and not declared[word] then
        error("undeclared key " .. word)
      end
    end
    return call(name, ...)
  end
end
local redis = { call = guard(real.call), pcall = guard(real.pcall), sha1hex = real.sha1hex }
"""


@pytest.mark.slow
def test_scripts_touch_only_the_keys_they_declare(monkeypatch):
    get_source = LuaScript.source.func
    monkeypatch.setattr(
        LuaScript, "source", property(lambda s: get_source(s).replace(b"\n", KEY_CHECK_LUA.encode(), 1))
    )
    monkeypatch.setattr(LuaScript, "digest", property(LuaScript.digest.func))
    with (
        RedisServer(modules=bool(find_module())) as server,
        cutline.connect(server.url, prefix="guarded") as db,
    ):
        board = db.create_board("arena", exact=3, periods=["all", "daily"], retain=0, journal=True)
        other = db.board("arena")
        for writer, start in ((board, 0), (other, 1500), (board, 3000)):
            writer.submit_many((f"{i:099}" if i % 7 == 0 else i, i / 3) for i in range(start, start + 1500))
        other.submit("late", 1, at=datetime(2025, 1, 1, tzinfo=UTC), idempotency_key="k")
        for row in list(board.export())[:12]:
            other.ban(row.player)
        assert other.around(50) and other.among([1, 2]) and other.top(3) and other.audit(repair=True).ok
        other.period("daily").close(force=True)
        other.submit("later", 1, idempotency_key="k")
        other.period("daily").reopen()
        for _ in range(2):
            import_file(db, "arena", io.BytesIO(b"player,score\nfiled,1"))
            other.period("daily").drop()
        other.configure(exact=4)
        db.promote()
        assert db.erase(2).scores
        other.configure(segments=["country"], segment_exact=1)
        import_file(db, "plain", io.BytesIO(b"player,score,a\nfiled,1,x"), segments="a")
        board.submit_many(cutline.Entry(i, i, segments={"country": i % 2}) for i in range(14000, 15000))
        board.period("daily").submit_many((i, 9000) for i in range(14960, 15000))
        assert board.move(14001, {"country": 0}) and db.erase(14002).scores
        board.set_many((i, 0) for i in range(14900, 15000))
        assert other.segment("country", 0).top()[0].player == "14898" and other.audit(repair=True).ok
        untracked = db.create_board("scores", track=False, exact=3)
        untracked.submit_array(np.arange(500.0))
        untracked.submit("x" * 99, 1000)
        db.drop_board("arena", discard_journal=True)


@pytest.mark.parametrize("fraction_count", [0, 1, 3000])
def test_the_cached_shards_and_the_live_one_add_up_to_valid_bounds(db, fraction_count):
    random = np.random.default_rng(fraction_count)
    scores = np.floor(random.lognormal(6, 2, 3000) - 50)
    scores[:fraction_count] += random.random(fraction_count)
    board = db.create_board("sharded", exact=40, shards=5, ties="shared")
    board.submit_many(list(enumerate(scores.tolist())))
    for row in board.standings(range(len(scores)), max_age=60):
        assert row.total == len(scores)
        assert row.rank_low <= (scores > row.score).sum() + 1 <= row.rank_high <= row.rank_low + 5 * 16
        assert row.top_percent_low <= 100 * (scores >= row.score).sum() / len(scores) <= row.top_percent_high
