"""The dashboard's chart: what is drawn must agree with its axes and with the scores."""

import random

import numpy as np
import pytest

from support.servers import wait_until


def test_the_chart_marks_the_cutoff_and_the_badges_where_their_scores_lie(page, service_url, boards):
    page.open(service_url, board="arena", player="p1000")
    page.wait_for_texts("#name", "p1000")
    wait_until(lambda: len(page.get_texts("#chart text.mark")) == 5)
    marks = dict(
        page.evaluate_all("text.mark", "[node.firstChild.data, node.previousSibling.x1.baseVal.value]")
    )
    board = boards.board("arena")
    expected = {"Player": 1000, "Cut": 3951, **board.snapshot().badge_scores()}
    pixels_a_point = (marks["Cut"] - marks["Player"]) / (expected["Cut"] - 1000)
    scores = {label: 1000 + (x - marks["Player"]) / pixels_a_point for label, x in marks.items()}
    assert pixels_a_point > 0.1 and scores == pytest.approx(expected, abs=2)
    assert len(page.evaluate_all("#chart .bar", "1")) > 20


@pytest.mark.parametrize("scores", [[5], [0] * 50 + [0.5], [-1e15, 1e-9, 3], [1e9 + n for n in range(40)]])
def test_odd_distributions_are_drawn_inside_the_chart(page, service_url, boards, prefix, scores):
    boards.create_board(prefix).submit_many(list(enumerate(scores)))
    page.open(service_url, board=prefix, player="0")
    wait_until(lambda: "Player" in page.get_texts("#chart text.mark"))
    (frame,) = page.evaluate_all("#chart", "node.getBoundingClientRect().toJSON()")
    boxes = page.evaluate_all("#chart .bar, #chart .mark", "node.getBoundingClientRect().toJSON()")
    assert all(frame["left"] <= box["left"] and box["right"] <= frame["right"] + 1 for box in boxes)
    labels = page.get_texts("#chart text.score")
    assert labels and len(set(labels)) == len(labels)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.slow
def test_bars_agree_with_the_axis_and_have_one_peak(page, service_url, boards, prefix, sign):
    rng = random.Random(1)
    boards.create_board(prefix).submit_many((n, sign * rng.lognormvariate(2, 2)) for n in range(20_000))
    page.open(service_url, board=prefix)
    wait_until(lambda: page.get_bounding_boxes("#chart .bar"))
    bars = page.evaluate_all(
        ".bar", "[node.height.baseVal.value, node.width.baseVal.value, node.textContent]"
    )
    heights, widths, titles = zip(*bars, strict=True)
    (floor, _), (above, unit), *_ = page.evaluate_all(
        ".grid", "[node.y1.baseVal.value, node.nextSibling.textContent]"
    )
    table = page.evaluate_all("#counts tr", "`${node.cells[0].textContent}: ${node.cells[1].textContent}`")
    counts = np.array([int(title.split()[-2].replace(",", "")) for title in titles])
    players_a_pixel = float(unit.replace("K", "e3")) / (floor - above)
    assert np.array(heights) * players_a_pixel == pytest.approx(counts, abs=players_a_pixel + 1)
    assert max(widths) < 1.02 * min(widths) and table == list(titles)
    tall = counts > 0.7 * counts.max()
    assert np.count_nonzero(np.diff(tall)) == 2


def test_a_tie_is_named_by_its_score(page, service_url, boards, prefix):
    scores = [0] * 300 + [12.5] * 300 + [n / 16 for n in range(1, 400) if n != 200]
    boards.create_board(prefix).submit_many(enumerate(scores))
    page.open(service_url, board=prefix)
    wait_until(lambda: page.get_bounding_boxes("#chart .bar"))
    assert page.evaluate_all(".bar.tie", "node.textContent") == ["0: 300 players", "12.5: 300 players"]
    assert max(map(len, page.evaluate_all(".bar, #thresholds td", "node.textContent"))) < 50
    assert page.get_texts("#thresholds td")[:2] == ["Top 1%", "24.4376 or more"]


@pytest.mark.parametrize("width", [390, 1200])
def test_no_line_strikes_through_a_label(page, service_url, width):
    page.open(service_url, width=width, board="arena", player="p3990")
    wait_until(lambda: len(page.get_texts("#chart text.mark")) == 5)
    boxes = page.evaluate_all("#chart .mark", "[node.tagName, node.getBoundingClientRect().toJSON()]")
    for label in (box for tag, box in boxes if tag == "text"):
        for _, other in boxes:
            across = min(label["right"], other["right"]) >= max(label["left"], other["left"])
            down = min(label["bottom"], other["bottom"]) - max(label["top"], other["top"])
            assert other is label or not (across and down > 2)
