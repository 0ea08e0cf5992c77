"""Percentages agree with badges, bins end at the score limits, and thresholds have the scores' decimals."""

import json
import re
from html import unescape

import numpy as np
import pytest
from click.testing import CliRunner

from cutline import Standings
from cutline.cli import main
from cutline.cli.output import format_percent_bounds, format_top_percent
from cutline_sketches import Snapshot
from cutline_sketches.badges import BadgeThresholds
from cutline_sketches.chart import HistogramChart


@pytest.fixture
def run_cli(default_url, prefix):
    def run_command(line):
        environment = {"CUTLINE_REDIS_URL": default_url, "CUTLINE_PREFIX": prefix}
        result = CliRunner().invoke(main, line.split(), env=environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return re.sub(" +", " ", result.stdout)

    return run_command


def test_rank_201_of_2009_is_not_shown_in_the_top_ten_percent(db, run_cli):
    db.create_board("arena").submit_many((rank, -rank) for rank in range(1, 2010))
    assert "top 10.01% (exact), percentile 89.99\nbadge: Top 25%" in run_cli("rank arena 201")
    assert "9.96% Top 10%" in (listing := run_cli("top arena -n 201")) and "10.01% Top 25%" in listing


def test_a_score_that_nobody_has_shows_the_percentage_behind_its_badge(db, run_cli):
    db.create_board("arena").submit_many((rank, -rank) for rank in range(1, 101))
    assert "top 11.00% (from 10.00% to 11.00%)" in (text := run_cli("percentile arena -10.5"))
    assert "badge: Top 25%" in text


@pytest.mark.parametrize("exact", [10, 10_000])
def test_no_shown_percentage_contradicts_its_badge(db, exact):
    player_count = 20_001
    badge_thresholds = BadgeThresholds([0.1, 10, 25, 33.3335, 49.9976])
    board = db.create_board("arena", exact=exact, badges=badge_thresholds.thresholds)
    board.submit_many((rank, -(rank**1.5)) for rank in range(1, player_count + 1))
    boundaries = [round(threshold * player_count / 100) for threshold in badge_thresholds.thresholds]
    rows = board.standings(rank for boundary in boundaries for rank in range(boundary - 15, boundary + 15))
    for row in rows:
        (html_text,) = re.findall(r">([\d.]+%)<", unescape(Standings([row])._repr_html_()))
        for text in (format_top_percent(row, badge_thresholds), format_percent_bounds(row)[1], html_text):
            assert badge_thresholds.get_badge(float(text.removesuffix("%"))) == row.badge, (text, row)
            assert float(text.removesuffix("%")) == pytest.approx(row.top_percent, abs=0.2)


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize("decimals", [0, 1, 3])
@pytest.mark.parametrize(("order", "capped_share"), [("high", 0.01), ("low", 0.3)])
def test_bins_end_at_the_score_limits(db, order, capped_share, decimals, scale):
    generator = np.random.default_rng(decimals)
    scores = np.append(
        generator.uniform(3, 100, 2000).round(decimals), [3] + [100] * int(2000 * capped_share)
    )
    board = db.create_board("arena", order=order, min_score=3, max_score=100)
    board.submit_many(enumerate(scores.tolist()))
    snapshot = Snapshot.from_bytes(board.snapshot().to_bytes())
    for bin_count in (1, 2, 7, 24, 200):
        bins = snapshot.histogram(bin_count, scale)
        assert (bins.edges[0], bins.edges[-1], bins.closed) == (3, 100, True)
        assert (bins.rows()[0]["start"], bins.rows()[-1]["stop"]) == (3, 100)
        assert bins.counts.tolist() == np.histogram(scores, bins.edges)[0].tolist()
        assert re.fullmatch(r"([\d.]+ to )?100", bins.labels()[-1]) and bins.labels()[0].split()[0] == "3"
        assert all(
            bar.right - bar.left > 0.1 / bin_count or bar.kind == "tie"
            for bar in HistogramChart(bins).build_bars()
        )


def test_bins_cover_scores_from_before_a_limit_was_lowered(db):
    board = db.create_board("arena")
    board.submit_many((n, n / 2) for n in range(400))
    board.configure(min_score=50, max_score=100)
    assert board.snapshot().histogram().counts.sum() == 400


@pytest.mark.parametrize("options", [{}, {"exact": 10}, {"keep": "sum"}, {"shards": 3}, {"order": "low"}])
def test_thresholds_have_the_decimals_of_the_scores(db, options):
    board = db.create_board("arena", **options)
    # The products are up to one unit in the last place away from two decimals.
    board.submit_many((n, n * 0.01) for n in range(1, 6001))
    thresholds = board.snapshot().badge_scores()
    for player in (100, 2000, 4000, 5900):
        badge = board.next_badge(player)
        assert badge.score == thresholds[badge.badge] == round(badge.score, 2)
        board.set(player, badge.score)
        assert board.standing(player).badge == badge.badge
        board.set(player, player * 0.01)
        thresholds = board.snapshot().badge_scores()


@pytest.mark.parametrize(("score", "expected"), [(66.2, 66.21), (8.75, 8.76), (1234567.25, 1234567.26)])
def test_the_command_line_shows_the_next_possible_score(db, run_cli, score, expected):
    db.create_board("arena", badges=[50]).submit_many({"ada": 9e6, "bo": score, "cy": 1.25, "di": 0.5})
    assert f"Top 50% needs a score of {expected:,} or more" in run_cli("next-badge arena di")
    assert json.loads(run_cli("next-badge arena di --json"))["score"] == expected
    assert f"Top 50% {expected:,} or more" in run_cli("stats arena")
