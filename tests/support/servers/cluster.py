"""A Redis Cluster, with the operations that an administrator performs on one."""

from support.servers.programs import is_redis_8_12_or_later
from support.servers.single import HOST, ClosingContext, RedisServer, wait_until

SLOT_COUNT = 16384


class ClusterNode(RedisServer):
    def get_role_settings(self):
        # Clients are told of a replica only once something, if only a ping, has been replicated to it.
        settings = {
            "cluster-enabled": "yes",
            "cluster-port": self.reserve_port(),
            "repl-ping-replica-period": 1,
        }
        if is_redis_8_12_or_later(self.binary):
            # It requires TLS on the bus unless this is set. The bus listens on loopback only.
            settings["cluster-bus-port-protected-mode"] = "no"
        return settings

    def cluster(self, *arguments):
        """Run a `CLUSTER` subcommand, and return its unparsed reply."""
        return self.client.execute_command("CLUSTER", *arguments)

    @property
    def id(self):
        return self.cluster("MYID")

    @property
    def is_primary(self):
        return self.client.info("replication")["role"] == "master"

    def get_slot_map(self):
        return sorted((first, last, owner[1]) for first, last, owner, *_ in self.cluster("SLOTS"))


class _TlsNode(ClusterNode):
    def get_role_settings(self):
        return {**super().get_role_settings(), "port": 0, "tls-port": self.port, "tls-cluster": "yes"}


class LocalCluster(ClosingContext):
    """A cluster of `primaries` with `replicas` each. Other arguments are those of `RedisServer`.

    With `tls`, the settings must name the certificates.
    """

    def __init__(self, settings=None, *, primaries=3, replicas=0, tls=False, **options):
        self._node_class = _TlsNode if tls else ClusterNode
        self._settings, self._options = settings, options
        self.nodes = []
        try:
            for index in range(primaries):
                node = self._create_node()
                node.cluster(
                    "ADDSLOTSRANGE",
                    SLOT_COUNT * index // primaries,
                    SLOT_COUNT * (index + 1) // primaries - 1,
                )
                node.cluster("SET-CONFIG-EPOCH", index + 1)
            followers = [(self._create_node(), primary) for primary in self.nodes[:primaries] * replicas]
            self._meet_nodes()
            for node, primary in followers:
                node.cluster("REPLICATE", primary.id)
            for node, _ in followers:
                node.wait_until_synced()
            self.wait_until_stable()
        except BaseException:
            self.close()
            raise
        self.url = self.nodes[0].url

    @property
    def primaries(self):
        return [node for node in self.nodes if node.running and node.is_primary]

    def get_replicas(self, primary):
        running = (node for node in self.nodes if node.running)
        return [
            node for node in running if node.client.info("replication").get("master_port") == primary.port
        ]

    def get_slot_owner(self, slot):
        queried_node = next(node for node in self.nodes if node.running)
        port = next(port for first, last, port in queried_node.get_slot_map() if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def add_node(self):
        """Add a primary that owns no slots."""
        node = self._create_node()
        self._meet_nodes()
        self.wait_until_stable()
        return node

    def move_slot(self, slot, target, *, keys_per_step=100, between_steps=lambda: None):
        """Migrate `slot` key by key, in the steps that `redis-cli --cluster reshard` takes."""
        source = self.get_slot_owner(slot)
        target.cluster("SETSLOT", slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", slot, "MIGRATING", target.id)
        raw = {"NEVER_DECODE": True}
        while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, keys_per_step, **raw):
            between_steps()
            source.client.execute_command("MIGRATE", HOST, target.port, "", 0, 60_000, "KEYS", *keys)
        for node in [target, source, *(n for n in self.primaries if n not in (source, target))]:
            node.cluster("SETSLOT", slot, "NODE", target.id)
        self.wait_until_stable()

    def move_slot_atomically(self, slot, target):
        """Migrate `slot` atomically, which needs Redis 8.4 or later."""
        target.cluster("MIGRATION", "IMPORT", slot, slot)
        wait_until(lambda: self.get_slot_owner(slot) is target, f"slot {slot} to move")
        self.wait_until_stable()

    def fail_over(self, replica):
        """Perform a planned failover, which loses no writes."""
        replica.cluster("FAILOVER")
        wait_until(lambda: replica.is_primary, "the replica to take over")

    def wait_until_replicated(self):
        """Wait until all nodes report every node as a primary with slots or as a synced replica."""

        def is_replicated():
            views = [node.cluster("SLOTS") for node in self.nodes]
            listed = [{each[1] for _, _, *group in view for each in group} for view in views]
            owners = {owner[1] for _, _, owner, *_ in views[0]}
            return all(len(ports) == len(self.nodes) for ports in listed) and owners == {
                node.port for node in self.primaries
            }

        wait_until(is_replicated, "every replica to be listed")
        for node in self.nodes:
            if not node.is_primary:
                node.wait_until_synced()
        self.wait_until_stable()

    def wait_until_stable(self):
        """Wait until every running node serves requests, and all agree on the slot map."""

        def is_stable():
            running = [node for node in self.nodes if node.running]
            serving = all("cluster_state:ok" in node.cluster("INFO") for node in running)
            return serving and all(node.get_slot_map() == running[0].get_slot_map() for node in running)

        wait_until(is_stable, "the cluster to settle")

    def close(self):
        for node in self.nodes:
            node.close()

    def _create_node(self):
        self.nodes.append(self._node_class(self._settings, **self._options))
        return self.nodes[-1]

    def _meet_nodes(self):
        # Gossip would also introduce every pair of nodes, but takes seconds.
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                node.cluster("MEET", HOST, other.port, other.settings["cluster-port"])
        ids = [node.id for node in self.nodes]

        def have_met():
            views = [node.cluster("NODES") for node in self.nodes]
            return all("handshake" not in view and all(id in view for id in ids) for view in views)

        wait_until(have_met, "the nodes to meet")
