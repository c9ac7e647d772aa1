"""OpenAI's chat-completions format, as far as it applies to an agent. Other fields are ignored."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from heptad.core.values import Json
from heptad.errors import BadRequest
from heptad.runtime.requests import Label, RunRequest, from_python


class ContentPart(msgspec.Struct, frozen=True):
    type: str
    text: str = ""


class GivenMessage(msgspec.Struct, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        if any(part.type not in ("text", "refusal") for part in self.content):
            raise BadRequest("An agent takes text alone. Send no images, audio or files.")
        return "\n".join(part.text for part in self.content)


class StreamOptions(msgspec.Struct, frozen=True):
    include_usage: bool = False


class ChatRequest(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    messages: Annotated[list[GivenMessage], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: Label | None = None
    conversation: Label | None = None  # this and the next are Heptad's own
    context: Json | None = None


class Answer(msgspec.Struct, frozen=True):
    role: Literal["assistant"]
    content: str


class Choice(msgspec.Struct, frozen=True):
    message: Answer
    index: int = 0
    finish_reason: Literal["stop"] = "stop"


class ChatUsage(msgspec.Struct, frozen=True):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Completion(msgspec.Struct, frozen=True, tag_field="object", tag="chat.completion"):
    id: str  # the run's
    created: int
    model: str
    choices: list[Choice]
    usage: ChatUsage


class ModelCard(msgspec.Struct, frozen=True, tag_field="object", tag="model"):
    id: str
    created: int = 0
    owned_by: str = "heptad"


class ModelList(msgspec.Struct, frozen=True, tag_field="object", tag="list"):
    data: list[ModelCard]


def run_request(chat: ChatRequest, id: str | None, streams: bool) -> RunRequest:
    """A caller's system messages count as the user's words, since they must not override the agent's instructions."""
    if chat.messages[-1].role != "user":
        raise BadRequest("The last message must be the user's. An agent calls its own tools, and takes no results.")
    said: list[Json] = []
    for message in chat.messages[-1:] if chat.conversation else chat.messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role in ("tool", "function") or not (message.text or message is chat.messages[-1]):
            continue
        if not said or said[-1]["role"] != role:  # some chat templates demand that the two take turns
            said.append({"role": role, "content": []})
        said[-1]["content"].append(message.text)
    *history, last = (each | {"content": "\n\n".join(each["content"])} for each in said)
    return from_python(
        RunRequest,
        agent=chat.model,
        input=last["content"],
        history=history,
        id=id,
        user=chat.user,
        conversation=chat.conversation,
        context=chat.context,
        stream=streams,
        wait=not chat.stream,
    )


class Transcript:
    """A chat stream cannot take text back. Each reply of the model, and each try that differs, is a new paragraph."""

    def __init__(self) -> None:
        self._sent = self._reply = ""  # of the reply under way
        self._last, self._begun = "", False

    def token(self, offset: int, text: str) -> str:
        self._reply = self._reply[:offset] + text
        if self._sent.startswith(self._reply):
            return ""
        if self._sent and self._reply.startswith(self._sent):
            new = self._reply[len(self._sent) :]
        else:
            new = "\n\n" * self._begun + self._reply
        self._sent = self._last = self._reply
        self._begun = True
        return new

    def end_reply(self) -> None:
        self._sent = self._reply = ""

    def rest(self, answer: str) -> str:
        return "" if answer.strip() == self._last.strip() else "\n\n" * self._begun + answer
