"""Validation of region names."""

import re
import reprlib
from collections.abc import Iterable

from cutline.errors import InvalidInput

MAX_REGIONS = 8
REGION_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}"


def check_region(name: object, field: str = "region") -> str:
    if not isinstance(name, str) or not re.fullmatch(REGION_NAME_PATTERN, name):
        problem = (
            f"a region's name is 1 to 32 letters, digits, hyphens and underscores, not {reprlib.repr(name)}"
        )
        raise InvalidInput(problem, field)
    return name


def parse_regions(names: Iterable[object]) -> tuple[str, ...]:
    regions = tuple(sorted({check_region(name, "regions") for name in names}))
    if regions and not 2 <= len(regions) <= MAX_REGIONS:
        raise InvalidInput(
            f"a board has 2 to {MAX_REGIONS} regions, or none, and not {len(regions)}", "regions"
        )
    return regions
