"""The only source of time-zone rules: the `tzdata` package.

`ZoneInfo(name)` prefers the operating system's zone files, and DuckDB has rules of its own. Each is updated
on its own schedule, so they can disagree on the date of an instant.
"""

from datetime import UTC, tzinfo
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from cutline.errors import InvalidInput


@cache
def list_zone_names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text("utf-8").split())


def load_zone(name: str) -> tzinfo:
    """Return the IANA time zone `name` with the rules that boards use, independent of the host's rules."""
    if name == "UTC":
        return UTC
    if not isinstance(name, str) or name not in list_zone_names():
        raise InvalidInput(
            f"timezone must name an IANA zone, as 'Europe/Paris' does, not {name!r}", "timezone"
        )
    return _read_zone(name)


@cache
def _read_zone(name: str) -> ZoneInfo:
    with files("tzdata").joinpath("zoneinfo", *name.split("/")).open("rb") as stream:
        return ZoneInfo.from_file(stream, key=name)
