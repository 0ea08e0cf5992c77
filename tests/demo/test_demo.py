"""`cutline demo`, run as a user runs it."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import msgspec
import numpy as np
import pytest

import cutline
from cutline.client.backend import get_backend
from cutline.demo import memory, scenario
from cutline.demo.population import Population
from cutline.server import find_module
from support.servers import RedisServer, wait_until
from support.servers.api import find_generated_key


@contextmanager
def start_demo(*arguments, **variables):
    env = {name: value for name, value in os.environ.items() if name != "CUTLINE_REDIS_URL"} | variables
    command = [sys.executable, "-m", "cutline", "demo", *map(str, arguments)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.terminate()


def run_demo(*arguments, status=0, **variables):
    with start_demo(*arguments, **variables) as run:
        out, err = run.communicate(timeout=120)
    assert run.returncode == status, err
    return out, err


def parse_top_rows(out):
    return re.findall(r"^ +\d +(player_\d+) +([\d,]+) +\d$", out, re.MULTILINE)


@pytest.mark.slow
def test_it_reports_a_board_that_agrees_with_a_full_sort_and_leaves_no_file(tmp_path):
    out, err = run_demo(
        "--players", 30_000, "--seed", 7, TMPDIR=str(tmp_path), CUTLINE_DATA_DIR=f"{tmp_path}/data"
    )

    population, totals = Population(30_000, 7), {}
    for player, points in population.play_first_games() + population.play_random_games(15_000):
        totals[player] = totals.get(player, 0) + points
    best = sorted(totals, key=totals.get, reverse=True)[:5]
    assert parse_top_rows(out) == [(player, f"{totals[player]:,}") for player in best]
    assert re.search(r"~[\d,]+ +40\.\d+% .* Top 50% +40\.\d+% +Top 50%", out)
    assert "Of 10,000 random players, 0 fell outside their bounds" in out
    assert ("TDIGEST" in out) == ("CMS" in out) == bool(find_module())
    board_bytes, set_bytes = map(
        float, re.findall(r"^(?:Cutline|plain sorted set) +\S+ +(\S+)$", out, re.MULTILINE)
    )
    version, ratio = re.search(r"On (\w+ [\d.]+), Cutline takes ([\d.]+)x the sorted set's", out).groups()
    assert float(ratio) == pytest.approx(board_bytes / set_bytes, abs=0.02)
    is_btree = version.startswith("Redis") and tuple(map(int, version.split()[1].split("."))) >= (8, 12)
    assert 20 < set_bytes < 40 if is_btree else 60 < set_bytes < 140
    assert err.count("#] 100%") == 3
    assert list(tmp_path.iterdir()) == []


def test_on_a_shared_server_it_removes_its_own_keys_and_no_others():
    with RedisServer({"requirepass": "hush-hush"}) as server:
        url = server.url.replace("//", "//:hush-hush@")
        with cutline.connect(url) as db:
            db.create_board(scenario.BOARD).submit("ada", 1)
        before = set(server.client.keys())
        out, err = run_demo("--players", 500, CUTLINE_REDIS_URL=url)
        assert set(server.client.keys()) == before
    assert f"Writing to {server.url} under cutline-demo-" in err
    assert "hush-hush" not in out + err
    assert "no t-digest or count-min" in out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_it_cleans_up_when_it_is_stopped_midway(number):
    with RedisServer() as server, start_demo("--players", 300_000, "--redis", server.url) as run:
        wait_until(lambda: server.client.dbsize() > 50)
        run.send_signal(number)
        assert run.wait(60) == 1
        assert server.client.keys() == []


def test_a_server_that_denies_memory_usage_gets_the_rest_of_the_report(restricted_url):
    out, _ = run_demo("--players", 1, "--redis", restricted_url)
    assert len(parse_top_rows(out)) == 1
    assert "Not measured" in out


@pytest.mark.slow
def test_serve_keeps_the_top_moving_until_it_is_stopped():
    with RedisServer() as server, start_demo("--serve", "--players", 300, "--redis", server.url) as run:
        site, query = re.search(r"(http://\S+)/\?(\S+)", run.stdout.readline()).groups()
        board = f"{site}/v1/boards/arena"
        with httpx.Client(trust_env=False) as client:
            assert client.get(f"{board}/standing?{query}").json()["badge"]
            periods = [period["name"] for period in client.get(board).json()["periods"]]
            assert "all" in periods and len(periods) >= 4
            first = client.get(f"{board}/top?period=daily").raise_for_status().json()
            wait_until(lambda: client.get(f"{board}/top?period=daily").raise_for_status().json() != first)
            admin_key = next(filter(None, map(find_generated_key, run.stderr)))
            assert client.delete(board).status_code == 401
            assert client.get(f"{board}/bans", headers={"authorization": f"Bearer {admin_key}"}).json() == []
            run.send_signal(signal.SIGINT)
            assert run.wait(60) == 0
            with pytest.raises(httpx.TransportError):
                client.get(board)
        assert server.client.keys() == []


def test_a_taken_port_is_refused_before_anything_is_loaded():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        _, err = run_demo("--serve", "--port", port, status=1)
    assert err.startswith(f"Error: cannot listen on port {port}")


def test_the_reference_ranking_breaks_ties_as_a_board_does(db):
    population = Population(2000, 3)
    board = db.create_board("ties", keep="sum")
    board.submit_many(population.play_first_games() + population.play_random_games(2000))
    rows = list(board.export())
    order = population.get_ranking()
    assert len({row.score for row in rows}) < 1800
    assert [row.player for row in rows] == [f"player_{number}" for number in order]
    assert np.allclose([row.top_percent for row in rows], population.get_top_percents(order))


@pytest.mark.parametrize("wrong", [{"rank": 2}, {"rank_low": 2}, {"top_percent_high": 99}])
def test_the_check_notices_a_wrong_answer(db, wrong):
    standing = db.create_board("one").submit("ada", 1)
    assert scenario.CheckedStanding(standing, 1, 100, None).is_within_bounds
    assert not scenario.CheckedStanding(
        msgspec.structs.replace(standing, **wrong), 1, 100, None
    ).is_within_bounds


def test_the_memory_usage_of_a_board_counts_all_its_keys():
    with RedisServer() as server, cutline.connect(server.url) as db:
        board = db.create_board("weighed", exact=100, shards=2)
        board.submit_many(Population(5000, 1).play_first_games())
        keys = [key for key in server.client.scan_iter() if "{catalog}" not in key]
        total_bytes = sum(server.client.memory_usage(key, samples=0) for key in keys)
        assert get_backend(board).driver.run(
            memory.measure_board_bytes(get_backend(board).view)
        ) == pytest.approx(total_bytes, rel=0.01)
