"""The server programs under test. They come from conda-forge, into the user's cache, on first use.

`--server-binary=PATH` or CUTLINE_SERVER_BINARY replaces the default one, in clusters and Sentinel groups too.
"""

import os
from functools import cache

import pytest

from cutline.errors import UnsuitableServer
from cutline.server import find_binary, find_module
from cutline.server.binary import DEFAULT_SPEC, get_requested_binary, install_conda_binary


@cache
def get_redis_binary():
    return get_requested_binary() or get_default_binary()


@cache
def get_default_binary():
    try:
        return install_conda_binary(DEFAULT_SPEC)
    except UnsuitableServer:
        return find_binary()


@cache
def get_valkey_binary():
    return _install_or_skip("valkey-server >=9,<10")


@cache
def get_redis70_binary():
    return _install_or_skip("redis-server 7.0.*")


@cache
def get_module_path():
    return find_module() or skip_or_fail("the t-digest and count-min module needs the `stack` extra")


def is_redis_8_12_or_later(binary):
    """That release packs large sorted sets into B+ trees, and protects the cluster bus."""
    return binary.release.flavor == "redis" and (binary.release.major, binary.release.minor) >= (8, 12)


def _install_or_skip(spec):
    try:
        return install_conda_binary(spec)
    except UnsuitableServer as error:
        return skip_or_fail(str(error))


def skip_or_fail(reason):
    # CI sets this, so that a failed download cannot turn a whole kind of server into skipped tests.
    if os.environ.get("CUTLINE_REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)
