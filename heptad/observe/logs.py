"""Logs as JSON lines. Calls have a file of their own, since Ray copies all that an actor prints to its head."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Callable
from logging.handlers import RotatingFileHandler
from pathlib import Path

import msgspec
import structlog

from heptad.core import events as e
from heptad.core.redaction import Redaction, Redactor
from heptad.observe.audit import trace_id
from heptad.observe.counting import target_of

log = logging.getLogger("heptad.calls")

_FILE_BYTES = 50_000_000
_FLUSH_EVERY_S = 0.5
_SUMMARY_EVERY = 120  # flushes
_MOST_ERRORS_PRINTED = 20  # between two summaries
_OWN_ID = re.compile(r"[^:]*:[0-9a-f]{27}(?:~c\d+)*")  # one that Heptad made says nothing of anyone
_encoder = msgspec.json.Encoder()
_mask: Callable[[str], str] = Redactor(Redaction(phones=True)).text


def shown_run(key: str) -> str:
    """A caller's id may be a phone number. One that is masked gets the start of its trace's id, to tell it apart."""
    if _OWN_ID.fullmatch(key) or (shown := _mask(key)) == key:
        return key
    return f"{shown}#{trace_id(*key.split(':', 1)):032x}"[:-24]


def start_logging(actor: str, mask: Callable[[str], str]) -> None:
    global _mask
    _mask = mask

    def render(_: object, __: str, fields: structlog.typing.EventDict) -> str:
        masked = {name: mask(value) if isinstance(value, str) else value for name, value in fields.items()}
        return msgspec.json.encode(masked | {"actor": actor}, enc_hook=repr).decode()

    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.processors.TimeStamper("iso"),
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                structlog.processors.format_exc_info,
                structlog.processors.UnicodeEncoder(),
                structlog.processors.UnicodeDecoder(),
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, render],
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("heptad").setLevel(logging.INFO)


class _Line(msgspec.Struct, omit_defaults=True):
    at: int
    event: str
    run: str
    call: int
    target: str
    ms: int | None = None
    code: str | None = None


class CallLog:
    """The start, end and error of each call, with ids and codes and never a payload."""

    def __init__(self) -> None:
        self._file: RotatingFileHandler | None = None
        self._lines: list[_Line] = []
        self._counts: Counter[str] = Counter()

    def started(self, run: str, position: int, row: e.Work) -> None:
        if self._file:
            self._lines.append(_Line(row.at, "start", run, position, target_of(row)))

    def ended(self, run: str, position: int, row: e.Work, end: e.Event) -> None:
        if not self._file:
            return
        error = end.outcome.error if isinstance(end, e.Returned) else getattr(end, "error", None)
        kind, target = "error" if error else "end", target_of(row)
        self._lines.append(_Line(end.at, kind, run, position, target, end.at - row.at, error.code if error else None))
        self._counts[kind] += 1
        if error and self._counts[kind] <= _MOST_ERRORS_PRINTED:
            log.warning("Call %s of run %s, to %s, failed with %s", position, run, target, error.code)

    async def keep_writing(self, path: Path) -> None:
        self._file = RotatingFileHandler(path, maxBytes=_FILE_BYTES, backupCount=1, encoding="utf-8", delay=True)
        while True:
            for _ in range(_SUMMARY_EVERY):
                await asyncio.sleep(_FLUSH_EVERY_S)
                self.flush()
            if total := self._counts.total():
                log.info("%d calls ended in the last minute, and %d of them failed", total, self._counts["error"])
            self._counts.clear()

    def flush(self) -> None:
        if self._file and self._lines:
            lines, self._lines = self._lines, []
            if masked := {key: shown for key in {line.run for line in lines} if (shown := shown_run(key)) != key}:
                for line in lines:
                    line.run = masked.get(line.run, line.run)
            self._file.handle(logging.makeLogRecord({"msg": _encoder.encode_lines(lines).decode().rstrip()}))


call_log = CallLog()  # one a process, as with `logging`
