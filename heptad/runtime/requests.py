"""What callers may ask for, and its limits. Python, the command line and HTTP all come through here."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, TypedDict, TypeVar

import msgspec
from msgspec import Meta

from heptad.core.dates import local_date
from heptad.core.definition import Definition
from heptad.core.goals import Goal
from heptad.core.schema import checker
from heptad.core.tenancy import TENANT_RULE, TenantName
from heptad.core.transcript import MAX_ARGUMENT_NESTING, too_deep
from heptad.core.values import Json
from heptad.core.vetting import vet_goal, vet_timezone
from heptad.errors import BadRequest, DefinitionError, TooLarge
from heptad.runtime.deployment import Target

T = TypeVar("T")
MAX_REQUEST_BYTES = 8_000_000
MAX_CONTEXT_BYTES = 1_000_000

RunId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@+=-]{0,199}\Z")]
Label = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*\Z")]
_CURES = {
    "$.id": "An id is 1 to 200 letters, digits and _.:@+=- characters.",
    "$.tenant": TENANT_RULE,
    "$.input": "The input is text, or a goal: {objective, constraints?, preferences?, success?, inputs?}.",
    "$.priority": "A priority is a whole number from -99 to 99, and higher goes first.",
}


class RunOptions(TypedDict, total=False):
    id: str | None  # the same id and request always give the same run
    tenant: str | None
    user: str | None
    context: Any  # a dict, or an instance of the agent's `context_type`
    conversation: str | None
    task: str | None  # picks rules in the central configuration
    timezone: str | None  # the user's, for relative dates
    priority: int
    if_busy: Literal["queue", "refuse", "supersede"]
    fresh: bool  # use no cached tool results


class ChatMessage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    role: Literal["user", "assistant"]
    content: Annotated[str, Meta(min_length=1)]


TRACEPARENT = r"^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}\Z"


class RunRequest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: str
    input: Annotated[str, Meta(pattern=r"\S")] | Goal
    id: RunId | None = None
    tenant: TenantName | None = None  # over HTTP it is the key's
    user: Label | None = None
    context: Json | None = None
    conversation: Label | None = None
    history: Annotated[tuple[ChatMessage, ...], Meta(max_length=2000)] = ()  # for callers that keep their own
    task: Label | None = None
    timezone: Label | None = None
    priority: Annotated[int, Meta(ge=-99, le=99)] = 0
    if_busy: Literal["queue", "refuse", "supersede"] = "queue"
    fresh: bool = False
    wait: bool = False
    stream: bool = False
    traceparent: Annotated[str, Meta(pattern=TRACEPARENT)] | None = None  # or else the header of that name

    def __post_init__(self) -> None:
        if self.history and self.conversation:
            raise ValueError("A conversation has its own history, so give either `history` or `conversation`")


class Decision(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    decision: str
    by: Label | None = None
    note: Annotated[str, Meta(max_length=10_000)] = ""
    arguments: Json | None = None
    result: Any = None


class CancelRequest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    force: bool = False
    wait: bool = False


class ForkRequest(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: str | None = None
    turn: Annotated[int, Meta(ge=1)] = 1
    id: RunId | None = None
    instructions: str | None = None
    wait: bool = False


def check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise TooLarge(f"A request may have {MAX_REQUEST_BYTES:,} bytes. Let a tool fetch large material instead.")


def parse(body: bytes, kind: type[T]) -> T:
    check_size(len(body))
    try:
        request = msgspec.json.decode(body, type=kind)
    except RecursionError:
        raise _too_deep() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        fields = ", ".join(field.name for field in msgspec.structs.fields(kind))  # type: ignore[arg-type]
        cure = next((cure for path, cure in _CURES.items() if f"`{path}`" in str(error)), f"Its fields are: {fields}.")
        raise BadRequest(f"The request is not valid: {error}. {cure}") from None
    if body.count(b"{") + body.count(b"[") > MAX_ARGUMENT_NESTING and too_deep(msgspec.to_builtins(request)):
        raise _too_deep()
    return request


def from_python(kind: type[T], **fields: object) -> T:
    """Checked exactly as if it had come over HTTP."""
    try:
        return parse(msgspec.json.encode(fields, enc_hook=_plain), kind)
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        raise BadRequest(f"The request cannot be stored as JSON: {error}") from None


def check_context(target: Target, context: Json | None) -> None:
    if context and len(msgspec.json.encode(context)) > MAX_CONTEXT_BYTES:
        raise TooLarge(f"A context may have {MAX_CONTEXT_BYTES:,} bytes. Pass an id, and let a tool fetch the rest.")
    if target.context_schema and (fault := _checker(msgspec.json.encode(target.context_schema))(context or {})):
        raise BadRequest(f"The context does not fit the context type of {target.agent}: {fault}")


def check_goal(definition: Definition, request: RunRequest, now: int) -> None:
    try:
        vet_timezone(timezone := request.timezone or definition.timezone)
        if isinstance(request.input, Goal):
            vet_goal(request.input, definition, local_date(now, timezone))
    except DefinitionError as error:
        raise BadRequest(f"The request is not valid: {error}.") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _too_deep() -> BadRequest:
    return BadRequest(f"The request is nested more than {MAX_ARGUMENT_NESTING} deep. Flatten it.")


@lru_cache
def _checker(schema: bytes) -> Callable[[Any], str | None]:
    return checker(msgspec.json.decode(schema))


def signed(by: str | None, caller: str) -> str:
    """Anyone can give a name, so the key's own is kept beside it."""
    return f"{by} ({caller})" if by and by != caller else caller
