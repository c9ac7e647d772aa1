"""What models and tools give back, and what a run ends with."""

from typing import Any, Literal

import msgspec
from blake3 import blake3

Json = dict[str, Any]
Message = Json  # in the chat-completions format, with any fields of the provider's own
Service = Literal["memory", "router", "terminator"]
_EQUAL_NUMBERS = msgspec.json.Decoder(float_hook=lambda text: int(n) if (n := float(text)).is_integer() else n)


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """Plain data that is stored or sent. Defaults are left out when stored, so changing one changes the format."""


class Usage(Record, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    cached_tokens: int = 0  # part of the input

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.cached_tokens + other.cached_tokens,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return self + Usage(-other.input_tokens, -other.output_tokens, -other.cost, -other.cached_tokens)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Failure(Record, frozen=True):
    """Why a call gave no result.

    `transient` may pass by itself, `business` is the other side's considered answer, `fault` is anything unexpected,
    and `refused` never left Heptad.
    """

    kind: Literal["transient", "business", "fault", "refused"]
    code: str
    message: str
    unapplied: bool = False  # it is certain that nothing was changed
    ended: bool = False  # the tool's code has stopped, and not because someone gave up waiting
    status: int | None = None  # of an HTTP reply
    retry_after_s: float | None = None


class Cap(Record, frozen=True):
    """The most that the model sees of a result at a time."""

    items: int = 50  # of any list
    chars: int = 20_000


class Outcome(Record, frozen=True):
    """The one shape in which a tool call ends."""

    value: Any = None
    error: Failure | None = None
    shown: str | None = None  # what the model sees, when that is not the whole value
    blob: str | None = None  # the hash of a value too large to keep here; `value` is then its beginning
    degraded: str | None = None  # why this did not come from the usual source
    age_s: float | None = None  # of a cached result
    cap: Cap | None = None  # that `shown` was cut to, if its tool has its own

    @property
    def whole(self) -> Any:
        """For conditions and plans, to which a mere beginning would give wrong answers where null gives none."""
        return None if self.blob else self.value


class Reply(Record, frozen=True):
    """A model's turn."""

    message: Message
    finish: str = "stop"  # "length" and "content_filter" mean that it was cut off
    usage: Usage = Usage()
    confidence: float | None = None  # the log-probability of its least likely tool choice, where the server tells
    sent_tokens: int = 0  # roughly; set only when the server counted far fewer, and so had cut the prompt


class Prompt(Record, frozen=True):
    messages: list[Message]
    tools: list[Json]  # chat-completions function tools
    logprobs: bool = False
    temperature: float | None = None  # in place of the model's own


class Stop(Record, frozen=True):
    code: str
    reason: str
    message: str


def digest(value: object) -> str:
    """A hash of JSON data that does not depend on the order of keys."""
    return blake3(msgspec.json.encode(value, order="sorted")).hexdigest(16)


def call_digest(tool: str, arguments: Json) -> str:
    """The same for calls that are equal, as those with 50 and 50.0 are."""
    return digest((tool, _EQUAL_NUMBERS.decode(msgspec.json.encode(arguments))))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
