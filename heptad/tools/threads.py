"""Threads for plain functions. They are daemons, unlike the standard pool's, so a stuck tool cannot block exit."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

_Ending = tuple[Any, BaseException | None]


class Threads:
    """Starts threads as they are needed, up to `size`. Use it from one event loop."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._started = 0
        self._unfinished = 0
        self._jobs: SimpleQueue[tuple[Callable[[], Any], contextvars.Context, asyncio.Future[_Ending]] | None]
        self._jobs = SimpleQueue()

    async def run(self, function: Callable[[], Any]) -> Any:
        if self._started <= self._unfinished and self._started < self._size:
            threading.Thread(target=self._work, name="heptad-tool", daemon=True).start()
            self._started += 1
        self._unfinished += 1
        ending: asyncio.Future[_Ending] = asyncio.get_running_loop().create_future()
        self._jobs.put((function, contextvars.copy_context(), ending))
        value, error = await ending
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        for _ in range(self._started):
            self._jobs.put(None)
        self._started = 0

    def _work(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job  # an idle thread must not keep a result alive

    def _do(self, function: Callable[[], Any], context: contextvars.Context, ending: asyncio.Future[_Ending]) -> None:
        try:
            result: _Ending = (None if ending.cancelled() else context.run(function), None)
        except BaseException as error:
            result = (None, error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            ending.get_loop().call_soon_threadsafe(self._finish, ending, result)

    def _finish(self, ending: asyncio.Future[_Ending], result: _Ending) -> None:
        self._unfinished -= 1
        if not ending.cancelled():
            ending.set_result(result)
