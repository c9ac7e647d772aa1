"""Heptad: a durable, fast runtime for LLM agents. Names load on first use, so that commands start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.assembly import ask_user
    from heptad.client import AsyncClient, Client
    from heptad.core.definition import Handler, Limits, Retry
    from heptad.core.goals import Goal, Input, Preference, Risk, StatusField
    from heptad.core.learned_policy import Routing, Termination
    from heptad.core.memory_policy import Memory
    from heptad.core.plans import Fallback, PlanStep, Playbook
    from heptad.core.roles import Role, RoleState, Transition
    from heptad.core.signals import Case, Reflection
    from heptad.errors import HeptadError
    from heptad.llm.function import FunctionModel
    from heptad.llm.model import Model
    from heptad.memories import Memories
    from heptad.run import Review, Run
    from heptad.tools import ErrorRule, RunContext, Sandbox, Tool, ToolError, Toolset, TransientError, secret, tool

__all__ = [
    "Agent",
    "AsyncClient",
    "Case",
    "Client",
    "ErrorRule",
    "Fallback",
    "FunctionModel",
    "Goal",
    "Handler",
    "HeptadError",
    "Input",
    "Limits",
    "Memories",
    "Memory",
    "Model",
    "PlanStep",
    "Playbook",
    "Preference",
    "Reflection",
    "Retry",
    "Review",
    "Risk",
    "Role",
    "RoleState",
    "Routing",
    "Run",
    "RunContext",
    "Sandbox",
    "StatusField",
    "Termination",
    "Tool",
    "ToolError",
    "Toolset",
    "TransientError",
    "Transition",
    "ask_user",
    "secret",
    "tool",
]
_MODULES = (
    "errors",
    "core.goals",
    "core.plans",
    "core.roles",
    "core.signals",
    "core.learned_policy",
    "core.memory_policy",
    "core.definition",
    "llm.model",
    "tools",
    "llm.function",
    "assembly",
    "agent",
    "run",
    "client",
    "memories",
)


def __dir__() -> list[str]:
    """So that a notebook completes the names that have not been loaded."""
    return __all__


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"heptad.{module}"), name, None):
            return globals().setdefault(name, found)
    raise AttributeError(f"module 'heptad' has no attribute {name!r}")
