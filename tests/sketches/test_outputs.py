"""Snapshot output: files, tables, plots and Apache DataSketches formats."""

import json
import sys
import zlib
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest

from cutline_base.errors import InvalidInput, MissingExtra
from cutline_base.tables import format_bounds, format_number
from cutline_sketches import ShardReading, Snapshot, Trend
from cutline_sketches.badges import format_required_score
from cutline_sketches.counts import BandCounts
from support.datasketches_proxy import import_datasketches
from support.reference import BADGES, generate_scores, make_snapshot
from support.truth import assert_snapshot_matches


@pytest.mark.parametrize("scores", [generate_scores("mostly zeros"), generate_scores("edges"), []], ids=len)
def test_loaded_snapshot_gives_the_same_results(scores, tmp_path):
    snap = make_snapshot(scores, "low", label="리그")
    snap.save(tmp_path / "a.snap")
    loaded = Snapshot.load(tmp_path / "a.snap")
    assert (loaded.summary(), loaded.rows()) == (snap.summary(), snap.rows())
    assert [path.name for path in tmp_path.iterdir()] == ["a.snap"]


def test_a_file_in_format_1_still_loads():
    snap = Snapshot.load(Path(__file__).with_name("format-1.snap"))
    assert (snap.label, snap.order, snap.badges) == ("squares", "high", BADGES)
    assert_snapshot_matches(snap, np.arange(100.0) ** 2 // 50)


def replace_stored_fields(data, **fields):
    body = msgspec.msgpack.decode(zlib.decompress(data[8:])) | fields
    return data[:8] + zlib.compress(msgspec.msgpack.encode(body))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a saved snapshot"),
        (lambda data: b"player,score\n", "not a saved snapshot"),
        (lambda data: data[:7] + b"\x02" + data[8:], "format 2"),
        (lambda data: data[:-3], "truncated"),
        (lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:], "damaged"),
        (lambda data: replace_stored_fields(data, early=[b"12345678", b""]), "damaged"),
        (lambda data: replace_stored_fields(data, whole="yes"), "damaged"),
    ],
)
def test_corrupt_file_is_rejected(damage, message, tmp_path):
    (tmp_path / "a").write_bytes(damage(make_snapshot(range(99)).to_bytes()))
    with pytest.raises(InvalidInput, match=message):
        Snapshot.load(tmp_path / "a")


def test_unusable_path_is_named_in_the_error(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*gone"):
        Snapshot.load(tmp_path / "gone")
    for path in (tmp_path / "gone" / "a", tmp_path):
        with pytest.raises(InvalidInput, match="cannot write"):
            make_snapshot([1]).save(path)


def test_automatic_edges_are_round_and_follow_the_shape():
    tail = make_snapshot(generate_scores("whole tail")).histogram()
    assert (tail.scale, tail.labels()[:4]) == ("log", ["0", "1", "2 to 3", "4 to 7"])
    bell = make_snapshot(np.arange(10, 31) / 10).histogram()
    assert (bell.scale, bell.edges[:4].tolist(), set(bell.counts)) == ("linear", [1, 1.1, 1.2, 1.3], {1})
    assert make_snapshot([1, 2, 2, 6]).histogram().labels() == list("123456")


def test_bars_use_a_log_axis_for_a_mass_tie_but_not_a_bell_curve():
    assert make_snapshot([0] * 900 + list(range(100))).histogram(scale="linear").steep
    assert not make_snapshot(np.random.default_rng(0).lognormal(4, 0.3, 9000).round()).histogram().steep


def test_far_outlier_does_not_collapse_the_histogram_into_one_bin():
    bins = make_snapshot(np.append(generate_scores("tenths"), 1e12)).histogram()
    assert bins.counts.max() < 400 and bins.counts.sum() == pytest.approx(1501)


def test_numbers_are_rounded_for_reading_and_bounds_outwards():
    assert [format_number(x) for x in (2.0**53, 1234567.891, 0.12345678, 1e-9)] == [
        "9,007,199,254,740,992",
        "1,234,567.89",
        "0.123457",
        "1e-9",
    ]
    assert format_bounds(0.1239, 0.1241, 3) == "0.123 to 0.125"


def test_the_score_shown_for_a_badge_earns_it():
    assert [
        format_required_score(*case)
        for case in ((5e-324, "high"), (1 / 3, "high"), (2 / 3, "low"), (2**53, "high"))
    ] == ["over 0", "0.3333334 or more", "0.6666666 or less", "9,007,199,254,740,992 or more"]


def test_a_tie_on_a_board_with_fractions_gets_a_bin_of_its_own():
    bins = make_snapshot(np.append(np.zeros(900), np.linspace(0.01, 9, 600))).histogram(scale="linear")
    assert (bins.labels()[:2], bins.counts[0]) == (["0", ">0 to <0.5"], 900)


def test_results_become_json_and_data_frames():
    one, two = make_snapshot(range(100), exact=100), make_snapshot(range(10, 110), exact=100)
    assert json.loads(json.dumps(one.summary(), allow_nan=False))["mean"] == 49.5
    assert one.to_pandas().set_index("quantile").loc[0.5].tolist() == [49, 49, 49]
    assert one.histogram([0, 10, np.inf]).to_pandas()["count"].tolist() == [10, 90]
    shifts = one.compare(two).to_pandas().query("label == '#2'")
    assert set(shifts["shift"]) == {10} and shifts["ks_distance"].iloc[0] == pytest.approx(0.1)
    trend = Trend([one, make_snapshot([]), two], [0.5])
    assert [row["score"] for row in trend.rows()] == [49, None, 59]


def test_label_is_escaped_in_notebook_html():
    snap = make_snapshot(generate_scores("mostly zeros"), label="<script>&")
    for shown in (snap, snap.compare(snap), Trend([snap]), make_snapshot([], label="<script>&")):
        page = ElementTree.fromstring(f"<div>{shown._repr_html_()}</div>")
        assert "<script>&" in "".join(page.itertext()) and page.find(".//script") is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "scores", [generate_scores("mostly zeros"), generate_scores("signed"), [7]], ids=["tie", "signed", "one"]
)
@pytest.mark.slow
def test_plots_are_written_as_png_or_svg_whatever_the_label(scores, tmp_path):
    snap = make_snapshot(scores, label=r"$\bad{$ <b>")
    snap.plot(tmp_path / "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    for result in (snap.compare(make_snapshot(range(50))), Trend([snap, make_snapshot([]), snap])):
        result.plot(tmp_path / "b.svg")
        assert ElementTree.parse(tmp_path / "b.svg").getroot().tag.endswith("svg")
    with pytest.raises(InvalidInput, match=r"\.png or \.svg"):
        snap.plot(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("module", "method", "extra"),
    [
        ("matplotlib", "plot", "plot"),
        ("pandas", "to_pandas", "analytics"),
        ("datasketches", "to_kll", "datasketches"),
    ],
)
def test_a_missing_extra_is_named(module, method, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtra, match=rf"cutline\[{extra}\]"):
        getattr(make_snapshot([1]), method)()


@pytest.mark.parametrize("total", [1, 9, 20_001, 100_000_007])
def test_datasketches_reads_back_the_total_extremes_and_ranks(total):
    datasketches = import_datasketches()
    stride = max(1, total // 5000)
    sort_values = [*range(0, total - 1, stride), total - 1]
    shard = ShardReading(
        BandCounts.from_bytes(b"", b""), sort_values, tier_size=total, tier_stride=stride, whole=True
    )
    snap = Snapshot.from_shards([shard], order="low", badges=[])
    kll = datasketches.kll_doubles_sketch.deserialize(snap.to_kll(k=2000))
    digest = datasketches.tdigest_double.deserialize(snap.to_tdigest())
    assert kll.n == digest.get_total_weight() == total
    for sketch in (kll, digest):
        assert (sketch.get_min_value(), sketch.get_max_value()) == (0, total - 1)
        for share in (0.01, 0.3, 0.5, 0.99):
            assert sketch.get_rank(int(share * total)) == pytest.approx(share, abs=0.005 + 1 / total)
    assert digest.get_quantile(0.9999) == pytest.approx(0.9999 * total, abs=1 + total / 1e5)


def test_exported_sketch_merges_with_a_native_sketch():
    datasketches = import_datasketches()
    exported = datasketches.kll_doubles_sketch.deserialize(make_snapshot(range(1000)).to_kll())
    native = datasketches.kll_doubles_sketch()
    native.update(np.arange(1000.0, 4000))
    native.merge(exported)
    assert native.n == 4000 and native.get_rank(1000) == pytest.approx(0.25, abs=0.05)
    assert datasketches.kll_doubles_sketch.deserialize(make_snapshot([]).to_kll()).is_empty()
