"""A role: a state machine that says which tools an agent may use when. Tools are named by shell patterns."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from heptad.core.goals import Condition, Name
from heptad.core.values import Json, Record
from heptad.errors import DefinitionError


class Transition(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`event` is a tool's name when its call succeeded, or that name followed by `.failed` or `.rejected`."""

    event: str
    to: str
    when: Condition | None = None
    set: dict[Name, Condition] = {}  # variables, read as `role.NAME`, and the expressions that give them


class RoleState(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    allowed: tuple[str, ...] = ("*",)
    forbidden: tuple[str, ...] = ()
    instructions: str = ""
    transitions: tuple[Transition, ...] = ()


class Role(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    initial: str
    states: dict[str, RoleState]
    forbidden: tuple[str, ...] = ()  # in every state

    def forbids(self, state: str, tool: str) -> bool:
        return _matches(tool, (*self.forbidden, *self.states[state].forbidden))

    def allows(self, state: str, tool: str) -> bool:
        return _matches(tool, self.states[state].allowed) and not self.forbids(state, tool)

    def locate(self, standing: "Standing | None") -> "Standing":
        """A standing in another role, or in a state that this version lacks, counts for nothing."""
        known = standing and standing.role == self.name and standing.state in self.states
        return standing if standing and known else Standing(self.name, self.initial)

    @property
    def variables(self) -> set[str]:
        return {"state", *(name for state in self.states.values() for move in state.transitions for name in move.set)}


class Standing(Record, frozen=True):
    """Where a conversation stands in a role."""

    role: str
    state: str
    variables: Json = {}


def split_event(event: str) -> tuple[str, str]:
    tool, _, ending = event.rpartition(".")
    return (tool, ending) if ending in ("failed", "rejected") else (event, "")


def check_role(role: Role, tools: Collection[str]) -> None:
    """A pattern that matches nothing is most likely a misspelling, and a misspelt `forbidden` forbids nothing."""

    def check_tools(patterns: Iterable[str], at: str) -> None:
        for pattern in patterns:
            if pattern != "*" and not any(fnmatchcase(tool, pattern) for tool in tools):
                raise DefinitionError(f"{pattern!r} matches none of the tools, {', '.join(tools)} - at `$.role.{at}`")

    def check_state(name: str, at: str) -> None:
        if name not in role.states:
            raise DefinitionError(f"there is no state {name!r}, only {', '.join(role.states)} - at `$.role.{at}`")

    check_state(role.initial, "initial")
    check_tools(role.forbidden, "forbidden")
    for name, state in role.states.items():
        check_tools(state.allowed, f"states.{name}.allowed")
        check_tools(state.forbidden, f"states.{name}.forbidden")
        for index, move in enumerate(state.transitions):
            at = f"states.{name}.transitions[{index}]"
            check_state(move.to, f"{at}.to")
            check_tools([split_event(move.event)[0]], f"{at}.event")
            if "state" in move.set:
                raise DefinitionError(f"`state` cannot be set: use `to` - at `$.role.{at}.set`")
    reached = [role.initial]
    for name in reached:
        reached.extend({move.to for move in role.states[name].transitions} - set(reached))
    for name in role.states.keys() - set(reached):
        raise DefinitionError(f"no transition leads to state {name!r} - at `$.role.states.{name}`")


def _matches(tool: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)
