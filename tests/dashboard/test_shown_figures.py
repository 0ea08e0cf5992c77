"""The dashboard's percentages, thresholds and bins, which it gets over HTTP."""

import pytest

from support.servers import wait_until


@pytest.mark.parametrize(
    ("badge", "rank", "expected"), [(33.333, 1, "33.334%"), (66.6667, 2, "66.6667%"), (50, 1, "33.333%")]
)
def test_the_percentage_agrees_with_the_badge(page, service_url, boards, prefix, badge, rank, expected):
    boards.create_board(prefix, badges=[badge]).submit_many({"p1": 3, "p2": 2, "p3": 1})
    page.open(service_url, board=prefix, player=f"p{rank}")
    page.wait_for_texts("#percent", expected)


def test_thresholds_and_bins_follow_the_scores_and_their_limit(page, service_url, boards, prefix):
    board = boards.create_board(prefix, badges=[50], max_score=100)
    board.submit_many({"ada": 100, "bo": 66.2, "cy": 12.25, "di": 3.5})
    page.open(service_url, board=prefix, player="di")
    page.wait_for_texts("#next-score", "at 66.21 or more")
    labels = wait_until(lambda: page.evaluate_all("#counts tr", "node.firstChild.textContent"))
    assert labels[-1].endswith("100") and "<" not in labels[-1]
    assert page.evaluate_all("#thresholds tr", "node.lastChild.textContent") == ["66.21 or more"]
