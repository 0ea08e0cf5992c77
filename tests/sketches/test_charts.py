"""Bars and axes, as the plots and the dashboard draw them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutline_sketches import Trend
from cutline_sketches.chart import HistogramChart
from support.reference import make_snapshot

_RNG, _PLAYERS = np.random.default_rng(0), 60_000
_TAIL = _RNG.lognormal(2, 2, _PLAYERS)
UNIMODAL_SCORES = {
    "tail": _TAIL,
    "negative tail": -_TAIL,
    "whole tail": _TAIL.astype(int),
    "negative whole tail": -_TAIL.astype(int),
    "whole, far from zero": _RNG.lognormal(8, 1, _PLAYERS).round(),
    "quiz": (_RNG.binomial(30, 0.6, _PLAYERS) * 100 / 30).round(),
    "sevens": 7.0 * _RNG.binomial(200, 0.5, _PLAYERS),
    "thirds": _RNG.binomial(200, 0.5, _PLAYERS) / 3,
    "steps from ten": 10.0 + 15 * _RNG.integers(0, 48, _PLAYERS),
    "both tails": 30 * _RNG.standard_cauchy(_PLAYERS),
    "outliers": np.append(_RNG.normal(50, 9, _PLAYERS), [1e9] * 45),
}


@pytest.mark.parametrize("shape", UNIMODAL_SCORES)
def test_unimodal_scores_give_a_unimodal_histogram(shape):
    snap = make_snapshot(UNIMODAL_SCORES[shape], exact=_PLAYERS)
    for bins in (24, 48):
        bars = HistogramChart(snap.histogram(bins)).build_bars()
        assert sum(bar.count for bar in bars) == pytest.approx(snap.total)
        counts = np.array([bar.count for bar in bars if bar.kind == "bin"])
        steps, peak = np.diff(counts), counts.argmax()
        noise = 4 * np.sqrt(counts[1:] + counts[:-1] + 4)
        assert (steps[:peak] > -noise[:peak]).all() and (steps[peak:] < noise[peak:]).all()
        assert len(counts) >= bins / 4


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.floats(-(2**53), 2**53) | st.integers(-20, 20), min_size=1, max_size=12),
    st.sampled_from([1, 2, 5, 24]),
    st.sampled_from(["auto", "linear", "log"]),
)
@pytest.mark.filterwarnings("error")
def test_any_scores_are_all_drawn_inside_the_chart(scores, bins, scale):
    histogram = make_snapshot(np.array(scores, float), exact=100).histogram(bins, scale)
    chart = HistogramChart(histogram)
    bars, ticks = chart.build_bars(), chart.get_ticks(10)
    assert len(histogram.counts) <= bins and sum(bar.count for bar in bars) == pytest.approx(len(scores))
    positions = [
        *chart.get_positions(scores),
        *(at for at, _ in ticks),
        *(x for bar in bars for x in (bar.left, bar.right)),
    ]
    assert ticks and all(0 <= position <= 1 for position in positions)
    assert max(len(bar.label) for bar in bars) < 120


def test_uneven_explicit_edges_give_bars_whose_area_is_their_count():
    figure = make_snapshot(range(100), exact=100).plot(bins=[0, 10, 50, 100], title="Mine")
    assert [bar.get_height() for bar in figure.axes[0].patches] == pytest.approx([1, 1, 1])
    assert figure.get_suptitle() == "Mine"


@pytest.mark.parametrize("scores", [[130, 170], [3, 7000], [-40, 9e6], [1e9 + 1, 1e9 + 4]])
def test_the_labels_of_a_trends_axis_enclose_its_scores(scores):
    axes = Trend([make_snapshot([score]) for score in scores]).plot().axes[0]
    (bottom, top), ticks = axes.get_ylim(), axes.get_yticks()
    assert bottom <= ticks[0] <= scores[0] and scores[1] <= ticks[-1] <= top and len(ticks) > 2


def test_unbounded_bin_has_a_bar_and_shares_use_the_total():
    snap = make_snapshot(range(1000), exact=1000)
    bars = snap.plot(bins=[0, 100, 500, np.inf]).axes[0].patches
    areas = np.array([bar.get_height() * bar.get_width() for bar in bars])
    assert areas / areas.sum() == pytest.approx([0.1, 0.4, 0.5])
    assert "10.00%" in snap.histogram([200, 300, 600])._repr_html_()
