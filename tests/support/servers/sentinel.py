"""A primary and its replicas, watched by one Sentinel."""

from support.servers.single import HOST, ClosingContext, RedisServer, wait_until


class _SentinelServer(RedisServer):
    def __init__(self, name, primary):
        self._monitor_directive = ("monitor", name, HOST, primary.port, 1)
        super().__init__()

    def start(self):
        # A sentinel takes few of a server's settings.
        self.settings = {"bind": HOST, "port": self.port, "sentinel": self._monitor_directive}
        super().start()


class SentinelGroup(ClosingContext):
    """`sentinel` monitors `servers` as the service `name`. Other arguments are those of `RedisServer`."""

    name = "boards"

    def __init__(self, settings=None, *, replicas=1, down_after_ms=1000, **options):
        self.servers, self.sentinel = [], None
        try:
            self.servers.append(first := RedisServer(settings, **options))
            for _ in range(replicas):
                self.servers.append(
                    RedisServer({**(settings or {}), "replicaof": (HOST, first.port)}, **options)
                )
                self.servers[-1].wait_until_synced()
            self.sentinel = _SentinelServer(self.name, first)
            self.url = f"redis+sentinel://{HOST}:{self.sentinel.port}/{self.name}"
            # Sentinel's default intervals, up to ten seconds, would dominate a test's time. A failover
            # requires the replica's report to be under five ping periods old, and requests one every second.
            self._execute("DEBUG", "info-period", 100, "ping-period", 400, "publish-period", 100)
            self._execute(
                "SET", self.name, "down-after-milliseconds", down_after_ms, "failover-timeout", 3000
            )
            if password := first.settings.get("requirepass"):
                self._execute("SET", self.name, "auth-pass", password)
            self.wait_until_stable()
        except BaseException:
            self.close()
            raise

    @property
    def primary(self):
        _, port = self._execute("GET-MASTER-ADDR-BY-NAME", self.name)
        return next(server for server in self.servers if server.port == int(port))

    @property
    def replicas(self):
        primary = self.primary
        return [server for server in self.servers if server is not primary]

    def kill_primary(self):
        """Kill the primary, wait for Sentinel to promote a replica, and return the killed server."""
        old = self.primary
        old.kill()
        wait_until(lambda: self.primary is not old, "the failover")
        return old

    def rejoin(self, server):
        server.settings["replicaof"] = (HOST, self.primary.port)
        server.start()
        server.wait_until_synced()
        self.wait_until_stable()

    def wait_until_stable(self):
        def is_stable():
            seen = self.sentinel.client.sentinel_slaves(self.name)
            ready = [r for r in seen if r["flags"] == "slave" and r["master-link-status"] == "ok"]
            return len(ready) == len(self.servers) - 1

        wait_until(is_stable, "Sentinel to see every replica")

    def close(self):
        for server in filter(None, [self.sentinel, *self.servers]):
            server.close()

    def _execute(self, *arguments):
        return self.sentinel.client.execute_command("SENTINEL", *arguments)
