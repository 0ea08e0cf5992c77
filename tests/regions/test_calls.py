"""What a caller in one region sees of the others."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
import redis

import cutline
from cutline import Conflict, InvalidInput
from cutline.archive import archive, restore
from cutline.files import import_file
from cutline.journal import Journal
from cutline.regions import Relay
from support.servers import wait_until

DAY = datetime(2025, 3, 1, tzinfo=UTC)


def test_a_standing_has_the_callers_write_at_once_and_info_says_what_the_other_lacks(create_regions):
    region_group = create_regions(keep="sum")
    assert (
        region_group["east"].submit("ada", 5).rank == 1 and region_group["west"].submit("ada", 2).score == 2
    )
    info = region_group["east"].info()
    ((name, backlog, lag_s, broken),) = (status.to_dict().values() for status in info.regions)
    assert (info.region, name, backlog, broken) == ("east", "west", 1, False) and lag_s >= 0
    assert region_group.assert_converged() == {"all": {"ada": 7}}
    assert region_group["east"].info().regions == [cutline.RegionInfo("west", 0, 0, False)]


def test_a_retry_counts_once_before_and_after_the_first_try_has_arrived(create_regions):
    region_group = create_regions(keep="sum", periods=["all", "daily"])
    for region in region_group.regions:
        assert not region_group[region].submit("ada", 5, at=DAY, idempotency_key="raced").replayed
    region_group["east"].submit("ada", 1, at=DAY, idempotency_key="late")
    region_group.relay.catch_up()
    assert region_group["west"].submit("ada", 1, at=DAY, idempotency_key="late").replayed
    assert region_group.assert_converged() == {"all": {"ada": 6}, "2025-03-01": {"ada": 6}}


def test_a_write_comes_after_the_score_that_it_meets_despite_clock_skew(create_regions):
    region_group = create_regions(keep="latest")
    region_group["east"].submit("ada", 1, at=datetime.now(UTC) + timedelta(minutes=50))
    region_group.relay.catch_up()
    assert region_group["west"].submit("ada", 2).score == 2
    assert region_group.assert_converged() == {"all": {"ada": 2}}


def test_closing_names_the_region_that_has_not_answered_and_is_final_once_it_returns(create_regions):
    region_group = create_regions(["east", "west", "south"], periods=["daily"])
    region_group["south"].submit("late", 9, at=DAY)
    stop = threading.Event()
    relay = threading.Thread(
        target=Relay({x: region_group.dbs[x] for x in ("east", "west")}).run, args=(stop,)
    )
    relay.start()
    try:
        with cutline.connect(
            region_group.urls["east"], prefix=region_group.prefix, timeout=1.5
        ) as short_timeout_db:

            def get_late_regions():
                with pytest.raises(cutline.NotFinal, match="'south'") as caught:
                    short_timeout_db.board("arena").period("2025-03-01").close()
                return caught.value.regions

            wait_until(lambda: get_late_regions() == ("south",))
        relay_thread = threading.Thread(target=region_group.relay.run, args=(stop,))
        relay_thread.start()
        region_group["east"].period("2025-03-01").close()
        assert [row.player for row in region_group["east"].period("2025-03-01").export()] == ["late"]
    finally:
        stop.set()
        relay.join()
    relay_thread.join()
    with pytest.raises(cutline.PeriodClosed):
        region_group["south"].submit("later", 1, at=DAY)


def test_an_erasure_wins_takes_the_profile_and_leaves_no_override_behind(create_regions):
    region_group = create_regions(segments=["country"], periods=["all", "daily"])
    region_group.dbs["west"].set_profile("ada", {"name": "Ada"})
    region_group["west"].submit("ada", 1, segments={"country": "DE"})
    region_group.dbs["east"].erase("ada")
    region_group["west"].set("ada", 7)
    assert region_group.assert_converged() == {} and not region_group.dbs["west"].profile("ada")
    region_group["west"].submit("ada", 3)
    assert (
        region_group.assert_converged()["all"] == {"ada": 3}
        and not next(region_group["east"].export()).segment_values
    )
    for url in map(region_group.urls.get, region_group.regions):
        assert not redis.Redis.from_url(url).keys(f"{region_group.prefix}:*unsettled")


def test_an_import_and_a_journal_see_the_other_regions_writes(create_regions, save_file, tmp_path):
    region_group = create_regions(keep="sum", journal=True, exact=5)
    file = save_file("player,score\n" + "".join(f"p{n % 900},{n}\n" for n in range(2700)), "a.csv")
    import_file(region_group.dbs["east"], "arena", file)
    region_group["west"].submit("p1", 10_000)
    assert region_group.assert_converged()["all"]["p1"] == 10_000 + 1 + 901 + 1801
    with Journal(region_group.dbs["west"], tmp_path / "journal.sqlite") as journal:
        journal.drain()
        rebuilt = journal.rebuild("arena", into="rebuilt")
    assert list(rebuilt.export()) == list(region_group["east"].export()) and rebuilt.options.regions == ()


def test_a_closing_is_final_once_a_relay_has_run_between_two_calls(create_regions):
    region_group = create_regions()
    with (
        cutline.connect(region_group.urls["east"], prefix=region_group.prefix, timeout=1) as short_timeout_db,
        pytest.raises(cutline.NotFinal),
    ):
        short_timeout_db.board("arena").period("all").close()
    region_group.relay.catch_up()
    for region in region_group.regions:
        region_group[region].period("all").close()
    assert region_group.relay.catch_up() == 0


def test_a_ban_from_every_board_stands_until_its_own_region_lifts_it(create_regions):
    region_group = create_regions([])
    region_group.regions = ["east", "west"]
    region_group.dbs["east"].ban("cheat")
    for region in region_group.regions:
        region_group.dbs[region].create_board("arena", regions=region_group.regions)
    region_group.relay.catch_up()
    assert region_group["west"].unban("cheat")
    region_group.dbs["east"].ban("twice")
    region_group["west"].ban("twice")
    region_group.assert_converged()
    region_group.relay.seed("arena", "east", "west")
    assert region_group["west"].bans() == ["cheat", "twice"]
    for player in ("cheat", "twice"):
        region_group.dbs["east"].unban(player)
    region_group.assert_converged()
    assert region_group["west"].bans() == ["twice"]


def test_large_totals_with_fractions_are_exact_in_any_order(create_regions):
    region_group = create_regions(keep="sum")
    region_group["east"].submit_many([("ada", 123_456_789.1), ("ada", 0.2)])
    region_group["west"].submit_many([("ada", 0.07), ("ada", -123_456_789)])
    assert region_group.assert_converged() == {"all": {"ada": 0.37}}


def test_regions_may_add_their_dimensions_in_any_order(create_regions):
    region_group = create_regions()
    for region, first in zip(region_group.regions, ("age", "country"), strict=True):
        region_group[region].configure(segments=[first])
        region_group[region].configure(segments=["age", "country"])
    region_group["east"].submit("ada", 1, segments={"age": 1, "country": "FR"})
    region_group["west"].submit("ada", 1, segments={"age": 2, "country": "DE"})
    region_group.assert_converged()
    assert region_group["east"].segment_counts("country") == {"DE": 1}


def test_a_period_that_retain_has_dropped_in_one_region_is_dropped_in_all(create_regions):
    region_group = create_regions(periods=["daily"], retain=1)
    region_group["west"].submit("ada", 1, at=DAY)
    region_group.relay.catch_up()
    region_group["east"].ban("cheat")
    region_group["west"].submit("cheat", 1, at=DAY + timedelta(days=1))
    assert region_group.assert_converged() == {}


def test_regions_keep_the_same_periods_under_retain(create_regions):
    region_group = create_regions(periods=["daily"], retain=2)
    for day, region in enumerate(["west", "east", "east", "west"]):
        region_group[region].submit("ada", day, at=DAY + timedelta(days=day))
    assert region_group.assert_converged() == {"2025-03-03": {"ada": 2}, "2025-03-04": {"ada": 3}}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"track": False}, "track=False"),
        ({"keep": "sum", "max_score": 9}, "limit on totals"),
        ({"keep": "sum", "tiebreak": "low", "ties": "shared"}, "second metric"),
        ({"regions": ["east"]}, "2 to 8"),
        ({"regions": ["west", "south"]}, "'east' is not one of"),
        ({"regions": ["east", "we st"]}, "letters"),
    ],
)
def test_a_board_that_could_not_converge_is_refused(urls, prefix, options, cause):
    with (
        cutline.connect(urls["east"], prefix=prefix, region="east") as db,
        pytest.raises(InvalidInput, match=cause),
    ):
        db.create_board("arena", **{"regions": ["east", "west"], **options})


def test_calls_that_would_make_the_regions_diverge_are_refused(create_regions, tmp_path):
    region_group = create_regions(keep="sum", periods=["all", "daily"])
    board, day = region_group["east"], region_group["east"].period("2025-03-01")
    board.submit("ada", 2e6, at=DAY)
    location = archive(day, tmp_path).location
    for call in (
        day.drop,
        lambda: archive(day, tmp_path, delete=True),
        lambda: restore(region_group.dbs["west"], location),
    ):
        with pytest.raises(Conflict, match="has regions"):
            call()
    with pytest.raises(InvalidInput, match="retired"):
        board.configure(regions=[])
    assert board.copy_to("copy").options.regions == ()
    with (
        cutline.connect(region_group.urls["east"], prefix=region_group.prefix, region="west") as lost,
        pytest.raises(Conflict, match="'east'"),
    ):
        lost.board("arena")
    assert region_group.assert_converged() == {"all": {"ada": 2e6}, "2025-03-01": {"ada": 2e6}}


def test_the_relay_waits_for_equal_options_and_refuses_swapped_servers(create_regions):
    region_group = create_regions()
    region_group["east"].configure(exact=7)
    region_group["east"].submit("ada", 1)
    with pytest.raises(Conflict, match="exact is 7 in east and 10000 in west"):
        region_group.relay.catch_up()
    with pytest.raises(Conflict, match="is that of"):
        Relay({"east": region_group.dbs["west"], "west": region_group.dbs["east"]}).catch_up()
    region_group["west"].configure(exact=7)
    assert region_group.assert_converged() == {"all": {"ada": 1}}


def test_the_advice_for_removing_a_future_season_works(create_regions):
    start = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30)
    region_group = create_regions(
        periods=["all", cutline.Season("spring", start, start + timedelta(days=30))]
    )
    region_group["west"].period("spring").submit_many({"ada": 1, "bo": 2})
    region_group.relay.catch_up()
    with pytest.raises(
        Conflict, match=r"board.period\('spring'\).remove\(player\), and let the relay catch up"
    ):
        region_group["east"].configure(periods=["all"])
    for row in list(region_group["east"].period("spring").export()):
        region_group["east"].period("spring").remove(row.player)
    region_group.relay.catch_up()
    for region in region_group.regions:
        assert region_group[region].configure(periods=["all"]).periods == ("all",)
    region_group["west"].submit("ada", 3)
    assert region_group.assert_converged() == {"all": {"ada": 3}}


@pytest.mark.slow
def test_a_dimension_that_is_full_in_one_region_takes_the_values_of_the_other(create_regions):
    region_group = create_regions(segments=["guild"], segment_exact=1)
    region_group["east"].submit_many(cutline.Entry(n, 1, segments={"guild": n}) for n in range(10_000))
    region_group["west"].submit("ada", 2, segments={"guild": "west"})
    region_group.relay.catch_up()
    for region in region_group.regions:
        assert region_group[region].segment("guild", "west").count() == 1
        assert len(region_group[region].segment_counts("guild")) == 10_001
        with pytest.raises(InvalidInput, match="10,000"):
            region_group[region].submit("bo", 1, segments={"guild": "new"})
