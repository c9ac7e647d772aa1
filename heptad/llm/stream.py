"""Reads server-sent events. Each API's subclass rebuilds from them what its server would have sent unstreamed."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import msgspec

from heptad.core.values import Failure
from heptad.llm.failures import Failed, ServerError
from heptad.llm.replies import Completion, Counts

OnText = Callable[[str], None]


class Stream(ABC):
    """Takes bytes as they come, and passes each piece of the answer to `on_text`."""

    def __init__(self, on_text: OnText) -> None:
        self.done = False
        self.counts: Counts | None = None
        self.written_bytes = 0  # of answer, reasoning and arguments
        self._on_text = on_text
        self._unfinished_line = bytearray()

    def feed(self, data: bytes) -> None:
        self._unfinished_line += data
        if b"\n" in data:
            *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    if (value := line[5:].strip()) == b"[DONE]":
                        self.done = True
                    elif value:
                        self._read_event(value)
                elif line.startswith(b"error:"):
                    raise ServerError(line[6:].decode(errors="replace"))

    def completion(self) -> Completion:
        if is_json(self._unfinished_line.partition(b":")[2]):
            self.feed(b"\n")
        if (whole := self._whole()) is None:
            raise Failed(Failure("transient", "connection_lost", "ended its stream before the reply was finished."))
        return whole

    def _wrote(self, text: str, *, is_answer: bool) -> None:
        self.written_bytes += len(text.encode())
        if text and is_answer:
            self._on_text(text)

    @abstractmethod
    def _read_event(self, data: bytearray) -> None: ...

    @abstractmethod
    def _whole(self) -> Completion | None:
        """None if the reply is unfinished."""


def is_json(text: str | bytearray) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True
