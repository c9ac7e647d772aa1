"""One Redis server: operations travel to its script through a mailbox, and are resent until they are answered."""

import asyncio
import time
from collections.abc import Callable
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

import msgspec
import redis.asyncio as redis
from redis.exceptions import BusyLoadingError, NoScriptError, ReadOnlyError, RedisError, ResponseError

from heptad.errors import StackError, Unavailable
from heptad.mailbox import Mailbox
from heptad.store.channels import Channels, bare_connection

KEY_FORMAT = 1
PATIENCE_S = 10.0  # for a caller who can be told to try again; far less than the time that ids stay known
_SOCKET_TIMEOUT_S = 10.0
_RECONNECT_S = 0.1

Op = dict[str, Any]
OnReply = Callable[[Any], None]
_Letter = tuple[Op, OnReply, float | None]


@cache
def script() -> str:
    parts = sorted(files("heptad.store").joinpath("lua").iterdir(), key=lambda part: part.name)
    return "\n".join(part.read_text() for part in parts)


def key_prefix(number: int) -> str:
    return f"heptad:{KEY_FORMAT}:{{{number}}}:"


class Partition:
    def __init__(self, url: str, number: int) -> None:
        self.number, self.prefix = number, key_prefix(number)
        self.redis = redis.Redis.from_url(url, protocol=2, socket_timeout=_SOCKET_TIMEOUT_S, socket_connect_timeout=2)
        self._connection = bare_connection(url)  # one batch is under way at a time
        self._sha = sha1(script().encode(), usedforsecurity=False).hexdigest()
        self._mailbox: Mailbox[_Letter] = Mailbox(self._send)
        self.channels = Channels(url, self.prefix)
        self._closed = False

    def post(self, op: Op, on_reply: OnReply = lambda reply: None) -> None:
        """Resend for as long as it takes. `on_reply` gets the reply, or an exception if the script failed."""
        self._mailbox.post((op, on_reply, None))

    def call(self, op: Op, patience_s: float | None = PATIENCE_S) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()

        def resolve(reply: Any) -> None:
            if not future.done():
                future.set_exception(reply) if isinstance(reply, Exception) else future.set_result(reply)

        self._mailbox.post((op, resolve, patience_s and time.monotonic() + patience_s))
        return future

    async def _send(self, batch: list[_Letter]) -> None:
        while batch and not self._closed:
            try:
                packed = await self._evaluate(msgspec.msgpack.encode([op for op, _, _ in batch]))
            except (RedisError, OSError) as error:
                if isinstance(error, ResponseError) and not _passes(error):
                    return self._answer(batch, [StackError(f"Redis refused Heptad's script: {error}")] * len(batch))
                await self._connection.disconnect(nowait=True)  # after a failover, the address leads elsewhere
                now = time.monotonic()
                expired = [letter for letter in batch if letter[2] and letter[2] < now]
                batch = [letter for letter in batch if not (letter[2] and letter[2] < now)]
                self._answer(expired, [Unavailable(f"Redis cannot be reached: {error} Try again.") for _ in expired])
                await asyncio.sleep(_RECONNECT_S)
            else:
                return self._answer(batch, msgspec.msgpack.decode(packed))
        return None

    async def _evaluate(self, ops: bytes) -> Any:
        async with asyncio.timeout(_SOCKET_TIMEOUT_S):
            try:
                await self._connection.send_command("EVALSHA", self._sha, 1, self.prefix, ops, check_health=False)
                return await self._connection.read_response(disable_decoding=True)
            except NoScriptError:
                await self._connection.send_command("EVAL", script(), 1, self.prefix, ops, check_health=False)
                return await self._connection.read_response(disable_decoding=True)

    @staticmethod
    def _answer(batch: list[_Letter], replies: list[Any]) -> None:
        for (op, on_reply, _), reply in zip(batch, replies, strict=True):
            try:
                on_reply(StackError(f"Redis failed at {op['op']}: {reply['error']}") if type(reply) is dict else reply)
            except Exception as error:
                asyncio.get_running_loop().call_exception_handler({"message": "Reply lost", "exception": error})

    async def close(self) -> None:
        self._closed = True
        await self.channels.close()
        await self._connection.disconnect(nowait=True)
        await self.redis.aclose()


def _passes(error: ResponseError) -> bool:
    return isinstance(error, BusyLoadingError | ReadOnlyError) or str(error).startswith(
        ("BUSY", "MISCONF", "NOREPLICAS")
    )
