"""Everything fixed that a run is judged by: its definition and configuration, made ready for use."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from heptad.core.config import Config, ToolPolicy
from heptad.core.definition import Contract, Definition, Handler
from heptad.core.routing_tools import FIND, routes
from heptad.core.schema import checker
from heptad.core.values import Json

PAGER = Contract(
    name="read_result",
    description="Read more of a tool result that was cut short.",
    effect="read",
    served_by="pager",
    offered=False,
    input_schema={
        "type": "object",
        "properties": {
            "call_id": {"type": "string", "description": "The id of the call whose result was cut short."},
            "path": {"type": "string", "description": "A JSON pointer into the result; empty for all of it."},
            "offset": {"type": "integer", "minimum": 0},
        },
        "required": ["call_id"],
        "additionalProperties": False,
    },
)
RESERVE = Contract(
    name="_reserve",
    description="Take a plan's locks and quotas, all or none.",
    effect="read",  # taking them again changes nothing
    served_by="store",
    offered=False,
    input_schema={},
)
_LEVELS = ("protocol", "business", "meaning")


class Change(Contract, frozen=True, kw_only=True):
    """A deployed contract that the run's own does not fit."""

    why: str
    removed: bool = False


class Rules:
    def __init__(
        self, definition: Definition, config: Config | None = None, task: str = "", changed: Mapping[str, Change] = {}
    ) -> None:
        self.definition = definition
        self.config = config or Config()
        self.limits = self.config.limits_for(definition.name, task, definition.limits)
        self.memory = definition.memory and self.config.memory_for(definition.name, definition.memory)
        self.changed = changed
        self.contracts = {contract.name: contract for contract in (PAGER, RESERVE, *definition.contracts)} | dict(
            changed
        )
        self.offered = {contract.name: as_function(contract) for contract in definition.contracts if contract.offered}
        self.routes = routes(definition) if FIND in self.contracts else {}
        self.sensitive = tuple(sorted({name for contract in self.contracts.values() for name in contract.sensitive}))
        self.models = (*definition.models, *filter(None, [definition.reflection_model]))
        self.has_goals = bool(definition.inputs or definition.risks or definition.playbooks or definition.constraints)
        self.has_plans = bool(definition.playbooks) or definition.planning == "planned"
        self.checks_answers = any(contract.status for contract in definition.contracts) or any(
            (
                definition.constraints,
                definition.success,
                definition.validators,
                definition.output_schema,
                definition.reflection,
            )
        )
        self.watches_steps = bool(definition.role or definition.reflection)
        self._checkers: dict[str, Callable[[Any], str | None]] = {}

    def check_arguments(self, tool: str, arguments: Json) -> str | None:
        """What is wrong with them, if anything."""
        if tool not in self._checkers:
            self._checkers[tool] = checker(self.contracts[tool].input_schema, sensitive=self.sensitive)
        return self._checkers[tool](arguments)

    def policy(self, tool: str) -> ToolPolicy:
        return self.config.policy_for(
            self.definition.name, tool, ToolPolicy(quota_per_day=self.definition.quotas.get(tool))
        )

    def handlers(self, tool: str) -> list[Handler]:
        return [handler for handler in self._handlers if fnmatchcase(tool, handler.tool)]

    @cached_property
    def check_output(self) -> Callable[[Any], str | None]:
        return checker(self.definition.output_schema or {}, sensitive=self.sensitive)

    @cached_property
    def _handlers(self) -> list[Handler]:
        return sorted((*self.config.handlers, *self.definition.handlers), key=lambda h: _LEVELS.index(h.level))


def as_function(contract: Contract) -> Json:
    function = {"name": contract.name, "description": contract.description, "parameters": contract.input_schema}
    return {"type": "function", "function": function}
