import json
import math
import re

import pytest

from cutline_bench.planning.memory import LOADED_DAYS

HUGE = "plan --players 500000000 --node-price 100"
ON_8_8 = "--server-version 8.8"


@pytest.mark.parametrize(
    ("players", "ids"),
    [(10_000, "numeric"), (10_000, "email"), (50_000, "sparse-prefixed"), (50_000, "uuid")],
)
@pytest.mark.slow
def test_memory_estimate_is_within_10_percent_of_a_real_load(report, players, ids):
    measured = report(f"memory --players {players} --age-days {LOADED_DAYS} --changed 0 --ids {ids}")
    for load in measured["memory"]:
        plan = report(
            f"plan --players {players} --ids {load['ids']} --server-version", measured["server"]["version"]
        )
        assert load["planned_board_bytes"] == pytest.approx(load["board_bytes"], rel=0.1)
        assert load["planned_sorted_set_bytes"] == pytest.approx(load["sorted_set_bytes"], rel=0.1)
        # Without calibration the plan includes the module sketches, which this server may lack.
        assert 0 <= plan["memory_bytes"] - load["planned_board_bytes"] < 0.15 * plan["memory_bytes"]


@pytest.mark.parametrize(
    ("version", "bytes_per_player"), [(None, (23.8, 30.0, 54.6)), ("8.8", (59.9, 67.4, 99.5))]
)
def test_the_model_matches_the_published_sorted_set_sizes(bench, report, version, bytes_per_player):
    """The expected sizes were measured on Redis 8.12.2, which is the default, and on 8.8.0."""
    line = "plan --players 1000000" + (f" --server-version {version}" if version else "")
    plans = [report(line, "--ids", ids)["sorted_sets"] for ids in ("numeric", "prefixed", "uuid")]
    assert [plan["memory_bytes"] / 1e6 for plan in plans] == pytest.approx(bytes_per_player, rel=0.1)
    assert f"on Redis {version or '8.12'}" in bench(line).stdout


@pytest.mark.slow
def test_memory_model_matches_valkey(report, valkey_url):
    (load,) = report("memory --players 100000 --ids numeric --redis", valkey_url)["memory"]
    assert load["planned_sorted_set_bytes"] == pytest.approx(load["sorted_set_bytes"], rel=0.2)


def test_plan_uses_the_fewest_nodes_that_fit_the_data(report):
    plan = report(f"{HUGE} {ON_8_8} --node-gb 4 --fill 0.5 --replicas 2")
    for each in plan, plan["sorted_sets"]:
        assert each["nodes"] / 3 - 2 < each["aged_memory_bytes"] / 2e9 <= each["nodes"] / 3
        assert (each["replicas"], each["cost"]) == (2, 100 * each["nodes"])
        assert (each["limit"], each["memory_basis"], each["cpu_basis"]) == ("memory", "modelled", "assumed")
    assert plan["memory_bytes"] < plan["aged_memory_bytes"] < plan["sorted_sets"]["memory_bytes"] / 2


@pytest.mark.parametrize(
    ("load", "share"),
    [
        ("100000000 --writes 10000 --reads 10000", 1),
        ("50000000 --reads 20000", 1),
        ("500000000 --writes 200000 --reads 2000000", 0.5),
        ("500000000 --writes 200000 --reads 2000000 --max-age", 0.5),
    ],
)
@pytest.mark.slow
def test_large_boards_need_no_more_nodes_than_sorted_sets_on_redis_8_8(report, load, share):
    plan = report(f"plan --players {load} {ON_8_8}")
    assert plan["nodes"] <= share * plan["sorted_sets"]["nodes"]


def test_verdict_reverses_at_the_reported_crossover(report):
    verdict = report(f"plan --players 500000000 {ON_8_8} --writes 1000")["verdict"]
    assert verdict.startswith("Choose Cutline")
    writes = re.search(r"changes at about ([\d,]+) writes", verdict)[1].replace(",", "")
    assert report(f"plan --players 500000000 {ON_8_8} --writes {writes}")["verdict"].startswith(
        "Choose sorted sets"
    )


def test_periods_add_their_active_players(report):
    one, five = (
        report(f"{HUGE} --node-gb 500 {extra_options}") for extra_options in ("", "--periods 5 --active 0.25")
    )
    assert five["memory_bytes"] == pytest.approx(2 * one["memory_bytes"], rel=0.03)


def test_unbatched_writes_scale_over_shards_with_one_shard_per_core(report):
    plan = report("plan --players 1000 --writes 100000 --lone --fill 1 --node-cores 2 --no-replica-reads")
    assert (plan["shards"], plan["limit"]) == (math.ceil(0.1 * plan["cpu_us"]["write"]["value"]), "cpu")
    assert plan["nodes"] == 2 * math.ceil(plan["shards"] / 2)


@pytest.mark.slow
def test_uncached_reads_scale_over_replicas_and_cached_reads_over_shards(report):
    line = f"{HUGE} --reads 200000 --lone"
    assert report(line)["replicas"] > 1
    live, cached = (report(f"{line} --no-replica-reads {flag}") for flag in ("", "--max-age"))
    assert (live["nodes"], live["cost"], live["limit"]) == (None, None, "cpu")
    assert "--max-age" in live["verdict"]
    assert max(cached["cpu_used"], cached["sorted_sets"]["cpu_used"]) <= 0.7


@pytest.mark.slow
def test_verify_reports_measured_and_planned_cpu(report):
    result = report("verify --players 2000 --writes 50 --reads 100 --seconds 1")
    assert result["errors"] == 0 < min(result["measured_cores"], result["planned_cores"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_calibration_replaces_assumptions(report, tmp_path, encoding):
    def make_case_result(case, *cpu_us):
        timing = {"contender": "", "batch": 1, "per_s": [1], "ratios": [], "commands": 1, "latency": None}
        timings = [timing | {"server_cpu_us": each} for each in cpu_us]
        return {"case": case, "players": 200_000, "shards": 1, "timings": timings}

    footprint = {"ids": "prefixed", "players": 200_000, "board_bytes": 300, "planned_board_bytes": 200}
    case_results = [
        make_case_result("standing", 7, 5, 3),
        make_case_result("standing_of", 2, 1),
        make_case_result("submit_no_standing", 9, 4),
    ]
    run = {"command": "run", "settings": {}, "environment": {}, "server": {}}
    (path := tmp_path / "run.json").write_text(
        json.dumps(run | {"races": case_results, "memory": [footprint]}), encoding
    )
    line = "plan --players 1000000 --reads 100000 --lone --no-replica-reads --exact 2 --fill 1"
    plain, plan = report(line), report(line, "--calibration", path)
    assert plan["memory_bytes"] == pytest.approx(1.5 * plain["memory_bytes"])
    assert (plan["cpu_used"], plan["sorted_sets"]["cpu_used"]) == pytest.approx((0.7, 0.3), abs=0.01)
    assert plan["cpu_us"]["write"] == {"value": 9, "basis": "measured at 200,000 players"}
    assert (plan["memory_basis"], plan["sorted_sets"]["memory_basis"]) == ("extrapolated", "modelled")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not the JSON"),
        ('{"memory_bytes": 1}', "missing required field"),
        ('{"command": "", "settings": {}, "environment": {}, "server": {"version": "x"}}', "server.version"),
        ('{"command": "", "settings": {}, "environment": {}, "server": {}}', "nothing to use"),
    ],
)
def test_unusable_calibration_is_rejected(bench, tmp_path, text, cause):
    (path := tmp_path / "run.json").write_text(text)
    assert cause in bench(HUGE, "--calibration", path, status=1).stderr


@pytest.mark.parametrize(
    "flag",
    [
        "--players 0",
        "--reads nan",
        "--node-gb 0",
        "--primaries 3 --shards 2",
        "--periods-a-write 2",
        "--server-version latest",
    ],
)
def test_invalid_value_error_names_the_option(bench, flag):
    assert flag.split()[0] in bench(f"{HUGE} {flag}", status=2).stderr


def test_overloaded_fixed_deployment_is_reported(report):
    plan = report("plan --players 100000 --writes 300000 --reads 1000 --lone --shards 8 --clients 1")
    assert plan["cpu_used"] > 1 and plan["gather_ms"] == 0
    assert "neither design can serve it" in plan["verdict"] and "more processes" in plan["verdict"]


@pytest.mark.slow
def test_segments_are_measured_and_planned(report):
    measured = report("segments --players 20000 --games 1 --drift -50 --seconds 0 --rounds 1")
    (load,), (refills,) = measured["memory"], measured["refills"]
    assert load["planned_board_bytes"] == pytest.approx(load["board_bytes"], rel=0.25)
    assert load["planned_sorted_set_bytes"] == pytest.approx(load["sorted_set_bytes"], rel=0.1)
    assert len(measured["races"]) == 5 and refills["writes"] == 20_000
    plain, segmented = (
        report(f"plan --players 50000000 {extra_options}")
        for extra_options in ("", "--dimension 200 --dimension 6")
    )
    assert 1.2 < segmented["memory_bytes"] / plain["memory_bytes"] < 1.45
    assert 2.5 < segmented["sorted_sets"]["memory_bytes"] / plain["sorted_sets"]["memory_bytes"] < 3.5


def test_each_region_stores_a_copy_and_applies_all_writes(report):
    one, three = (report(f"plan --players 1000000 --writes 5000 --shards 1 --regions {n}") for n in (1, 3))
    assert (three["nodes"], three["memory_bytes"]) == (3 * one["nodes"], one["memory_bytes"])
    assert three["server_cores"] > one["server_cores"]
