"""One behaviour suite for both clients and every kind of server."""

import asyncio
import zlib

import pytest

import cutline
from support.clients import BlockingAdapter
from support.clock import SettableClock
from support.leaks import connect_raw, find_leaked_keys

#: The fixture that gives the URL, the client, and the options that every board gets.
SETUPS = {
    "modules": ("stack_url", "blocking", {}),
    "plain-asyncio": ("plain_url", "asyncio", {}),
    "sharded": ("plain_url", "blocking", {"shards": 4}),
    "cluster-asyncio": ("cluster_url", "asyncio", {"shards": 5}),
    "cluster-modules": ("stack_cluster_url", "blocking", {"shards": 3}),
    "valkey": ("valkey_url", "blocking", {}),
    "redis-7.0": ("redis70_url", "blocking", {}),
    "restricted": ("restricted_url", "blocking", {}),
}
#: Every test runs on all set-ups. It is marked as slow except on these and on one of the others.
_MAIN_SETUPS = ("modules", "sharded", "cluster-asyncio")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    others = [name for name in SETUPS if name not in _MAIN_SETUPS]

    def has_extra_setup(item):
        params = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        has_explicit_setup = any(
            mark.name == "parametrize" and "setup" in mark.args[0] for mark in item.iter_markers()
        )
        if has_explicit_setup or params.get("setup") not in others:
            return False
        case = item.nodeid.replace(params["setup"], "")
        return params["setup"] != others[zlib.crc32(case.encode()) % len(others)]

    for item in filter(has_extra_setup, items):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(params=SETUPS)
def setup(request):
    fixture, client, options = SETUPS[request.param]
    return request.getfixturevalue(fixture), client, options


@pytest.fixture
def clock():
    return SettableClock()


@pytest.fixture
def connect(setup, prefix, clock):
    """Return a function that opens another connection to the test's database."""
    url, client, _ = setup
    opened = []
    with asyncio.Runner() as runner:

        def open_database(**options):
            options = {"prefix": prefix, "clock": clock, **options}
            if client == "asyncio":
                opened.append(BlockingAdapter(cutline.aio.connect(url, **options), runner))
            else:
                opened.append(cutline.connect(url, **options))
            return opened[-1]

        yield open_database
        for database in opened:
            database.close()


@pytest.fixture
def db(connect, setup, prefix):
    yield connect()
    assert find_leaked_keys(setup[0], prefix) == []


@pytest.fixture
def create_board(db, setup):
    """Return a function that creates a board with the setup's options. Each is audited on teardown."""
    names = []

    def create(name="arena", audited=True, **options):
        if audited:
            names.append(name)
        return db.create_board(name, **setup[2] | options)

    yield create
    for name in set(names) & set(db.boards()):
        report = db.board(name).audit()
        assert report.ok and report.complete, report


@pytest.fixture
def raw_client(setup):
    """Yield a redis-py client of the same server or cluster."""
    with connect_raw(setup[0]) as client:
        yield client


@pytest.fixture(params=[10_000, 1], ids=["inside", "outside"])
def exact(request):
    """Run a test inside the exact tier, and outside it."""
    return request.param
