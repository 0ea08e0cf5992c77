import json
import sys
from importlib.util import find_spec

import pytest
import redis

from cutline_bench.cases import CASES
from cutline_bench.planning import memory
from cutline_bench.report.page import render_html_report
from cutline_bench.report.tables import build_report_tables
from cutline_bench.results import BenchmarkReport
from cutline_bench.web.comparison import HttpComparison, ScenarioResult
from cutline_bench.web.generators import LoadTestResult
from support.datasketches_proxy import import_datasketches
from support.servers import RedisServer
from support.servers.programs import skip_or_fail

QUICK = "--small 0 --seconds 0 --rounds 1"
IN_PROCESS = ",".join(dict.fromkeys(case.group for case in CASES if case.group != "cli"))


@pytest.mark.slow
def test_every_case_has_a_baseline_and_every_output_has_every_case(bench, report, tmp_path):
    saved, charts = tmp_path / "run.json", tmp_path / "run.html"
    line = f"run --players 600 --exact 50 {QUICK} --only {IN_PROCESS},cli_submit"
    text = bench(line, "--save", saved, "--html", charts).stdout
    case_results, html = json.loads(saved.read_text())["races"], charts.read_text()
    assert {case_result["case"] for case_result in case_results} == {case.name for case in CASES} - {
        "cli_rank",
        "cli_top",
    }
    for case_result in case_results:
        candidate, *baselines = case_result["timings"]
        assert baselines
        for each in baselines:
            assert each["ratios"] == pytest.approx([candidate["per_s"][0] / each["per_s"][0]])
            assert f"{case_result['case']} against {each['contender']}" in html
        assert f"\n{case_result['case']} " in text
    assert "<svg" in html
    assert not any(outside in html for outside in ("<script", "src=", "href=", "url("))
    assert report("plan --players 1000000 --calibration", saved)["cpu_basis"] == "extrapolated"


def test_run_on_a_user_server_leaves_no_keys_and_keeps_existing_ones(bench):
    with RedisServer() as server, redis.Redis.from_url(server.url) as client:
        url = server.add_user("tenant", "tenant-secret", "-config", "-memory", "-keys", "-slowlog")
        client.mset({"cutline-bench-mine": 1, "cutline:mine": 2})
        result = bench(f"run --players 300 {QUICK} --only submit,erase,top_profiles --redis", url)
        assert sorted(client.keys()) == [b"cutline-bench-mine", b"cutline:mine"]
        assert "tenant-secret" not in result.output
        client.config_set("maxmemory", "20mb")
        assert "Use fewer --players" in bench("scale --players 5000000 --redis", url, status=1).stderr
        assert client.dbsize() == 2


def test_benchmark_runs_on_a_cluster(report, cluster_url):
    line = f"run --players 400 --exact 20 --shards 4 --keep sum --ids uuid {QUICK} --only sharded,submit_many"
    run = report(line, "--redis", cluster_url)
    assert len(run["races"]) == 8
    assert "3 primaries" in run["environment"]["where"]


@pytest.mark.slow
def test_shared_ties_save_the_bytes_of_the_timestamps(report):
    line = "memory --players 20000 --exact 100 --ids sparse-prefixed --ties"
    (first,), (shared,) = (report(line, ties)["memory"] for ties in ("first", "shared"))
    assert 4 < (first["board_bytes"] - shared["board_bytes"]) / 20_000 < 9
    assert shared["planned_board_bytes"] == pytest.approx(shared["board_bytes"], rel=0.2)


@pytest.mark.slow
def test_removing_half_of_the_players_frees_memory_in_both_stores(report):
    results = report("memory --players 8000 --exact 100 --ids base62 --churn")["churn"]
    assert [result["players"] for result in results] == [8000, 8000, 4000] * 2
    for _, churned, halved in results[:3], results[3:]:
        assert halved["used_bytes"] < churned["used_bytes"] - 4000 * 10


def test_sharded_baseline_rank_queries_every_set(report):
    run = report("shards --players 200 --shards 2 --shards 5 --seconds 0 --rounds 1 --only sharded_standing")
    assert [case_result["timings"][1]["commands"] for case_result in run["races"]] == [1 + 2 * 2, 1 + 2 * 5]


@pytest.mark.parametrize("load", ["fill", "file", "array"])
def test_scale_reports_no_missed_bounds(report, load):
    line = "scale --players 6000 --exact 40 --shards 2 --distribution ratings --probes 200 --seconds 0"
    scale = report(line, "--load", load)["scale"]
    assert scale["errors"]["bounds_missed"] == 0
    assert scale["errors"]["probes"] > 200
    assert scale["errors"]["near_tier_percent"] is not None


@pytest.mark.slow
def test_baseline_sketches_drift_after_updates_and_cutline_does_not(report, monkeypatch):
    import_datasketches()
    monkeypatch.setitem(sys.modules, "tdigest", None)
    run = report("accuracy --players 2000 --updates 2 --probes 200 --distribution heavy-tail")
    worst = {(row["method"], row["updates"]): row["errors"]["worst_points"] for row in run["accuracy"]}
    assert worst["apache-kll", 0] < 0.01
    assert worst["cutline", 2] < 1 < 10 < worst["apache-kll", 2]
    for baseline in ("apache-req", "apache-tdigest"):
        assert worst[baseline, 0] < 1 and worst[baseline, 2] > 10
    assert {row["errors"]["bounds_missed"] for row in run["accuracy"]} == {0, None}
    assert "cutline[tdigest]" in run["skipped"]["python-tdigest"]


def test_the_tdigest_package_is_accurate_until_scores_change(report):
    if find_spec("tdigest") is None:
        skip_or_fail("needs the `tdigest` extra")
    line = "accuracy --players 2000 --updates 2 --probes 200 --distribution heavy-tail --only python-tdigest"
    worst_points = {row["updates"]: row["errors"]["worst_points"] for row in report(line)["accuracy"]}
    assert worst_points[0] < 1 and worst_points[2] > 10


def test_accuracy_report_escapes_the_file_name(report, tmp_path):
    path, charts = tmp_path / "<b>games.csv", tmp_path / "page.html"
    path.write_text("Who,Points\n" + "".join(f"p{n % 300},{n * n % 97 / 10}\n" for n in range(900)))
    line = "accuracy --player who --score points --keep sum --only cutline --file"
    rows = report(line, path, "--html", charts)["accuracy"]
    assert [(r["players"], r["updates"], r["errors"]["bounds_missed"]) for r in rows] == [
        (300, 0, 0),
        (300, 2, 0),
    ]
    assert "&lt;b&gt;games" in charts.read_text()
    assert "<b>" not in charts.read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --only nope", "'nope' is not one of"),
        ("run --save missing/run.json", "not a writable directory"),
    ],
)
def test_invalid_option_error_names_the_cause(bench, line, cause):
    assert cause in bench(line, status=2).stderr


def test_the_http_comparison_has_a_table_and_a_chart():
    scenario_result = ScenarioResult("mix", LoadTestResult(900, 1, 2, 0), LoadTestResult(300, 3, 4, 0), 3)
    result = BenchmarkReport(
        "run",
        {},
        {},
        memory.ServerProfile(),
        http=HttpComparison(1000, 1, 64, 2, 2, ("bands",), [scenario_result]),
    )
    assert build_report_tables(result)[0].rows[0][:3] == ["mix", "900", "300"]
    assert ">3x</text>" in render_html_report(result)
