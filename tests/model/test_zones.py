"""Time-zone rules come from the `tzdata` package, whatever zone files the host has."""

import os
import subprocess
import sys
from datetime import datetime, timedelta
from importlib.resources import files

import pytest

from cutline import InvalidInput, Options, load_zone


def test_host_zone_files_are_ignored_and_the_search_path_is_unchanged(tmp_path):
    (tmp_path / "America").mkdir()
    (tmp_path / "America/New_York").write_bytes(files("tzdata").joinpath("zoneinfo/Asia/Tokyo").read_bytes())
    program = """
import datetime, zoneinfo
from cutline.model.calendar import Calendar
print(*Calendar(["daily"], "America/New_York").get_periods_at(1_735_779_600_000_000))
print(datetime.datetime.fromtimestamp(1_735_779_600, zoneinfo.ZoneInfo("America/New_York")).date())
"""
    environment = os.environ | {"PYTHONTZPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["2025-01-01", "2025-01-02"]


def test_load_zone_has_the_rules_of_the_required_tzdata_release():
    assert datetime(2027, 1, 5, tzinfo=load_zone("America/Winnipeg")).utcoffset() == timedelta(hours=-5)


@pytest.mark.parametrize("name", ["localtime", "posixrules", "right/UTC", "America", "../zones", "", 5, []])
def test_a_name_that_is_no_iana_zone_is_refused(name):
    with pytest.raises(InvalidInput, match="must name an IANA zone"):
        Options().replace({"timezone": name})
