"""The requests of each scenario, as bytes on the wire. Both services get the very same ones."""

from collections.abc import Callable
from functools import partial

from cutline.demo.population import Population

BOARD = "arena"
_TOP_COUNT = 10


def _build_get_request(path: str) -> str:
    return f"GET /v1/boards/{BOARD}/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


def _build_submit_request(player: str, score: int, write_key: str, query: str = "") -> str:
    body = f'{{"player":"{player}","score":{score}}}'
    return (
        f"POST /v1/boards/{BOARD}/scores{query} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Authorization: Bearer {write_key}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )


SCENARIOS: dict[str, Callable[[str, int, str], str]] = {
    "standing": lambda player, *_: _build_get_request(f"players/{player}"),
    "submit": _build_submit_request,
    "percentile": lambda _, score, __: _build_get_request(f"percentile?score={score}"),
    "top": lambda *_: _build_get_request(f"top?n={_TOP_COUNT}"),
    "write": partial(_build_submit_request, query="?standing=false"),
}
#: The locustfile's traffic.
MIX_SCENARIO = "mix"
#: Those that the Flask service answers too.
SCENARIO_NAMES = ("standing", "submit", "percentile", "top", MIX_SCENARIO)


def build_requests(scenario: str, population: Population, count: int, write_key: str) -> list[bytes]:
    """Build `count` requests, each for a new game by a random player."""
    return [SCENARIOS[scenario](*game, write_key).encode() for game in population.play_random_games(count)]
