"""Waiting for runs to end or to need a person, at the cost of one future each."""

import asyncio
from contextlib import suppress

import msgspec

from heptad.errors import HeptadError
from heptad.mailbox import spawn
from heptad.store.store import Store

_LOOK_EVERY_S = 1.0
_HEARD_WITHIN_S = 0.1  # the view of a run that has just ended is on its way, and saves reading its journal
Signal = asyncio.Future[str | None]  # the view of a run that has ended, or None to say "look"


class Watch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._signals: dict[str, list[Signal]] = {}
        self._looker: asyncio.Task[None] | None = None

    def expect(self, key: str) -> Signal:
        """Call this before the look or the request that it follows up, so that nothing falls between."""
        if self._looker is None:
            self._looker = spawn(self._look_now_and_then())
            for partition in self._store.partitions:
                partition.channels.listen("settled", self._hear)
        signal = asyncio.get_running_loop().create_future()
        self._signals.setdefault(key, []).append(signal)
        return signal

    def forget(self, key: str, signal: Signal) -> None:
        if signal in (signals := self._signals.get(key, [])):
            signals.remove(signal)
            if not signals:
                del self._signals[key]

    def close(self) -> None:
        if self._looker:
            self._looker.cancel()

    def _hear(self, message: bytes) -> None:
        if not message:
            spawn(self._look(list(self._signals)))
            return
        for key, view in msgspec.msgpack.decode(message):
            self._tell(key, view or None)

    def _tell(self, key: str, view: str | None) -> None:
        for signal in self._signals.pop(key, ()):
            if not signal.done():
                signal.set_result(view)

    async def _look_now_and_then(self) -> None:
        while True:
            before = set(self._signals)
            await asyncio.sleep(_LOOK_EVERY_S)
            await self._look([key for key in self._signals if key in before], _HEARD_WITHIN_S)

    async def _look(self, keys: list[str], patience_s: float = 0) -> None:
        if not keys:
            return
        with suppress(HeptadError):
            moving = await self._store.everywhere({"op": "moving", "runs": keys})
            await asyncio.sleep(patience_s)
            for key in set(keys).difference(*moving):
                self._tell(key, None)
