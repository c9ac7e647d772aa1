"""What a running tool knows about its call."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

ContextT = TypeVar("ContextT", default=Any)

running_tool: ContextVar[str | None] = ContextVar("running_tool", default=None)
hidden_in_call: ContextVar[Sequence[str]] = ContextVar("hidden_in_call", default=())  # if it has sensitive fields


def inside_tool() -> bool:
    return running_tool.get() is not None


class Resources:
    """A tool's resources, by attribute or by key. It has no methods, so that any name is free."""

    def __init__(self, /, **resources: Any) -> None:
        self.__dict__ = resources

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"no resource {name!r}: add it to resources= of the tool or its toolset")

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __repr__(self) -> str:
        return f"Resources({', '.join(vars(self))})"  # names only: the values may be secrets


@dataclass(slots=True)
class RunContext(Generic[ContextT]):
    """Given to a tool's parameter of this type, which the model never sees. Tests can build one themselves."""

    user: str | None = None
    context: ContextT = None  # type: ignore[assignment]
    resources: Resources = field(default_factory=Resources)
    key: str = ""  # the same for every attempt at one step, and for that step's hooks
    run: str = ""
    tenant: str = ""
    conversation: str | None = None
    call_ref: str = ""  # the model's own id for the call, which is not unique
    result: Any = None  # in an undo hook, what the step gave

    def __post_init__(self) -> None:
        given: object = self.resources
        if isinstance(given, dict):
            self.resources = Resources(**given)
