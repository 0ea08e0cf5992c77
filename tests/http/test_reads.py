import json
import random
from xml.etree import ElementTree

import msgspec
import pytest

from support.servers import wait_until
from support.servers.api import assert_problem


def to_builtins(value):
    return msgspec.to_builtins(list(value) if isinstance(value, list) else value)


@pytest.fixture
def board(api, name):
    """Create players 0 to 399, best first, most of them outside the exact tier."""
    board = api.db.create_board(name, exact=20)
    board.submit_many(random.Random(1).sample([(i, 4000 - 10 * i) for i in range(400)], 400))
    board.promote()
    return board


def test_listings_are_the_librarys(api, board, path):
    api.db.set_profile("3", {"name": "Ada"})
    friends = ["300", "nobody", "3"]
    for target, expected in (
        ("top", board.top()),
        ("top?n=5&offset=2&profiles=true", board.top(5, 2, profiles=True)),
        ("around?player=4&n=2&profiles=true", board.around("4", 2, profiles=True)),
        ("around?player=300", board.around("300")),
        ("among?player=300&player=nobody&player=3&profiles=true", board.among(friends, profiles=True)),
        ("standings?player=300&player=nobody&player=3", board.standings(friends)),
    ):
        assert api.http.get(f"{path}/{target}").json() == to_builtins(expected), target
    assert api.http.post(f"{path}/among", json={"players": friends}).json() == to_builtins(
        board.among(friends)
    )
    assert api.http.post(f"{path}/standings", json={"players": friends}).json() == to_builtins(
        board.standings(friends)
    )


def test_pages_follow_a_cursor_to_the_end_of_the_tier(api, board, path):
    first = api.http.get(f"{path}/page?n=12").json()
    board.submit("new", 9999)
    second = api.http.get(f"{path}/page", params={"n": 12, "cursor": first["cursor"]}).json()
    assert [row["player"] for row in first["rows"] + second["rows"]] == list(map(str, range(19)))
    assert_problem(
        api.http.get(f"{path}/page", params={"cursor": second["cursor"]}), 422, "past_exact_tier", "n"
    )
    assert_problem(api.http.get(f"{path}/top?n=21"), 422, "past_exact_tier", "n")


def test_a_percentile_has_bounds_that_hold(api, board, path):
    for score, not_worse_count in ((4000, 1), (2005.5, 200), (-3, 400)):
        standing = api.http.get(f"{path}/percentile", params={"score": score}).json()
        assert (standing["player"], standing["score"]) == (None, score)
        assert standing["top_percent_low"] <= not_worse_count / 4 <= standing["top_percent_high"]
        assert standing.get("age", 0) < 1


def test_a_distribution_counts_everyone_within_its_bounds(api, board, path):
    found = api.http.get(f"{path}/distribution?bins=8&scale=linear").json()
    assert (found["total"], found["scale"], found["cut_score"]) == (400, "linear", board.info().cut_score)
    assert sum(histogram_bin["count"] for histogram_bin in found["bins"]) == pytest.approx(400)
    for histogram_bin in found["bins"]:
        truth = sum(histogram_bin["low"] <= score < histogram_bin["high"] for score in range(10, 4001, 10))
        assert histogram_bin["count_low"] <= truth <= histogram_bin["count_high"]
    assert {
        threshold["badge"]: threshold["score"] for threshold in found["badges"]
    } == board.snapshot().badge_scores()


def test_an_empty_board_has_empty_answers(api, name, path):
    api.db.create_board(name)
    assert api.http.get(f"{path}/top").json() == []
    assert api.http.get(f"{path}/page").json() == {"rows": [], "cursor": None}
    assert api.http.get(f"{path}/distribution").json()["bins"] == []
    assert api.http.get(f"{path}/percentile?score=1").json()["total"] == 0
    assert_problem(api.http.get(f"{path}/around?player=a"), 404, "player_not_found", "player")


@pytest.mark.parametrize("target", ["top", "percentile?score=5", "distribution", "badge.svg?player=a"])
def test_an_etag_is_valid_until_another_client_changes_the_answer(api, name, path, target):
    board = api.db.create_board(name)
    board.submit("a", 1)
    first = api.http.get(f"{path}/{target}")
    assert first.headers["cache-control"] == "no-cache"
    conditional_headers = {"if-none-match": first.headers["etag"]}
    again = api.http.get(f"{path}/{target}", headers=conditional_headers)
    assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", first.headers["etag"])
    board.submit("b", 9)
    wait_until(
        lambda: api.http.get(f"{path}/{target}", headers=conditional_headers).status_code == 200,
        "the change",
        10,
    )


def test_the_top_shows_a_write_through_the_same_worker_at_once(api, name, path):
    api.db.create_board(name)
    for score in range(5):
        api.http.post(f"{path}/scores", json={"player": f"p{score}", "score": score})
        assert api.http.get(f"{path}/top?n=1").json()[0]["score"] == score
    api.http.delete(f"{path}/players/p4")
    assert api.http.get(f"{path}/top?n=1").json()[0]["player"] == "p3"


@pytest.mark.parametrize(
    "player", ['<b a="1">&amp;</b>', "]]>{label}", "é😀", "👨‍👩‍👧 fam", "山田\u3000太郎", "a  b"]
)
def test_an_id_stays_text_in_a_badge(single_api, name, path, player):
    single_api.db.create_board(name).submit_many([(player, 2), ("other", 1)])
    reply = single_api.http.get(f"{path}/badge.svg", params={"player": player})
    image = ElementTree.fromstring(reply.content)
    assert [element.text for element in image.iterfind(".//{*}text")] == [player, "Top 50%"]
    assert image.get("aria-label") == f"{player}: Top 50%"
    assert reply.headers["content-security-policy"] == "default-src 'none'"


def test_a_badge_is_drawn_for_an_absent_player_with_an_id_that_xml_cannot_represent(single_api, name, path):
    single_api.db.create_board(name)
    reply = single_api.http.get(f"{path}/badge.svg", params={"player": "a\0\uffff"})
    assert [element.text for element in ElementTree.fromstring(reply.content).iterfind(".//{*}text")] == [
        "a\ufffd\ufffd",
        "unranked",
    ]


def iter_events(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            kind = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield kind, json.loads(line.removeprefix("data: "))


def test_events_follow_the_top_until_the_board_is_dropped(api, name, path):
    board = api.db.create_board(name)
    board.submit("a", 1)
    with (
        api.http.stream("GET", f"{path}/events?n=2") as one,
        api.http.stream("GET", f"{path}/events?n=2") as two,
    ):
        streams = iter_events(one), iter_events(two)
        assert [next(stream) for stream in streams] == [("top", to_builtins(board.top(2)))] * 2
        board.submit("b\n\nevent: x", 2)
        assert [next(stream) for stream in streams] == [("top", to_builtins(board.top(2)))] * 2
        api.db.drop_board(name)
        assert [(kind, data["code"]) for kind, data in streams[0]] == [("problem", "board_not_found")]


def test_a_player_without_a_badge_is_not_given_one_by_the_image(single_api, name, path):
    single_api.db.create_board(name, exact=5).submit_many((f"p{n} ", n) for n in range(50))
    image = ElementTree.fromstring(single_api.http.get(f"{path}/badge.svg", params={"player": "p0 "}).content)
    assert [element.text for element in image.iterfind(".//{*}text")] == ["p0␣", "no badge yet"]
