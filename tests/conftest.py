"""Servers shared by the whole run. Each starts on first use, once per worker.

Tests are isolated by `prefix`. A test that reconfigures, kills or flushes a server starts its own.
"""

import asyncio
import os
import shutil
import uuid

import pytest
import redis.asyncio

import cutline
from cutline.server import find_module
from cutline.server.binary import SERVER_BINARY_VARIABLE, get_requested_binary
from support.clients import BlockingAdapter
from support.leaks import find_leaked_keys
from support.servers import FaultProxy, LocalCluster, RedisServer, get_redis70_binary, get_valkey_binary
from support.servers.programs import skip_or_fail


def pytest_addoption(parser):
    parser.addoption(
        "--server-binary",
        metavar="PATH",
        help=f"The redis-server to test, as --server-binary=PATH. Default: ${SERVER_BINARY_VARIABLE}.",
    )


def pytest_configure(config):
    try:
        binary = get_requested_binary(config.getoption("server_binary"))
    except cutline.UnsuitableServer as error:
        raise pytest.UsageError(str(error)) from error
    if binary:
        # Workers and subprocesses inherit the absolute path.
        os.environ[SERVER_BINARY_VARIABLE] = str(binary.path)


def pytest_report_header():
    binary = get_requested_binary()
    return [f"server: {binary.release} at {binary.path}"] if binary else []


@pytest.fixture(scope="session")
def plain_url():
    with RedisServer() as server:
        yield server.url


@pytest.fixture(scope="session")
def stack_url():
    with RedisServer(modules=True) as server:
        yield server.url


@pytest.fixture(scope="session")
def cluster_url():
    with LocalCluster() as cluster:
        yield cluster.url


@pytest.fixture(scope="session")
def stack_cluster_url():
    with LocalCluster(modules=True) as cluster:
        yield cluster.url


@pytest.fixture(scope="session")
def valkey_url():
    with RedisServer(binary=get_valkey_binary()) as server:
        yield server.url


@pytest.fixture(scope="session")
def redis70_url():
    with RedisServer(binary=get_redis70_binary()) as server:
        yield server.url


@pytest.fixture(scope="session")
def restricted_url():
    """Yield the URL of an ACL user without the commands that managed services deny."""
    with RedisServer() as server:
        yield server.add_user("tenant", "tenant-secret", "-config", "-memory", "-object", "-keys")


@pytest.fixture(scope="session")
def default_url(request):
    """Return the URL that `db` uses: a server with the modules, if the platform has them."""
    return request.getfixturevalue("stack_url" if find_module() else "plain_url")


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def db(default_url, prefix):
    database = cutline.connect(default_url, prefix=prefix)
    yield database
    database.close()
    assert find_leaked_keys(default_url, prefix) == []


@pytest.fixture(scope="session")
def find_program():
    """Return a function that finds a program on PATH. A missing one skips the test, or fails it in CI."""

    def find(*names):
        for name in names:
            if path := shutil.which(name):
                return path
        return skip_or_fail(f"needs {names[0]} on PATH")

    return find


@pytest.fixture(params=["blocking", "asyncio"])
def client_kind(request):
    return request.param


@pytest.fixture
def package(client_kind):
    """Return the redis-py package, blocking or asyncio, whose clients `connect` accepts."""
    return redis if client_kind == "blocking" else redis.asyncio


@pytest.fixture
def connect(client_kind):
    """Run a test on both clients. Like the blocking `connect`, both check the server immediately."""
    opened = []
    with asyncio.Runner() as runner:

        def open_database(target, **options):
            if client_kind == "blocking":
                opened.append(cutline.connect(target, **options))
            else:
                database = runner.run(cutline.aio.connect(target, **options).__aenter__())
                opened.append(BlockingAdapter(database, runner))
            return opened[-1]

        yield open_database
        for database in opened:
            database.close()


@pytest.fixture
def server():
    """Start a private server, which the test may reconfigure or kill."""
    with RedisServer() as started:
        yield started


@pytest.fixture
def proxy(server):
    with FaultProxy(server.url) as started:
        yield started


@pytest.fixture
def save_file(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def save(content, name="scores.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
