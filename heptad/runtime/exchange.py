"""Requests and answers between two actors, many to a Ray call.

One method carries both. A call stays open until some answer is ready or the same sender calls again, so quick work
costs one call a batch, and slow work holds back nothing.
"""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable

import msgspec

from heptad.core.calls import Call
from heptad.core.values import Failure, Outcome
from heptad.mailbox import Mailbox


class Request(msgspec.Struct, array_like=True):
    id: int
    call: Call | None = None  # None withdraws the request with this id
    partition: int = 0
    token: str = ""  # the owner's, if the call is an effect


class Answer(msgspec.Struct, array_like=True):
    """With neither field, the request or its answer was lost, or another message had claimed the effect."""

    id: int
    outcome: Outcome | None = None
    refusal: Failure | None = None  # this message was not acted on


Remote = Callable[[bytes], Awaitable[bytes]]
OnAnswer = Callable[[Answer], None]
_requests = msgspec.json.Decoder(tuple[str, list[Request]])
_answers = msgspec.json.Decoder(list[Answer])
_encode = msgspec.json.Encoder().encode


class Peer:
    """The sending side. After one failed call it has answered every request as lost, and is of no more use."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._name = uuid.uuid4().hex[:12]
        self._mailbox: Mailbox[Request | None] = Mailbox(self._send, window=2)
        self._ids = itertools.count()
        self._open_calls = 0
        self.waiting: dict[int, OnAnswer] = {}
        self.broken = False

    def ask(self, call: Call, partition: int, token: str, on_answer: OnAnswer) -> int:
        request = Request(next(self._ids), call, partition, token)
        self.waiting[request.id] = on_answer
        self._mailbox.post(request)
        return request.id

    def withdraw(self, request: int) -> None:
        if request in self.waiting:
            self._mailbox.post(Request(request))

    def break_off(self) -> None:
        self.broken = True
        waiting, self.waiting = self.waiting, {}
        for request, on_answer in waiting.items():
            on_answer(Answer(request))

    async def _send(self, batch: list[Request | None]) -> None:
        if self.broken:
            return
        self._open_calls += 1
        try:
            answers = _answers.decode(await self._remote(_encode((self._name, list(filter(None, batch))))))
        except Exception:
            self.break_off()
            return
        self._open_calls -= 1
        for answer in answers:
            if on_answer := self.waiting.pop(answer.id, None):
                on_answer(answer)
        if self.waiting and not self._open_calls:
            self._mailbox.post(None)  # an empty call, to bring back the rest


class _Line:
    def __init__(self) -> None:
        self.working: dict[int, Callable[[], object]] = {}
        self.answers: list[Answer] = []
        self.open_call: asyncio.Future[None] | None = None

    def answer(self, answer: Answer) -> None:
        self.working.pop(answer.id, None)
        self.answers.append(answer)
        self.let_go()

    def let_go(self) -> None:
        if self.open_call and not self.open_call.done():
            self.open_call.set_result(None)


class Desk:
    """The answering side. `start` takes up a request, answers it once, and returns a way to withdraw it."""

    def __init__(self, start: Callable[[Request, OnAnswer], Callable[[], object]]) -> None:
        self._start = start
        self._lines: dict[str, _Line] = {}

    async def exchange(self, data: bytes) -> bytes:
        sender, requests = _requests.decode(data)
        line = self._lines.setdefault(sender, _Line())
        line.let_go()
        for request in requests:
            if request.call:
                line.working[request.id] = self._start(request, line.answer)
            elif withdraw := line.working.get(request.id):
                withdraw()
        if line.working and not line.answers:
            line.open_call = asyncio.get_running_loop().create_future()
            await line.open_call
        answers, line.answers = line.answers, []
        if not line.working and self._lines.get(sender) is line:
            del self._lines[sender]
        return _encode(answers)
