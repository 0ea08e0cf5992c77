"""Discovers the topology through redis-py: a cluster's slot table, or the primary that Sentinel names."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, NodesManager
from redis.crc import REDIS_CLUSTER_HASH_SLOTS
from redis.retry import Retry

type Address = tuple[str, int]
#: Each slot's primary, followed by its replicas.
type SlotOwners = Mapping[int, tuple[Address, ...]]
#: Reads the slot owners, given the known nodes and those among them that failed recently.
type TopologyReader = Callable[[Collection[Address], Collection[Address]], SlotOwners]
_AUTH_SETTINGS = ("username", "password", "credential_provider", "client_name", "ssl")


def _build_client_settings(auth_settings: Mapping[str, Any], timeout_s: float) -> dict[str, Any]:
    auth = {
        name: value
        for name, value in auth_settings.items()
        if name in _AUTH_SETTINGS or name.startswith("ssl_")
    }
    limits = {
        "socket_timeout": timeout_s,
        "socket_connect_timeout": timeout_s,
        "retry": Retry(NoBackoff(), 0),
    }
    return {**auth, **limits, "protocol": 2}


def build_cluster_reader(
    seeds: Iterable[Address], auth_settings: Mapping[str, Any], timeout_s: float, address_remap: Any = None
) -> TopologyReader:
    seed_nodes = set(seeds)

    def read_topology(known: Collection[Address], failed: Collection[Address]) -> SlotOwners:
        nodes = seed_nodes.union(known)
        manager = NodesManager(
            [ClusterNode(*node) for node in nodes.difference(failed) or nodes],  # type: ignore[no-untyped-call]
            require_full_coverage=False,
            address_remap=address_remap,
            **_build_client_settings(auth_settings, timeout_s),
        )
        manager.close()
        # The slots of a range share one list, and there are 16,384 slots to go through.
        lists = {id(group): group for group in manager.slots_cache.values()}
        groups = {key: tuple((node.host, node.port) for node in group) for key, group in lists.items()}
        return {slot: groups[id(group)] for slot, group in manager.slots_cache.items()}

    return read_topology


class _Sentinel(redis.Sentinel):
    def filter_slaves(self, slaves: Iterable[Any]) -> Any:
        # A replica that has yet to sync would answer as if there were no boards.
        synced = [each for each in slaves if each["master-link-status"] == "ok"]
        return super().filter_slaves(synced)  # type: ignore[no-untyped-call]


def build_sentinel_reader(
    sentinels: Iterable[Address],
    service: str,
    auth_settings: Mapping[str, Any],
    timeout_s: float,
    **options: Any,
) -> TopologyReader:
    sentinel = _Sentinel(
        sentinels, sentinel_kwargs=_build_client_settings(auth_settings, timeout_s), **options
    )

    def read_topology(known: Collection[Address], failed: Collection[Address]) -> SlotOwners:
        try:
            group: Any = (sentinel.discover_master(service), *sentinel.discover_slaves(service))
        finally:
            for client in sentinel.sentinels:
                client.close()
        return dict.fromkeys(range(REDIS_CLUSTER_HASH_SLOTS), group)

    return read_topology
