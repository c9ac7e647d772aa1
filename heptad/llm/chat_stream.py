"""Puts a streamed chat completion back together."""

from collections import defaultdict

import msgspec

from heptad.core.values import Json, Message
from heptad.llm.failures import bad_reply
from heptad.llm.replies import Choice, Completion, decode_completion, normal_calls, text_of
from heptad.llm.stream import OnText, Stream, is_json

TEXT_FIELDS = {"content", "reasoning_content", "reasoning", "refusal"}


class ChatStream(Stream):
    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._fields: Message = {}
        self._calls: list[_Call] = []
        self._call_at: dict[int | str, _Call] = {}
        self._logprobs: list[msgspec.Raw] = []
        self._finish: str | None = None

    def _whole(self) -> Completion | None:
        if self._finish is None:
            return None
        message = self._fields | {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = [call.whole() for call in self._calls]
        logprobs = msgspec.Raw(msgspec.json.encode(self._logprobs))
        return Completion([Choice(message=message, finish_reason=self._finish, logprobs=logprobs)], self.counts)

    def _read_event(self, data: bytearray) -> None:
        event = decode_completion(data)
        self.counts = event.usage or self.counts
        for choice in event.choices or ():
            if not choice.index:
                self._finish = choice.finish_reason or self._finish
                self._add_delta(choice.delta or {})
                if len(choice.logprobs) > len("null"):
                    self._logprobs.append(choice.logprobs)

    def _add_delta(self, delta: Message) -> None:
        for name, value in delta.items():
            if value is None:
                continue
            if name in TEXT_FIELDS:
                self._texts[name].append(text := text_of(value))
                self._wrote(text, is_answer=name == "content")
            elif name == "tool_calls":
                for piece, raw in zip(normal_calls(value), value, strict=True):
                    self._call_for(piece, raw.get("index")).add(piece)
                    self._wrote(piece["function"]["arguments"], is_answer=False)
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
        return may_be_new and is_json("".join(self.arguments))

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
