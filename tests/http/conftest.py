"""Two services with no configured key, on a single server and on a cluster. Each test has its own board."""

import uuid

import pytest

import cutline
from support.servers.api import ApiServer


def _run_service(url):
    prefix = f"t{uuid.uuid4().hex[:10]}"
    # A long timeout, so that a busy test machine is not taken for a slow Redis.
    with (
        ApiServer("--timeout", 20, redis_url=url, prefix=prefix) as api,
        cutline.connect(url, prefix=prefix) as db,
    ):
        api.db = db
        yield api
        assert "Traceback" not in api.log


@pytest.fixture(scope="session")
def single_api(default_url):
    yield from _run_service(default_url)


@pytest.fixture(scope="session")
def cluster_api(cluster_url):
    yield from _run_service(cluster_url)


@pytest.fixture(params=["single", "cluster"])
def api(request):
    return request.getfixturevalue(f"{request.param}_api")


@pytest.fixture
def name():
    return f"b{uuid.uuid4().hex[:10]}"


@pytest.fixture
def path(name):
    return f"/v1/boards/{name}"
