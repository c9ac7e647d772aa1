"""Puts a streamed reply back together, into what the server would have sent unstreamed."""

from collections import defaultdict
from collections.abc import Callable

import msgspec

from heptad.core.values import Failure, Json, Message
from heptad.llm.failures import Failed, ServerError, bad_reply
from heptad.llm.replies import Choice, Completion, Counts, decode_completion, normal_calls, text_of

TEXT_FIELDS = {"content", "reasoning_content", "reasoning", "refusal"}


class Stream:
    """Takes the bytes of server-sent events as they come, and passes each piece of the answer to `on_text`."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self.done = False
        self._on_text = on_text
        self._unfinished_line = bytearray()
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._fields: Message = {}
        self._calls: list[_Call] = []
        self._call_at: dict[int | str, _Call] = {}
        self._finish: str | None = None
        self._usage: Counts | None = None

    def feed(self, data: bytes) -> None:
        self._unfinished_line += data
        if b"\n" in data:
            *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
            for line in lines:
                self._read_line(line)

    def completion(self) -> Completion:
        if _is_json(self._unfinished_line.partition(b":")[2]):
            self.feed(b"\n")
        if self._finish is None:
            raise Failed(Failure("transient", "connection_lost", "ended its stream before the reply was finished."))
        message = self._fields | {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = [call.whole() for call in self._calls]
        return Completion([Choice(message=message, finish_reason=self._finish)], self._usage)

    def _read_line(self, line: bytearray) -> None:
        field, _, value = line.partition(b":")
        value = value.strip()
        if field == b"error":
            raise ServerError(value.decode(errors="replace"))
        if field != b"data" or not value:
            return
        if value == b"[DONE]":
            self.done = True
            return
        event = decode_completion(value)
        self._usage = event.usage or self._usage
        for choice in event.choices or ():
            if not choice.index:
                self._finish = choice.finish_reason or self._finish
                self._add_delta(choice.delta or {})

    def _add_delta(self, delta: Message) -> None:
        for name, value in delta.items():
            if value is None:
                continue
            if name in TEXT_FIELDS:
                self._texts[name].append(text := text_of(value))
                if text and name == "content":
                    self._on_text(text)
            elif name == "tool_calls":
                for piece, raw in zip(normal_calls(value), value, strict=True):
                    self._call_for(piece, raw.get("index")).add(piece)
            else:
                _merge(self._fields, {name: value})

    def _call_for(self, piece: Json, index: object) -> "_Call":
        if not isinstance(index, int | None):
            raise bad_reply("a tool call's index is not a number")
        place = piece["id"] if index is None else index
        call = self._calls[-1] if place == "" and self._calls else self._call_at.get(place)
        if call is None or call.is_followed_by(piece, indexed=index is not None):
            call = self._call_at[place] = _Call()
            self._calls.append(call)
        return call


class _Call:
    def __init__(self) -> None:
        self.id = self.name = ""
        self.arguments: list[str] = []
        self.fields: Json = {}

    def is_followed_by(self, piece: Json, *, indexed: bool) -> bool:
        """Some servers give every call the same index, or none; others repeat the name in every piece of one call."""
        name, arguments = piece["function"]["name"], piece["function"]["arguments"]
        if not (name and self.name):
            return False
        if piece["id"] and self.id and piece["id"] != self.id:
            return True
        may_be_new = bool(arguments) or name != self.name or not (indexed or piece["id"])
        return may_be_new and _is_json("".join(self.arguments))

    def add(self, piece: Json) -> None:
        self.id = self.id or piece["id"]
        if (name := piece["function"]["name"]) != self.name:
            self.name += name
        self.arguments.append(piece["function"]["arguments"])
        _merge(self.fields, piece)

    def whole(self) -> Json:
        function = self.fields["function"] | {"name": self.name, "arguments": "".join(self.arguments)}
        return self.fields | {"id": self.id, "function": function}


def _merge(fields: Json, more: Json) -> None:
    for name, value in more.items():
        known = fields.get(name)
        if isinstance(known, dict) and isinstance(value, dict):
            _merge(known, value)
        elif isinstance(known, list) and isinstance(value, list):
            known.extend(value)
        elif value or (known is None and value is not None):
            fields[name] = value


def _is_json(text: str | bytearray) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True
