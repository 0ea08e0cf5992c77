"""A game's traffic: 100 reads to 1 write, and 90% of the reads on the top.

    locust -f locustfile.py --host http://127.0.0.1:8000

Keys come from CUTLINE_WRITE_KEY and CUTLINE_READ_KEY. This file needs Locust and nothing of Cutline.
"""

import os
import random
from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any
from urllib.parse import quote

import requests
from locust import FastHttpUser, events, task
from locust.env import Environment
from locust.exception import StopTest
from locust.runners import WorkerRunner

_BATCH_ROWS = 1000


def _build_auth_header(variable: str) -> dict[str, str]:
    key = os.environ.get(variable)
    return {"Authorization": f"Bearer {key}"} if key else {}


_READ_HEADERS = _build_auth_header("CUTLINE_READ_KEY")
_WRITE_HEADERS = _build_auth_header("CUTLINE_WRITE_KEY")


def _generate_score() -> int:
    return 1 + int(random.lognormvariate(6.5, 1.0))


def _get_board_path(options: Any) -> str:
    return f"/v1/boards/{quote(options.board, safe='')}"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--board", default="load-test", help="The board that gets the synthetic scores.")
    parser.add_argument("--players", type=int, default=100_000, help="Their ids are player_0 and up.")
    parser.add_argument(
        "--fill", action=BooleanOptionalAction, default=True, help="First create the board and its players."
    )


def fill_board(environment: Environment, **_: Any) -> None:
    options: Any = environment.parsed_options
    if not options.fill or isinstance(environment.runner, WorkerRunner):
        return
    url = str(environment.host).rstrip("/") + _get_board_path(options)

    def send(method: str, path: str, body: Any) -> Any:
        response = requests.request(method, url + path, json=body, headers=_WRITE_HEADERS, timeout=60)
        if not response.ok:
            raise StopTest(f"could not fill the board: {response.status_code} {response.text}")
        return response.json()

    if send("PUT", "", {})["info"]["players"] >= options.players:
        return
    for start in range(0, options.players, _BATCH_ROWS):
        numbers = range(start, min(start + _BATCH_ROWS, options.players))
        send(
            "POST",
            "/scores/batch",
            {"scores": [{"player": f"player_{n}", "score": _generate_score()} for n in numbers]},
        )


events.init_command_line_parser.add_listener(add_options)  # type: ignore[no-untyped-call]
events.test_start.add_listener(fill_board)  # type: ignore[no-untyped-call]


class Gamer(FastHttpUser):
    def on_start(self) -> None:
        self._options = self.environment.parsed_options
        self._board = _get_board_path(self._options)

    def _pick_player(self) -> str:
        return f"player_{random.randrange(self._options.players)}"

    def _read(self, name: str, path: str) -> None:
        self.client.get(self._board + path, name=name, headers=dict(_READ_HEADERS))

    @task(90)
    def get_top(self) -> None:
        self._read("top", "/top?n=10")

    @task(5)
    def get_standing(self) -> None:
        self._read("standing", f"/players/{self._pick_player()}")

    @task(5)
    def get_percentile(self) -> None:
        self._read("percentile", f"/percentile?score={_generate_score()}")

    @task(1)
    def submit_score(self) -> None:
        game = {"player": self._pick_player(), "score": _generate_score()}
        self.client.post(f"{self._board}/scores", name="submit", json=game, headers=dict(_WRITE_HEADERS))
