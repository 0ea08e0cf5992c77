"""What the adapter assumes of redis-py's internals. A release of redis-py that breaks it fails here first."""

import asyncio

import pytest
import redis
import redis.asyncio

from cutline.transport.effects import pack_command
from cutline.transport.redispy import SLOTS, key_slot, redis_errors
from cutline.transport.redispy.connection_factory import ConnectionFactory
from cutline.transport.redispy.connections import AsyncConnection, BlockingConnection
from support.servers import wait_until


class ConnectionAdapter:
    """One synchronous interface to a blocking or an asyncio connection."""

    def __init__(self, target, runner):
        self.run = runner.run if runner else lambda result: result
        opened = ConnectionFactory(target, asynchronous=bool(runner), attempt_timeout_s=2).create_connection(
            None, 2
        )
        self.run(opened.connect())
        self.connection = AsyncConnection(opened) if runner else BlockingConnection(opened, 2)
        self.timeouts = () if runner else (2,)

    def execute(self, *commands):
        replies = []
        self.connection.send(b"".join(map(pack_command, commands)), *self.timeouts)
        self.run(self.connection.receive(replies, len(commands), *self.timeouts * 2))
        return replies

    def is_open(self):
        return self.run(self.connection.is_open())


@pytest.fixture
def open_connection(client_kind):
    with asyncio.Runner() as runner:
        opened = []

        def open_adapter(target):
            opened.append(ConnectionAdapter(target, runner if client_kind == "asyncio" else None))
            return opened[-1]

        yield open_adapter
        for connection in opened:
            connection.run(connection.connection.disconnect())


def test_replies_are_resp2_in_bytes_whatever_the_client_was_set_to(
    open_connection, package, plain_url, prefix
):
    connection = open_connection(package.Redis.from_url(plain_url, decode_responses=True, protocol=3))
    large_value = bytes(3_000_000)
    assert connection.execute(("HSET", prefix, "a", large_value), ("HGETALL", prefix), ("DEL", prefix)) == [
        1,
        [b"a", large_value],
        1,
    ]


def test_an_error_reply_is_returned_in_order_as_its_exception(open_connection, plain_url):
    connection = open_connection(plain_url)
    unknown, busy, pong = connection.execute(
        ("EVALSHA", "0" * 40, 0), ("EVAL", "return redis.error_reply('BUSY now')", 0), ("PING",)
    )
    assert isinstance(unknown, redis_errors.NoScriptError) and busy.status_code == "BUSY" and pong == b"PONG"
    assert connection.connection.errors == [unknown, busy]
    assert connection.execute(("PING",)) and not connection.connection.errors


def test_a_closed_connection_is_detected_before_anything_is_sent(open_connection, server):
    connection = open_connection(server.url)
    assert connection.is_open()
    server.client.client_kill_filter(_id=connection.execute(("CLIENT", "ID"))[0])
    wait_until(lambda: not connection.is_open(), "the hang-up")


def test_a_command_whose_reply_is_lost_is_not_sent_again(open_connection, package, server, proxy):
    connection = open_connection(package.Redis(port=int(proxy.url.rpartition(":")[2])))
    proxy.drop_replies(1, matching=b"INCR")
    with pytest.raises(redis_errors.ConnectionError):
        connection.execute(("INCR", "n"))
    assert server.client.get("n") == "1"


def test_a_new_timeout_applies_to_an_open_socket(plain_url, prefix):
    connection = ConnectionAdapter(plain_url, None).connection
    connection.send(pack_command(("BLPOP", prefix, 1)), 2)
    with pytest.raises(redis_errors.TimeoutError):
        connection.receive([], 1, 0, 0.01)


def test_a_cluster_client_leads_to_the_owner_of_every_slot(package, client_kind, cluster_url):
    client = package.RedisCluster.from_url(cluster_url)
    factory = ConnectionFactory(client, asynchronous=client_kind == "asyncio", attempt_timeout_s=2)
    owners = factory.topology_reader(set(), set())
    assert factory.clustered and len(owners) == SLOTS
    host, port = owners[key_slot(b"a{tag}")][0]
    with redis.Redis(host, port) as owner:
        assert owner.execute_command("CLUSTER KEYSLOT", "a{tag}") == key_slot(b"a{tag}")
        assert owner.get("a{tag}") is None


def test_a_sentinel_client_gives_its_role_without_a_connection(package, client_kind):
    watchers = package.Sentinel([("127.0.0.1", 1)], force_master_ip="127.0.0.1")
    factories = [
        ConnectionFactory(client, asynchronous=client_kind == "asyncio", attempt_timeout_s=1)
        for client in (watchers.master_for("main"), watchers.slave_for("main"))
    ]
    assert [factory.prefers_replicas for factory in factories] == [False, True]
    assert all(factory.topology_reader and not factory.clustered for factory in factories)
