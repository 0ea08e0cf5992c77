"""Cancelling an asyncio call with parallel parts leaves no task behind, and logs nothing."""

import asyncio
import gc

import pytest

import cutline

CALLS = {
    "submit_many": lambda board: board.submit_many((n, n) for n in range(3000)),
    "standings": lambda board: board.standings(range(300)),
    "snapshot": lambda board: board.snapshot(),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("server_url", ["plain_url", "cluster_url"])
def test_cancelling_at_any_loop_iteration_logs_nothing(request, prefix, server_url, call):
    reports = []

    async def cancel_repeatedly(url):
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: reports.append(context["message"])
        )
        async with cutline.aio.connect(url, prefix=prefix) as database:
            board, cancelled_count = await database.create_board("arena", shards=4), 0
            for iteration_count in range(1, 10):
                task = asyncio.create_task(CALLS[call](board))
                for _ in range(iteration_count):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                cancelled_count += task.cancelled()
            assert cancelled_count and (await board.submit("ada", 10_000)).rank == 1
        assert asyncio.all_tasks() == {asyncio.current_task()}
        del task
        gc.collect()

    asyncio.run(cancel_repeatedly(request.getfixturevalue(server_url)))
    assert reports == []
