"""The dashboard's top, its player card and its pickers."""

from datetime import UTC, datetime, timedelta

import pytest
from selenium.webdriver.common.keys import Keys

import cutline
from support.browser import OLD_DAY
from support.servers import wait_until

MARKUP = '<img src=x onerror="document.title=1">/é&#?'


def test_it_opens_on_the_first_board_with_its_top_and_its_size(page, service_url):
    page.open(service_url)
    page.wait_for_texts("#top bdi", "p4000", "p3999", "p3998")
    page.wait_for_texts("#top .number", "4,000")
    page.wait_for_texts("#players", "4,001")
    page.wait_for_texts("#status", "Live")
    loaded = page.driver.execute_script("return performance.getEntriesByType('resource').map((e) => e.name)")
    assert loaded and all(name.startswith(service_url) for name in loaded)


def test_the_top_follows_writes_and_removals(page, service_url, boards):
    board = boards.create_board("live")
    page.open(service_url, board="live")
    page.wait_for_texts("#no-top", "Nobody has a score in this period.")
    board.submit_many([("ada", 2), ("bo", 1.5)])
    page.wait_for_texts("#top bdi", "ada", "bo")
    board.submit("bo", 2**53)
    page.wait_for_texts("#top .number", "9,007,199,254,740,992", "2")
    board.remove("bo")
    wait_until(lambda: page.get_texts("#top bdi") == ["ada"])


@pytest.mark.slow
def test_a_lookup_shows_bounds_that_are_not_exact(page, service_url, boards):
    board = boards.create_board("wide", exact=20, shards=1)
    board.submit_many((f"p{n}", n * 7919 % 30_011) for n in range(30_000))
    standing = next(
        x for x in board.standings(f"p{n}" for n in range(99)) if x.top_percent_low < x.top_percent_high
    )
    page.open(service_url, board="wide")
    page.enter_text("#player", standing.player)
    page.wait_for_texts("#rank-bounds", f"{standing.rank_low:,} to {standing.rank_high:,}")
    low, high = (float(bound.rstrip("%")) for bound in page.get_texts("#percent-bounds")[0].split(" to "))
    assert 0 <= standing.top_percent_low - low < 0.01 and 0 <= high - standing.top_percent_high < 0.01
    boards.drop_board("wide")


def test_a_lookup_shows_the_badge_the_bounds_and_the_neighbours(page, service_url, boards):
    board = boards.board("arena")
    standing = board.standing("p3700")
    page.open(service_url, board="arena")
    page.wait_for_texts("#top bdi", "p4000")
    page.enter_text("#player", "p3700")
    page.wait_for_texts("#name", "p3700")
    page.wait_for_texts("#neighbours bdi", *[row.player for row in board.around("p3700", 3)])
    assert page.get_texts("#rank") == ["301"] and standing.rank_low == standing.rank_high
    assert page.get_texts("#rank-bounds") == [""]
    page.wait_for_texts(
        "#next-badge, #next-score", "Top 1%", f"at {board.next_badge('p3700').score:,} or more"
    )
    assert page.find("#badge").get_attribute("alt") == "Top 10%"
    wait_until(lambda: page.find("#badge").get_property("naturalWidth") > 0)

    page.find("#top button").click()
    page.wait_for_texts("#rank, #rank-bounds", "1", "exact")
    page.driver.back()
    page.wait_for_texts("#name", "p3700")
    page.enter_text("#player", "nobody")
    wait_until(lambda: "no player 'nobody'" in page.find("#no-player").text and not page.get_texts("#name"))


def test_picking_a_period_and_a_board_changes_the_whole_page(page, service_url, boards):
    boards.create_board("laps", order="low").submit_many([("slow", 61.5), ("fast", 59.25)])
    page.open(service_url, board="arena")
    page.wait_for_texts("#players", "4,001")
    page.select_option("#period", "2020-03-04")
    page.wait_for_texts("#top bdi", "veteran")
    page.wait_for_texts("#players", "1")
    page.select_option("#board", "laps")
    page.wait_for_texts("#top bdi", "fast", "slow")


def test_between_seasons_it_shows_the_last_one(page, service_url, boards):
    season = cutline.Season("spring", OLD_DAY, OLD_DAY.replace(month=6))
    boards.create_board("seasons", periods=[season]).submit("ada", 1, at=OLD_DAY)
    page.open(service_url, board="seasons")
    page.wait_for_texts("#top bdi", "ada")


def test_markup_in_names_stays_text_and_long_ones_fit_a_phone(page, service_url, boards):
    name = f"z{MARKUP}"
    boards.create_board(name).submit_many([(MARKUP, 2**53), ("W" * 256, 1)])
    for player in (MARKUP, "W" * 256):
        page.open(service_url, width=360, board=name, player=player)
        page.wait_for_texts("#name", player)
        page.wait_for_texts("#top bdi", MARKUP, "W" * 256)
        assert page.evaluate_all("img", "node.id") == ["", "badge"]
        assert page.evaluate_all("html", "node.scrollWidth <= node.clientWidth") == [True]


def test_an_unknown_board_is_named_and_the_others_are_offered(page, service_url):
    page.open(service_url, board="gone")
    page.wait_for_texts("#problem", "There is no board named gone.")
    page.select_option("#board", "arena")
    page.wait_for_texts("#top bdi", "p4000")
    assert not page.get_texts("#problem")


def test_exact_ranks_reach_the_last_exact_rank_and_not_the_end_of_the_reserve(page, service_url, boards):
    page.open(service_url, board="arena")
    page.wait_for_texts("#cutoff", "place 50, score 3,951")
    board = boards.create_board("reserve", exact=100, order="low", durations=True)
    board.submit_many((f"p{n}", 3410 + n) for n in range(1, 111))
    assert board.info().cut_score is None
    page.open(service_url, board="reserve", player="p105")
    page.wait_for_texts("#cutoff", "place 100, score 58:30")
    page.wait_for_texts("#order", "Low scores win")
    page.wait_for_texts("#top .number", "56:51")
    page.wait_for_texts("#score, #rank, #rank-bounds", "58:35", "105", "")
    assert all(":" in label for label in page.get_texts("#chart text.score"))


def test_a_failed_lookup_says_why(page, service_url, boards):
    boards.create_board("counted", track=False, exact=3).submit_many((f"p{n}", n) for n in range(3000))
    page.open(service_url, board="counted", player="p5")
    page.wait_for_texts("#top bdi", "p2999", "p2998", "p2997")
    wait_until(lambda: "untracked, and 'p5' is not in its exact tier" in page.find("#no-player").text)
    boards.board("counted").ban("cheat")
    page.enter_text("#player", "cheat")
    page.wait_for_texts("#no-player", "“cheat” is banned from this board.")
    page.wait_for_texts("#status", "Live")


def test_ids_that_differ_in_their_spaces_look_different(page, service_url, boards):
    ids = [
        "a b",
        "a  b",
        "a\N{NO-BREAK SPACE}b",
        "a b ",
        "a\N{ZERO WIDTH SPACE} b",
        "a\u200d b",
        "a\ufe0f b",
        "👨‍👩‍👧 fam",
    ]
    boards.create_board("spaces").submit_many((player, -index) for index, player in enumerate(ids))
    page.open(service_url, board="spaces")
    page.wait_for_texts("#top bdi", *ids)
    assert page.evaluate_all("#top bdi", "node.children.length") == [0, 1, 1, 1, 1, 1, 1, 0]
    assert min(box["width"] for box in page.get_bounding_boxes("#top mark")) > 3


def test_the_address_names_the_board_and_back_restores_it(page, service_url, boards):
    boards.create_board("..").submit("dot", 1)
    page.open(service_url)
    page.wait_for_texts("#top bdi", "dot")
    page.select_option("#board", "arena")
    page.wait_for_texts("#top bdi", "p4000")
    page.driver.back()
    page.wait_for_texts("#top bdi", "dot")
    assert page.driver.current_url.endswith("?board=..")
    boards.drop_board("..")


@pytest.mark.slow
def test_the_period_picker_has_kinds_and_periods_without_data(page, service_url, boards):
    start = datetime.now(UTC) + timedelta(days=3, hours=2, minutes=30)
    board = boards.create_board("unplayed", periods=["yearly"])
    page.open(service_url, board="unplayed")
    wait_until(
        lambda: page.get_option_texts("#period") == [f"yearly (now {board.period_name})", board.period_name]
    )
    assert page.find("#time-left").text.startswith("ends in ")
    boards.create_board("to come", periods=[cutline.Season("autumn", start, start + timedelta(days=9))])
    page.select_option("#board", "to come")
    page.wait_for_texts("#time-left", "starts in 3 days 2 hours")
    assert page.get_option_texts("#period") == ["autumn"]


@pytest.mark.slow
def test_a_segment_changes_the_whole_page(page, service_url, boards):
    board = boards.create_board("world", segments=["age", "country"], segment_exact=2)
    board.submit_many(
        cutline.Entry(f"p{n}", n, segments={"country": "a:b" if n % 3 else "constructor"}) for n in range(30)
    )
    page.open(service_url, board="world", player="p3")
    page.wait_for_texts("#in-segments", "country constructor: rank 9 of 10")
    page.select_option("#dimension", "age")
    page.wait_for_texts("#problem", "No player has a value for age in this period.")
    assert page.get_texts("#top bdi") == [] and page.find("#dimension").get_property("value") == "age"
    page.select_option("#dimension", "country")
    page.wait_for_texts("#players", "10")
    page.wait_for_texts("#rank", "9")
    page.select_option("#value", "country:a:b")
    page.wait_for_texts("#cutoff", "place 2, score 28")
    wait_until(lambda: page.get_texts("#top bdi") == ["p29", "p28"])
    assert page.get_option_texts("#value") == ["a:b (20)", "constructor (10)"]
    page.select_option("#dimension", "")
    page.wait_for_texts("#players", "30")
    page.select_option("#dimension", "country")
    page.wait_for_texts("#players", "10")
    boards.drop_board("world")
    boards.create_board("world")
    wait_until(lambda: page.get_texts("#problem") and page.get_texts("#top bdi") == [])


def test_focus_and_typed_text_survive_updates(page, service_url, boards):
    board = boards.create_board("focus")
    board.submit_many([("ada", 3), ("bo", 2), ("cy", 1)])
    page.open(service_url, board="focus")
    page.wait_for_texts("#top bdi", "ada", "bo", "cy")
    page.find("#player").send_keys("half a na")
    page.select_option("#scale", "log")
    assert page.find("#player").get_property("value") == "half a na"
    page.evaluate_all("#top tr:last-child button", "node.focus()")
    board.submit("cy", 9)
    page.wait_for_texts("#top bdi", "cy")
    assert page.driver.switch_to.active_element.text == "cy"
    board.remove("cy")
    page.wait_for_texts("#top bdi", "ada")
    assert page.driver.switch_to.active_element.text == "ada"


def test_on_a_phone_the_pickers_fit_and_a_tapped_player_comes_into_view(page, service_url):
    page.open(service_url, width=390, board="arena", period="daily")
    page.wait_for_texts("#top bdi", "p4000")
    assert min(box["width"] for box in page.get_bounding_boxes("#board, #period")) > 250
    assert min(box["height"] for box in page.get_bounding_boxes("#top button, #board, #player")) >= 44
    page.find("#top tr:last-child button").click()
    page.wait_for_texts("#name", "p3983")
    wait_until(
        lambda: (
            0
            <= page.get_bounding_boxes("#name")[0]["top"]
            < page.get_bounding_boxes("#standing")[0]["bottom"]
            < 800
        )
    )


def test_a_neighbour_picked_by_keyboard_keeps_the_focus_and_an_id_its_line_break(page, service_url, boards):
    boards.create_board("breaks").submit_many([("ada", 2), ("a\nda", 1)])
    page.open(service_url, board="breaks", player="ada")
    page.wait_for_texts("#neighbours bdi", "ada", "a\nda")
    page.find("#neighbours tr:last-child button").send_keys(Keys.ENTER)
    page.wait_for_texts("#score", "1")
    assert page.driver.switch_to.active_element.get_attribute("id") == "player-card"
    page.find("#player").send_keys(Keys.ENTER)
    assert page.driver.current_url.endswith("player=a%0Ada")
