import pytest

from support.regions import RegionGroup
from support.servers import RedisServer


@pytest.fixture(scope="module")
def urls():
    with RedisServer() as east, RedisServer() as west, RedisServer() as south:
        yield {"east": east.url, "west": west.url, "south": south.url}


@pytest.fixture
def create_regions(urls, prefix):
    """Return a function that creates a board in the given regions, by default two."""
    groups = []

    def create_group(regions=("east", "west"), **options):
        groups.append(RegionGroup(urls, prefix, regions, options))
        return groups[-1]

    yield create_group
    for group in groups:
        group.close()
