from support.leaks import find_keys_containing
from support.servers.api import ApiServer


def test_segments_are_written_read_and_moved(api, name, path):
    http = api.http
    assert http.put(path, json={"segments": ["country"], "segment_exact": 5}).status_code == 200
    rows = [{"player": n, "score": n, "segments": {"country": "a:b" if n % 2 else "DE"}} for n in range(6)]
    assert http.post(f"{path}/scores/batch", json={"scores": rows}).json() == {"applied": 6}

    def get_top_players(segment):
        return [row["player"] for row in http.get(f"{path}/top", params={"segment": segment}).json()]

    assert (
        get_top_players("country:DE"),
        get_top_players("country:a:b"),
        get_top_players("country:none"),
    ) == (
        ["4", "2", "0"],
        ["5", "3", "1"],
        [],
    )
    http.post(f"{path}/scores", json={"player": "ada", "score": -1, "segments": {"country": "DE"}})
    assert get_top_players("country:DE") == ["4", "2", "0", "ada"]
    segment_standing = http.get(f"{path}/players/4?segments=true").json()["segments"]["country"]
    assert segment_standing == http.get(f"{path}/players/4?segment=country:DE").json() and (
        segment_standing["rank"],
        segment_standing["total"],
    ) == (
        1,
        4,
    )
    assert http.get(f"{path}/players/5?segment=country:DE").status_code == 404
    assert "Top 25%" in http.get(f"{path}/badge.svg?player=4&segment=country:DE").text
    assert http.get(f"{path}/distribution?segment=country:DE").json()["total"] == 4

    assert http.post(f"{path}/move", json={"player": 5, "segments": {"country": "DE"}}).status_code == 204
    assert http.post(f"{path}/move", json={"player": "bo", "segments": {"country": "DE"}}).status_code == 404
    assert http.get(f"{path}/segments?dimension=country").json() == {"DE": 5, "a:b": 2}
    assert [x["total"] for x in http.get(f"{path}/breakdown?dimension=country").json()] == [5, 2]

    assert http.get(f"{path}/top?segment=age:20").json()["field"] == "segments"
    assert http.get(f"{path}/top?segment=country").status_code == 400
    assert http.post(f"{path}/scores?segment=country:DE", json={"player": 1, "score": 1}).status_code == 400
    api.db.board(name).configure(segments=["country", "age"])
    assert http.put(f"{path}/players/1", json={"score": 9, "segments": {"age": 20}}).status_code == 200
    assert get_top_players("age:20") == ["1"]


def test_a_rate_limited_write_registers_no_value(db, default_url, prefix):
    board = db.create_board("arena", segments="club")
    with ApiServer("--write-rate", "1/600", "--timeout", 20, redis_url=default_url, prefix=prefix) as api:
        rows = [{"player": "ada", "score": 1, "segments": {"club": club}} for club in ("kept", "refused")]
        assert [api.http.post("/v1/boards/arena/scores", json=row).status_code for row in rows] == [200, 429]
    assert board.segment_counts("club") == {"kept": 1}
    assert find_keys_containing(default_url, prefix, b"refused") == []
