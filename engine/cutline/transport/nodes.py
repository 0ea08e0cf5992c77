"""Which node serves a slot, and how to open a connection to it. Both drivers share this."""

from typing import Any

from cutline.transport.redispy import redis_errors
from cutline.transport.redispy.connection_factory import ConnectionFactory
from cutline.transport.redispy.discovery import Address
from cutline.transport.topology import Topology

#: An address from the topology, or None for the one server that the client was given.
type Node = Address | None

_SENTINEL_REFRESH_S = 2.0


class NodeRouter:
    def __init__(
        self, target: object, *, asynchronous: bool, replicas: bool, attempt_timeout_s: float
    ) -> None:
        self._connection_factory = factory = ConnectionFactory(
            target, asynchronous=asynchronous, attempt_timeout_s=attempt_timeout_s
        )
        self._use_replicas = replicas or factory.prefers_replicas
        self.clustered = factory.clustered
        self.topology = (
            None
            if factory.topology_reader is None
            else Topology(factory.topology_reader, replicas=self._use_replicas)
        )

    def join_cluster(self) -> None:
        """Use the configured server as the seed node of a cluster."""
        if not self.clustered:
            self.topology = Topology(self._connection_factory.join_cluster(), replicas=self._use_replicas)
            self.clustered = True

    def get_node(self, slot: int) -> Node:
        if self.topology is None:
            return None
        if self.uses_sentinel:
            # A partitioned primary keeps replying after it has been replaced, and only Sentinel knows.
            self.topology.refresh_if_older(_SENTINEL_REFRESH_S)
        return self.topology.node_by_slot.get(slot)

    @property
    def uses_sentinel(self) -> bool:
        return self.topology is not None and not self.clustered

    def get_other_slot(self, slot: int) -> int:
        """Return another slot of the same node, or `slot` if the node has no other."""
        table = {} if self.topology is None else self.topology.node_by_slot
        return next((each for each in table if each != slot and table[each] == table.get(slot)), slot)

    def list_node_slots(self) -> list[int]:
        """Return one slot for each node that calls go to."""
        table = {} if self.topology is None else self.topology.node_by_slot
        return list({node: slot for slot, node in table.items()}.values()) or [0]

    def create_connection(self, node: Node, socket_timeout_s: float | None) -> Any:
        return self._connection_factory.create_connection(node, socket_timeout_s)

    def get_handshake(self) -> bytes | None:
        """Return the command that a new connection must send first. `check_handshake` checks its reply."""
        if self.uses_sentinel:
            # ROLE is among the commands that an ACL user is often denied.
            return None if self._use_replicas else b"INFO replication\r\n"
        return b"READONLY\r\n" if self._use_replicas and self.clustered else None

    def check_handshake(self, reply: bytes | Exception) -> None:
        """Raise on a primary that Sentinel has demoted, which would serve stale reads without an error."""
        if isinstance(reply, Exception):
            raise reply
        if b"role:slave" in reply:
            raise redis_errors.ReadOnlyError("the server that Sentinel named is no longer the primary")

    def handle_disconnect(self) -> None:
        """Make Sentinel clients look up the primary: one that restarted may not know it was replaced."""
        if self.uses_sentinel:
            raise redis_errors.ReadOnlyError(
                "the primary closed a connection, so Sentinel has to be asked again"
            )
