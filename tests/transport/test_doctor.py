import json
import os
import time
from contextlib import closing

import pytest

import cutline
from cutline.client.backend import get_backend
from cutline.transport.diagnosis import diagnose_servers
from cutline.transport.settings import ConnectionSettings
from support.servers import HOST, LocalCluster, RedisServer, get_module_path, wait_until
from support.workload import run_cli


def run_checks(url, **options):
    with closing(cutline.Database(url, ConnectionSettings(**options))) as db:
        return get_backend(db).driver.run(diagnose_servers(get_backend(db).session))


def find_problems(url, **options):
    return {
        finding.check: (finding.level, finding.message)
        for finding in run_checks(url, **options)
        if finding.level != "ok"
    }


@pytest.fixture
def healthy_server():
    settings = {"aof-load-truncated": "no"}
    with (
        RedisServer(settings, durable=True) as primary,
        RedisServer({"replicaof": (HOST, primary.port)}) as replica,
    ):
        replica.wait_until_synced()
        wait_until(lambda: primary.client.info("replication")["slave0"]["state"] == "online")
        primary.replica = replica
        yield primary


def test_a_healthy_server_passes_every_check(healthy_server):
    result = run_cli("doctor", "--strict", "--json", "--redis", healthy_server.url)
    levels = {finding["check"]: finding["level"] for finding in json.loads(result.stdout)}
    assert levels.keys() >= {"eviction", "persistence", "modules", "replicas", "clock"}
    assert (set(levels.values()), result.returncode) == ({"ok"}, 0)


@pytest.mark.parametrize(
    ("setting", "value", "check", "level"),
    [
        ("maxmemory-policy", "allkeys-lru", "eviction", "fail"),
        ("maxmemory", 1, "memory", "fail"),
        ("appendonly", "no", "persistence", "warn"),
        ("appendfsync", "no", "persistence", "warn"),
        ("aof-load-truncated", "yes", "torn-log", "warn"),
    ],
)
def test_each_bad_setting_is_found_and_named(healthy_server, setting, value, check, level):
    healthy_server.client.config_set(setting, value)
    found = find_problems(healthy_server.url)
    assert list(found) == [check]
    assert found[check][0] == level and setting in found[check][1]


def test_lost_replication_is_found_from_both_ends(healthy_server):
    healthy_server.restart()
    healthy_server.replica.client.config_set("masterauth", "wrong")
    healthy_server.client.client_kill_filter(_type="replica")
    wait_until(lambda: find_problems(healthy_server.url).get("replicas", [None])[0] == "warn")
    wait_until(lambda: find_problems(healthy_server.replica.url)["replicas"][0] == "fail")


def test_a_skewed_clock_is_found(healthy_server):
    level, message = find_problems(healthy_server.url, clock=lambda: time.time() + 3600)["clock"]
    assert level == "warn" and "behind this machine" in message


def test_what_a_managed_service_hides_is_unknown_and_not_a_pass(server):
    server.client.config_set("appendonly", "yes")
    url = server.add_user("tenant", "tenant-secret", "-config")
    assert find_problems(url)["torn-log"][0] == "unknown"


@pytest.mark.slow
def test_a_node_without_the_module_of_the_others_fails():
    with LocalCluster(primaries=2) as cluster:
        cluster.nodes[0].settings["loadmodule"] = get_module_path()
        cluster.nodes[0].restart()
        failed = [
            (finding.server, finding.check) for finding in run_checks(cluster.url) if finding.level == "fail"
        ]
        assert failed == [(f"{HOST}:{cluster.nodes[1].port}", "modules")]


def test_the_exit_status_distinguishes_failures_from_warnings(server):
    assert run_cli("doctor", "--redis", server.url).returncode == 0
    assert run_cli("doctor", "--strict", "--redis", server.url).returncode == 1
    server.client.config_set("maxmemory-policy", "allkeys-lru")
    result = run_cli("doctor", "--redis", server.url)
    assert result.returncode == 1 and "fail    eviction" in result.stdout


@pytest.mark.slow
def test_the_server_commands_report_and_stop_the_embedded_server(tmp_path):
    env = {**os.environ, "CUTLINE_DATA_DIR": str(tmp_path), "CUTLINE_REDIS_URL": ""}
    try:
        assert run_cli("server", "status", env=env).stdout.startswith("Not running")
        assert "the embedded server" in run_cli("doctor", env=env).stdout
        assert json.loads(run_cli("server", "status", "--json", env=env).stdout)["running"]
    finally:
        stop_result = run_cli("server", "stop", env=env)
    assert stop_result.stdout.startswith("Stopped")
    assert run_cli("server", "stop", env=env).stdout.startswith("No server")
