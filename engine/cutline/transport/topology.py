"""The client's table of the node that serves each slot, and its refresh."""

import math
import os
import random
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future

from cutline.transport.redispy.discovery import Address, TopologyReader

_FAILED_NODE_TTL_S = 30.0


class Topology:
    """The node that this client sends each slot's calls to."""

    def __init__(self, reader: TopologyReader, *, replicas: bool) -> None:
        self.node_by_slot: dict[int, Address] = {}
        self.primaries: dict[int, Address] = {}
        self._reader = reader
        self._use_replicas = replicas
        self._known_nodes: set[Address] = set()
        self._failed_at: dict[Address, float] = {}
        # Clients spread over the replicas. Each stays with one replica, so that its reads are monotonic.
        self._replica_seed = random.SystemRandom().randrange(1 << 30)
        self._refreshed_at = math.inf
        self._pending_refresh: tuple[int, Future[Exception | None]] | None = None

    def mark_failed(self, node: Address) -> None:
        self._failed_at[node] = time.monotonic()

    def is_failed(self, node: Address) -> bool:
        return time.monotonic() - self._failed_at.get(node, -math.inf) < _FAILED_NODE_TTL_S

    def refresh_if_older(self, seconds: float) -> None:
        """Start a refresh, without waiting for it, if the last one began more than `seconds` ago."""
        if time.monotonic() - self._refreshed_at > seconds:
            self.refresh()

    def refresh(self) -> Future[Exception | None]:
        """Start a refresh, or join the running one. The future's result is None or the error.

        redis-py tries node after node with no overall timeout. On a separate thread, it cannot block a caller
        past the deadline, and the blocking and the asyncio driver can share it.
        """
        pending, self._refreshed_at = self._pending_refresh, time.monotonic()
        if pending is None or pending[0] != os.getpid() or pending[1].done():
            pending = os.getpid(), Future()
            pending[1].set_running_or_notify_cancel()
            threading.Thread(
                target=self._read_topology, args=pending[1:], name="cutline-topology", daemon=True
            ).start()
            self._pending_refresh = pending
        return pending[1]

    def _read_topology(self, future: Future[Exception | None]) -> None:
        failed = set(filter(self.is_failed, list(self._failed_at)))
        try:
            owners = self._reader(self._known_nodes, failed)
        except Exception as error:
            # The excluded nodes may be the ones that have recovered.
            self._failed_at = {}
            return future.set_result(error)
        chosen = {group: self._choose_node(group, failed) for group in set(owners.values())}
        self._known_nodes = {node for group in chosen for node in group}
        self.primaries = {slot: group[0] for slot, group in owners.items()} if self._use_replicas else {}
        self.node_by_slot = {slot: chosen[group] for slot, group in owners.items()}
        return future.set_result(None)

    def _choose_node(self, group: tuple[Address, ...], failed: Collection[Address]) -> Address:
        replicas = sorted(node for node in group[1:] if self._use_replicas and node not in failed)
        return replicas[self._replica_seed % len(replicas)] if replicas else group[0]
