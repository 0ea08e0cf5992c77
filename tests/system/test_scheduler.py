"""The maintenance scheduler of a long-running promoter."""

from datetime import UTC, datetime, timedelta

import pytest

import cutline
from cutline.client.backend import get_backend
from cutline.ops.maintenance.scheduler import MaintenanceScheduler


@pytest.mark.parametrize(("boards", "days", "shards"), [(60, 1, 1), (1, 200, 16)])
def test_an_idle_scheduler_sleeps_enough_to_stay_under_100_commands_a_second(server, boards, days, shards):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    with cutline.connect(server.url) as db:
        for number in range(boards):
            board = db.create_board(f"b{number}", periods=["daily"], shards=shards)
            board.submit_many(cutline.Entry(n, 1, start + timedelta(days=n)) for n in range(days))
        db.promote()
        backend = get_backend(db)
        scheduler = MaintenanceScheduler(backend.session, 0)
        before = server.client.info("stats")["total_commands_processed"]
        rest_s = sum(backend.driver.run(scheduler.run_tick()).delay_s for _ in range(2 * boards))
        assert 0 < server.client.info("stats")["total_commands_processed"] - before < 100 * rest_s


def test_the_scheduler_finds_due_tasks_on_any_board(db):
    boards = [db.create_board(f"b{number}", exact=10) for number in range(5)]
    for board in boards:
        board.submit_many((n, n) for n in range(300))
        board.configure(exact=100)
    backend = get_backend(db)
    scheduler = MaintenanceScheduler(backend.session, 0)
    for _ in range(20):
        assert backend.driver.run(scheduler.run_tick()).failures == []
    assert [board.info().shards[0].due for board in boards] == [None] * 5
