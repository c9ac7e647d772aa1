"""What tools print goes to their executor's log and to whoever deployed them, masked in both."""

import faulthandler
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TextIO

from heptad.runtime.masking import mask
from heptad.tools.context import hidden_in_call
from heptad.tools.redact import hidden_lately, without

_RAY_LOG_MARKS = (":actor_name:", ":task_name:", ":job_id:")
_MOST_ECHOED = 65_536
_LONGEST_LINE = 32 << 20  # a line is masked whole, since a value that is cut in two is not recognised


def capture_output(echo: Callable[[str], object]) -> None:
    """For the rest of this process's life. `echo` is called from any thread."""
    sys.stdout, sys.stderr = _Masked(sys.stdout, echo), (errors := _Masked(sys.stderr, echo))
    faulthandler.enable(errors.log)  # a process that crashes no longer empties its pipes


class _Masked:
    """Takes a stream's place. Subprocesses and native code write to its descriptor, so that becomes a pipe to here."""

    def __init__(self, stream: TextIO, echo: Callable[[str], object]) -> None:
        self._stream, self._echo = stream, echo
        stream.flush()
        self.log = os.dup(stream.fileno())
        reading, writing = os.pipe()
        os.dup2(writing, stream.fileno())
        os.close(writing)
        threading.Thread(target=self._forward, args=[reading], name="heptad-output", daemon=True).start()

    def write(self, text: str) -> int:
        printable = text.encode(errors="replace").decode()
        if not printable.startswith(_RAY_LOG_MARKS):
            printable = mask(without(printable, hidden_in_call.get() or hidden_lately.found_in(printable)))
            self._echo(printable[:_MOST_ECHOED])
        os.write(self.log, printable.encode())
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def _forward(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as pipe:
            for line in iter(partial(pipe.readline, _LONGEST_LINE), ""):
                with suppress(OSError):  # with a full disk too the pipe must be emptied, or its writers would block
                    self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
