"""Reads addresses and credentials from a URL or a redis-py client, and makes connections from them."""

from typing import Any
from urllib.parse import unquote, urlsplit

import redis
import redis.asyncio
from redis.exceptions import RedisError

from cutline.errors import InvalidInput, UnsuitableServer
from cutline.transport.redispy.discovery import (
    Address,
    TopologyReader,
    build_cluster_reader,
    build_sentinel_reader,
)

#: Settings that belong to the caller's pool. Our connections must not inherit them.
_POOL_SETTINGS = (
    "maint_",
    "orig_",
    "oss_",
    "retry",
    "health_check",
    "redis_connect_func",
    "parser_class",
    "connection_pool",
)
_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_SENTINEL_PORT = 26379


class ConnectionFactory:
    """Creates its own connections, so it cannot exhaust the pool of the caller's client.

    The connections never retry by themselves, and always use RESP2 with undecoded bytes.
    """

    def __init__(self, target: object, *, asynchronous: bool, attempt_timeout_s: float) -> None:
        #: Reads which node serves each slot. It is None for a single server.
        self.topology_reader: TopologyReader | None = None
        self.clustered = False
        #: Whether the client came from Sentinel's `slave_for`.
        self.prefers_replicas = False
        self._redis_module: Any = redis.asyncio if asynchronous else redis
        self._attempt_timeout_s = attempt_timeout_s
        if isinstance(target, str):
            self._init_from_url(target)
        elif isinstance(target, self._redis_module.RedisCluster):
            self._init_from_cluster(target)
        elif isinstance(target, self._redis_module.Redis):
            self._init_from_pool(target.connection_pool)
        else:
            kind = f"{type(target).__module__}.{type(target).__name__}"
            raise InvalidInput(f"expected a URL or a {self._redis_module.__name__} client, not {kind}", "url")

    def create_connection(self, node: Address | None, socket_timeout_s: float | None) -> Any:
        """Return an unopened connection to `node`, or with None to the configured server."""
        settings = self._settings | {
            "protocol": 2,
            "decode_responses": False,
            "socket_timeout": socket_timeout_s,
            "socket_connect_timeout": socket_timeout_s,
        }
        if node is not None:
            settings["host"], settings["port"] = node
        return self._connection_class(**settings)

    def join_cluster(self, seeds: list[Address] | None = None, address_remap: Any = None) -> TopologyReader:
        """Use `seeds`, or else the configured server, as the seed nodes of a cluster."""
        if "path" in self._settings:
            raise UnsuitableServer(
                "this server is part of a cluster: connect by host and port, not by socket"
            )
        seeds = seeds or [(self._settings.get("host", "localhost"), self._settings.get("port", 6379))]
        self.topology_reader = build_cluster_reader(
            seeds, self._get_auth_settings(), self._attempt_timeout_s, address_remap
        )
        self.clustered = True
        return self.topology_reader

    def _init_from_url(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        if scheme.lower() not in _SCHEMES or not rest:
            raise InvalidInput(f"a Redis URL starts with {', '.join(f'{s}://' for s in _SCHEMES)}", "url")
        try:
            if scheme.lower().endswith("+sentinel"):
                self._init_from_sentinel_url(scheme.partition("+")[0], rest)
            else:
                self._init_from_pool(self._redis_module.ConnectionPool.from_url(url))
            self.create_connection(None, None)
        except InvalidInput:
            raise
        except ValueError, TypeError, RedisError:
            # The parser's own message may quote a piece of the password.
            raise InvalidInput(
                "bad Redis URL: check its port and the options after '?', and percent-encode any of "
                "/ ? # @ [ ] in its password",
                "url",
            ) from None

    def _init_from_sentinel_url(self, scheme: str, rest: str) -> None:
        rest, _, query = rest.partition("?")
        authority, _, path = rest.partition("/")
        credentials, _, hosts = authority.rpartition("@")
        service, _, db = path.partition("/")
        parsed = [urlsplit(f"//{host}") for host in hosts.split(",")]
        sentinels = [(each.hostname, each.port or _SENTINEL_PORT) for each in parsed if each.hostname]
        if not service or not sentinels or not (db or "0").isdigit():
            raise InvalidInput(
                "a Sentinel URL is redis+sentinel://[user:password@]host:port[,host:port]/service[/db]", "url"
            )
        self._init_from_pool(
            self._redis_module.ConnectionPool.from_url(f"{scheme}://{credentials}@/{db}?{query}")
        )
        auth_settings = self._get_auth_settings()
        for name in ("username", "password"):
            auth_settings[name] = self._settings.pop(f"sentinel_{name}", None)
        self.topology_reader = build_sentinel_reader(
            sentinels, unquote(service), auth_settings, self._attempt_timeout_s
        )

    def _init_from_cluster(self, cluster: Any) -> None:
        manager = cluster.nodes_manager
        seeds = list(manager.startup_nodes.values())
        # An asyncio node is its own pool.
        is_pool = hasattr(seeds[0], "connection_class")
        self._init_from_pool(
            seeds[0] if is_pool else cluster.get_primaries()[0].redis_connection.connection_pool
        )
        self.join_cluster([(node.host, node.port) for node in seeds], manager.address_remap)

    def _init_from_pool(self, pool: Any) -> None:
        self._connection_class = pool.connection_class
        self._settings = {
            name: value
            for name, value in pool.connection_kwargs.items()
            if not name.startswith(_POOL_SETTINGS)
        }
        if sentinel := getattr(pool, "sentinel_manager", None):
            # The pool's connection class would query Sentinel with no deadline, and outlast a failover.
            self._connection_class = (
                self._redis_module.SSLConnection if self._uses_tls else self._redis_module.Connection
            )
            sentinel_settings = [client.connection_pool.connection_kwargs for client in sentinel.sentinels]
            self.topology_reader = build_sentinel_reader(
                [(settings["host"], settings["port"]) for settings in sentinel_settings],
                pool.service_name,
                sentinel.sentinel_kwargs,
                self._attempt_timeout_s,
                min_other_sentinels=sentinel.min_other_sentinels,
                force_master_ip=sentinel._force_master_ip,  # noqa: SLF001
            )
            self.prefers_replicas = not pool.is_master

    @property
    def _uses_tls(self) -> bool:
        return issubclass(self._connection_class, self._redis_module.SSLConnection)

    def _get_auth_settings(self) -> dict[str, Any]:
        return {**self._settings, "ssl": self._uses_tls}
