"""The server version that every report states."""

import redis


def get_server_version(client: redis.Redis) -> str:
    """Return the server's name and version, such as "redis 8.12.2"."""
    info = client.info("server")
    return f"{info.get('server_name', 'redis')} {info.get('valkey_version', info['redis_version'])}"
