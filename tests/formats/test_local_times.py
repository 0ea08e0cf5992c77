"""An import converts local times with the same time-zone rules as periods and `submit`."""

import io
from datetime import datetime, timedelta

import pandas as pd
import pytest

from cutline import load_zone
from cutline.files import Limits, import_file, import_frame
from cutline.model.values import to_timestamp_us


@pytest.fixture
def read_times(read_rows):
    def read_cells(cells, zone="UTC", **options):
        text = "player,score,at\n" + "".join(f"p,1,{cell}\n" for cell in cells)
        rows = read_rows(text, time="at", limits=Limits(zone), select="time_us", **options)
        return [time_us for (time_us,) in rows]

    return read_cells


@pytest.mark.parametrize("clock", ["00:30", "23:30"])
def test_a_local_time_has_the_same_day_by_file_frame_and_submit(db, clock):
    local, zone = datetime.fromisoformat(f"2027-01-05 {clock}"), "America/Winnipeg"
    board = db.create_board("b", periods="daily", timezone=zone)
    import_file(db, "b", io.BytesIO(f"player,score,at\nfile,1,{local}\n".encode()), time="at")
    import_frame(db, "b", pd.DataFrame({"player": ["frame"], "score": [1], "at": [local]}), time="at")
    board.submit("submit", 1, at=(instant := local.replace(tzinfo=load_zone(zone))))
    found = {row.player: row.reached for row in board.period("2027-01-05").export()}
    assert found == dict.fromkeys(["file", "frame", "submit"], instant)


@pytest.mark.parametrize(
    ("zone", "first_day"),
    [
        ("America/New_York", "2025-03-08"),
        ("America/New_York", "2025-11-01"),
        ("America/New_York", "1883-11-17"),
        ("America/Havana", "2025-03-08"),
        ("America/Sao_Paulo", "2018-02-16"),
        ("Australia/Lord_Howe", "2025-04-05"),
        ("Europe/Dublin", "2025-10-25"),
        ("Pacific/Apia", "2011-12-29"),
    ],
)
def test_local_times_around_a_transition_match_the_zone(read_times, zone, first_day):
    start, rules = datetime.fromisoformat(first_day), load_zone(zone)
    times = [start + timedelta(minutes=15 * n, microseconds=-early) for n in range(288) for early in (0, 1)]
    times += [start - timedelta(days=50 * n) for n in range(200)]
    # A repeated time is its second occurrence, and a skipped time moves forward: both are the later instant.
    expected = [
        max(to_timestamp_us(time.replace(tzinfo=rules, fold=fold)) for fold in (0, 1)) for time in times
    ]
    assert read_times(times, zone) == expected


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        ("20250102 01", "%Y%m%d %H", "2025-01-02T06:00Z"),
        ("20250102 01+02", "%Y%m%d %H%z", "2025-01-01T23:00Z"),
        ("20250102 01 UTC", "%Y%m%d %H %Z", "2025-01-02T01:00Z"),
        ("20250102 01 Etc/GMT+10", "%Y%m%d %H %Z", "2025-01-02T11:00Z"),
        ("20270105 01 America/Winnipeg", "%Y%m%d %H %Z", "2027-01-05T06:00Z"),
        ("45659", "excel", "2025-01-02T05:00Z"),
        ("1735779600", "unix", "2025-01-02T01:00Z"),
        ("2021", None, "2021-01-01T05:00Z"),
        ("2021.0", None, "2021-01-01T05:00Z"),
    ],
)
def test_only_a_time_without_a_zone_takes_the_board_zone(read_times, cell, time_format, expected):
    found = read_times([cell], "America/New_York", time_format=time_format)
    assert found == [to_timestamp_us(datetime.fromisoformat(expected))]


def test_years_among_other_numbers_need_a_time_format(get_error_message):
    message = get_error_message("player,score,at\nada,1,1930\nbo,2,2245\n", time="at")
    assert "line 2" in message and "or %Y" in message
