"""A conventional leaderboard service: Flask, a sorted set, and one redis-py call for each command.

It has the routes of `cutline serve`, so one load generator drives both. It checks no key and no input.
"""

import os
from typing import Any

import redis
from flask import Flask, abort, request

_Json = dict[str, Any]


def create_app() -> Flask:
    app = Flask(__name__)
    client: Any = redis.Redis.from_url(os.environ["BASELINE_REDIS_URL"], decode_responses=True)

    def build_standing(board: str, rank: int) -> _Json:
        total = client.zcard(board)
        return {"rank": rank, "total": total, "top_percent": 100 * rank / total}

    @app.get("/readyz")
    def check_ready() -> _Json:
        return {"ready": client.ping()}

    @app.get("/v1/boards/<board>/players/<player>")
    def get_standing(board: str, player: str) -> _Json:
        ahead = client.zrevrank(board, player)
        if ahead is None:
            abort(404)
        return {"player": player, **build_standing(board, ahead + 1)}

    @app.post("/v1/boards/<board>/scores")
    def submit_score(board: str) -> _Json:
        body = request.get_json()
        client.zadd(board, {body["player"]: body["score"]}, gt=True)
        return get_standing(board, body["player"])

    @app.get("/v1/boards/<board>/percentile")
    def get_percentile(board: str) -> _Json:
        return build_standing(board, client.zcount(board, request.args["score"], "+inf"))

    @app.get("/v1/boards/<board>/top")
    def get_top(board: str) -> list[_Json]:
        rows = client.zrevrange(board, 0, int(request.args["n"]) - 1, withscores=True)
        return [{"player": name, "score": score, "rank": rank} for rank, (name, score) in enumerate(rows, 1)]

    return app
