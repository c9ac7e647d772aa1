"""While a queue is full, its callers' requests should take as little as they can from the runs that are accepted."""

import asyncio
import time

from heptad.errors import Overloaded

_REFUSING_S = 0.2
_GATHERING_S = 0.05
_OVER_AFTER_S = 2.0


class Flood:
    """Begins each time that Redis refuses a run."""

    def __init__(self, why: str) -> None:
        self._why, self._began = why, time.monotonic()
        self._gathered: asyncio.Event | None = None

    @property
    def is_over(self) -> bool:
        return time.monotonic() - self._began > _OVER_AFTER_S

    async def hold(self) -> None:
        """Requests go on in bunches, which cost far less each. At first they are refused, without asking Redis."""
        if self._gathered is None or self._gathered.is_set():
            self._gathered = asyncio.Event()
            asyncio.get_running_loop().call_later(_GATHERING_S, self._gathered.set)
        await self._gathered.wait()
        if time.monotonic() - self._began < _REFUSING_S:
            raise Overloaded(self._why)
