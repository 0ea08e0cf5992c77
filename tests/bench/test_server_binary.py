"""The benchmarks, `scratch` and the test servers run the executable that the user selects."""

import pytest
import redis

from cutline import UnsuitableServer
from cutline.server import scratch
from support.servers import (
    LocalCluster,
    SentinelGroup,
    get_redis70_binary,
    get_redis_binary,
    get_valkey_binary,
)

MEMORY = "memory --players 300 --ids numeric --no-modules"


def test_the_flag_overrides_the_variable_and_reports_name_the_version(bench, monkeypatch):
    monkeypatch.setenv("CUTLINE_SERVER_BINARY", str(get_redis70_binary().path))
    assert "Memory, on redis 7.0." in bench(MEMORY).stdout
    assert "Memory, on valkey 9." in bench(MEMORY, "--server-binary", get_valkey_binary().path).stdout


def test_the_flag_is_rejected_with_a_redis_url(bench, plain_url):
    result = bench(MEMORY, "--server-binary", get_redis_binary().path, "--redis", plain_url, status=2)
    assert "cannot be combined with --redis" in result.stderr


@pytest.mark.parametrize(
    ("script", "message"),
    [("echo 'Redis server v=6.2.14'", "is redis 6.2, expected redis 7.0"), ("exit 1", "not an executable")],
)
def test_an_unusable_binary_is_an_error_and_has_no_fallback(tmp_path, script, message):
    path = tmp_path / "redis-server"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    with pytest.raises(UnsuitableServer, match=message), scratch(binary=path):
        pass


def test_clusters_and_sentinel_groups_run_the_selected_binary(monkeypatch, request):
    monkeypatch.setenv("CUTLINE_SERVER_BINARY", str(get_redis70_binary().path))
    get_redis_binary.cache_clear()
    request.addfinalizer(get_redis_binary.cache_clear)
    with LocalCluster(primaries=1) as cluster, SentinelGroup(replicas=0) as group:
        for url in (cluster.url, group.sentinel.url, group.servers[0].url):
            with redis.Redis.from_url(url) as client:
                assert client.info("server")["redis_version"].startswith("7.0.")
