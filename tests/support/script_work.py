"""Counts the work of the scripts that a server runs."""

import redis


def get_max_commands_per_script(url, run):
    """Return the most commands that any one script calls during `run()`."""
    client, command_counts = redis.Redis.from_url(url), [0]
    with redis.Redis.from_url(url).monitor() as monitor:
        run()
        client.echo("finished")
        while b"finished" not in (line := monitor.connection.read_response(disable_decoding=True))[-12:]:
            if b" lua] " in line[:40]:
                command_counts[-1] += 1
            else:
                command_counts.append(0)
    return max(command_counts)
