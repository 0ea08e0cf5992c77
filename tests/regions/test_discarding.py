"""No call deletes changes that another region or a journal lacks, unless it is told to discard them."""

import asyncio
import threading

import pytest

import cutline
import cutline.aio
from cutline import Conflict
from cutline.archive import archive
from cutline.journal import Journal
from cutline.regions import region_changes
from cutline.regions.seed import Seeder


def test_a_board_with_unrelayed_changes_is_dropped_only_with_discard(create_regions, tmp_path):
    region_group = create_regions(keep="sum")
    region_group["east"].submit("ada", 5)
    for arguments in ({}, {"discard_journal": True}):
        with pytest.raises(Conflict, match=r"'west' still lacks 1 changes.*discard=True"):
            region_group.dbs["east"].drop_board("arena", **arguments)
    with pytest.raises(Conflict, match="'west' still lacks"):
        archive(region_group["east"], tmp_path, delete=True)
    region_group["east"].submit("ada", 2)
    assert region_group.assert_converged() == {"all": {"ada": 7}}
    region_group.dbs["east"].drop_board("arena")
    region_group["west"].submit("ada", 1)

    async def drop_west():
        async with await cutline.aio.connect(region_group.urls["west"], prefix=region_group.prefix) as db:
            with pytest.raises(Conflict, match="'east' still lacks"):
                await db.drop_board("arena")
            await db.drop_board("arena", discard=True)

    asyncio.run(drop_west())
    assert region_group.dbs["east"].boards() == region_group.dbs["west"].boards() == []


@pytest.mark.parametrize("is_written_during_seed", [False, True])
def test_a_seed_over_an_undrained_journal_needs_discard(create_regions, monkeypatch, is_written_during_seed):
    monkeypatch.setattr(region_changes, "_JOURNAL_TIMEOUT_S", 0)
    region_group, copy_records = create_regions(keep="sum", journal=True), Seeder.copy_records
    with monkeypatch.context() as patch:
        if is_written_during_seed:
            patch.setattr(
                Seeder,
                "copy_records",
                lambda seeder: (copy_records(seeder), region_group["west"].submit("ada", 5)),
            )
        else:
            region_group["west"].submit("ada", 5)
        with pytest.raises(Conflict, match=r"in region 'west' still holds 1 changes.*discard=True"):
            region_group.relay.seed("arena", "west", "east")
    assert region_group["west"].submit("ada", 1).score == 6
    assert region_group["west"].info().shards[0].journal_backlog == 2
    # A seed that has failed halfway keeps its lease until the timeout.
    if not is_written_during_seed:
        region_group.relay.seed("arena", "west", "east", discard=True)
    assert region_group.assert_converged() == {"all": {"ada": 6}}


def test_a_seed_waits_for_a_journal_worker(create_regions, tmp_path):
    region_group, stop = create_regions(keep="sum", journal=True), threading.Event()
    region_group["west"].submit("ada", 5)

    def drain_until_stopped():
        with Journal(region_group.dbs["west"], tmp_path / "journal.sqlite") as journal:
            while not stop.wait(0.1):
                journal.drain()

    (worker := threading.Thread(target=drain_until_stopped)).start()
    try:
        region_group.relay.seed("arena", "west", "east")
    finally:
        stop.set()
        worker.join()
    assert region_group.assert_converged() == {"all": {"ada": 5}}
