"""An adapter that lets one test run against both the blocking and the asyncio client."""

import inspect
from collections.abc import AsyncGenerator

import cutline


class BlockingAdapter:
    """An asyncio database or board, called as if it were a blocking one."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        attribute = getattr(self._target, name)
        if not inspect.ismethod(attribute):
            return attribute
        return lambda *args, **kwargs: self._resolve(attribute(*args, **kwargs))

    def _resolve(self, result):
        if inspect.iscoroutine(result):
            result = self._runner.run(result)
        if isinstance(result, AsyncGenerator):
            return self._iterate(result)
        return BlockingAdapter(result, self._runner) if isinstance(result, cutline.aio.Board) else result

    def _iterate(self, stream):
        step = self._runner.get_loop().run_until_complete
        try:
            while True:
                yield step(anext(stream))
        except StopAsyncIteration:
            return
        finally:
            if not self._runner.get_loop().is_closed():
                step(stream.aclose())


def unwrap_client(client):
    return client._target if isinstance(client, BlockingAdapter) else client
