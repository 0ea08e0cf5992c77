"""Real servers on loopback for the tests. Each is a context manager, and none outlives the test run."""

from support.servers.cluster import LocalCluster
from support.servers.programs import get_module_path, get_redis70_binary, get_redis_binary, get_valkey_binary
from support.servers.proxy import FaultProxy
from support.servers.sentinel import SentinelGroup
from support.servers.single import HOST, RedisServer, wait_until
from support.servers.tls import TlsServer

__all__ = [
    "HOST",
    "FaultProxy",
    "LocalCluster",
    "RedisServer",
    "SentinelGroup",
    "TlsServer",
    "get_module_path",
    "get_redis70_binary",
    "get_redis_binary",
    "get_valkey_binary",
    "wait_until",
]
