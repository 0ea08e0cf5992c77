"""A client that has been idle answers from the current definition, after another client's `configure`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline import Season
from cutline.ops.admin import configuration
from support.clock import SettableClock

DAY = timedelta(days=1)
START = datetime(2025, 3, 3, tzinfo=UTC)
EARLY_END = START + DAY
WINTER = Season("winter", START - 9 * DAY, START - DAY)
SPRING = Season("spring", WINTER.end, START + 9 * DAY)
ENDED_EARLY = [WINTER, Season("spring", SPRING.start, EARLY_END), Season("summer", EARLY_END, SPRING.end)]


@pytest.fixture
def clock():
    return SettableClock(START)


@pytest.fixture
def open_database(connect, default_url, prefix, clock):
    return lambda: connect(default_url, prefix=prefix, clock=clock)


@pytest.fixture
def no_expiry_wait(monkeypatch):
    """Skip the wait in `configure`, for tests whose clock advances far enough to expire every cache."""
    monkeypatch.setattr(configuration, "_CACHE_EXPIRY_WAIT_S", 0)


def create_league(database):
    board = database.create_board("league", periods=[WINTER, SPRING], segments="side")
    board.period("winter").submit("veteran", 1, segments={"side": "red"})
    board.submit("ada", 2, segments={"side": "red"})
    return board


def run_payout_recipe(board):
    season = board.period(board.period("season", ago=1).period_name)
    season.close()
    return [f"{season.period_name}/{winner.player}" for winner in season.export()]


@pytest.mark.parametrize("idle_time", [DAY, timedelta(0)], ids=["idle", "just-opened"])
def test_the_payout_recipe_pays_the_season_that_ended_early(open_database, clock, idle_time):
    admin = create_league(open_database())
    clock.now = EARLY_END - idle_time
    payer = open_database().board("league")
    clock.now = EARLY_END
    admin.configure(periods=ENDED_EARLY)
    assert run_payout_recipe(payer) == ["spring/ada"]
    assert {info.name: info.closed for info in admin.periods()} == {"winter": False, "spring": True}


def test_every_read_of_an_idle_client_follows_the_change(open_database, clock, no_expiry_wait):
    admin, database = create_league(open_database()), open_database()
    # Each read gets a board of its own, so that none refreshes the definition for another.
    boards = iter([database.board("league") for _ in range(12)])
    spring, previous = next(boards).period("spring"), next(boards).period("season", ago=1)
    export_board = next(boards)
    segment = export_board.segment("side", "red")
    clock.now = EARLY_END
    admin.configure(periods=ENDED_EARLY)
    assert (spring.period_ends, previous.period_name) == (EARLY_END, "spring")
    assert (next(boards).period_name, next(boards).period_starts) == ("summer", EARLY_END)
    assert list(next(boards).options.periods) == list(next(boards).refresh_options().periods) == ENDED_EARLY
    assert next(boards).period("summer").period_name == "summer"
    assert next(boards).period("summer", ago=1).period_name == "spring"
    assert [row.player for row in next(boards).period("season", ago=1).export()] == ["ada"]
    assert next(boards).periods()[1].ends == next(boards).period("spring").info().ends == EARLY_END
    assert (export_board.count(), segment.count()) == (0, 0)


def test_a_new_default_period_reaches_an_idle_client(open_database, clock, no_expiry_wait):
    database = open_database()
    admin = database.create_board("league", periods="weekly")
    reader, exporter = database.board("league"), database.board("league")
    admin.configure(periods=["all", "weekly"])
    admin.submit("ada", 1)
    clock.now += DAY
    assert [reader.period_name, *(row.period for row in exporter.export())] == ["all", "all"]


def test_properties_read_redis_only_if_the_answer_can_have_changed(connect, server, clock):
    board = connect(server.url, clock=clock).create_board("league", periods=["all", "weekly", SPRING])
    clock.now += DAY
    call_count = server.count_calls("hget")
    assert (board.period_name, board.period("weekly", ago=1).period_name) == ("all", "2025-W09")
    assert server.count_calls("hget") == call_count
    assert board.period("season").period_name == "spring" and server.count_calls("hget") == call_count + 1


def test_an_asyncio_property_refreshes_inside_a_running_loop(cluster_url, prefix, clock, no_expiry_wait):
    async def read_period_name():
        async with cutline.aio.connect(cluster_url, prefix=prefix, clock=clock) as database:
            admin = await database.create_board("league", periods=[WINTER, SPRING], shards=2)
            idle = await database.board("league")
            clock.now = EARLY_END
            await admin.configure(periods=ENDED_EARLY)
            return idle.period("season", ago=1).period_name, await idle.count()

    assert asyncio.run(read_period_name()) == ("spring", 0)
