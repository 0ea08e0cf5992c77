"""A file is counted once, whichever regions import it."""

import pytest

from cutline import ImportOverlap
from cutline.regions import route
from cutline.regions.replicas import RegionReplica
from support.import_sources import Importer, generate_rows, interrupt_import, sum_rows

LOG = generate_rows(1500, seed=3, player_count=200)


@pytest.fixture
def get_importer(tmp_path):
    return lambda region_group, region: Importer(region_group.dbs[region], tmp_path, board="arena")


def test_the_relay_delivers_the_history(create_regions, get_importer):
    regions = create_regions(("east", "west", "south"), keep="sum", shards=2)
    get_importer(regions, "east").import_rows(LOG[:2])
    regions.assert_converged()
    assert get_importer(regions, "west").import_rows(LOG[:2]).rows_applied == 0
    assert get_importer(regions, "west").import_rows(LOG[:200]).rows_applied == 198
    regions.assert_converged()
    with pytest.raises(ImportOverlap, match=r"in region '(east|west)'"):
        get_importer(regions, "south").import_rows(LOG[100:300])
    assert get_importer(regions, "south").import_rows(LOG[:300]).rows_applied == 100
    assert regions.assert_converged() == {"all": sum_rows(LOG[:300])}


def test_the_history_does_not_arrive_before_the_rows(create_regions, get_importer, monkeypatch):
    regions = create_regions(keep="sum")
    get_importer(regions, "east").import_rows(LOG)
    monkeypatch.setattr(route, "_CHANGES_PER_CALL", 1)
    east, west = (RegionReplica.open(name, regions.dbs[name], "arena") for name in ("east", "west"))
    assert 0 < route.ReplicationRoute(east, west).relay_batch() < len(LOG)
    assert get_importer(regions, "west").import_rows(LOG[:1]).rows_applied == 1


def test_a_seed_brings_the_history_to_a_region_that_has_lost_its_data(create_regions, get_importer):
    regions = create_regions(keep="sum")
    get_importer(regions, "east").import_rows(LOG[:100])
    regions.assert_converged()
    regions.dbs["east"].drop_board("arena")
    regions.relay.seed("arena", "east", "west")
    assert get_importer(regions, "east").import_rows(LOG[:150]).rows_applied == 50
    assert regions.assert_converged() == {"all": sum_rows(LOG[:150])}


def test_an_interrupted_import_stops_other_regions_and_resumes_after_a_seed(create_regions, get_importer):
    regions = create_regions(keep="sum")
    with pytest.raises(KeyboardInterrupt):
        get_importer(regions, "east").import_rows(LOG, progress=interrupt_import)
    regions.assert_converged()
    with pytest.raises(ImportOverlap, match="was incomplete"):
        get_importer(regions, "west").import_rows(LOG)
    regions.relay.seed("arena", "east", "west")
    assert 0 < get_importer(regions, "east").import_rows(LOG).rows_applied < len(LOG)
    regions.assert_converged()
    assert get_importer(regions, "west").import_rows(LOG).rows_applied == 0
    assert regions.assert_converged() == {"all": sum_rows(LOG)}
