"""A tool's options, and the contract that they make."""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import msgspec

from heptad.core.definition import Contract, Retry
from heptad.core.goals import StatusField
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.tools.describe import full_description
from heptad.tools.failures import ErrorRule
from heptad.tools.resources import Factory
from heptad.tools.sandbox.spec import Sandbox
from heptad.tools.serving import ServingOptions

if TYPE_CHECKING:
    from heptad.tools.function import Tool

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
EFFECTS = 'effect="read" (changes nothing), "idempotent" (safe to repeat under one key) or "write" (at most once)'

_AS_GIVEN = (
    "timeout_s",
    "polling",
    "precondition",
    "approval",
    "approval_ttl_s",
    "verify_that",
    "critical",
    "expect",
    "handoff",
    "max_items",
    "max_chars",
)
_READS_ONLY = ("polling", "freshness")
_EFFECTS_ONLY = ("lookup", "undo", "verify", "invalidates")


class ToolOptions(ServingOptions, total=False):
    output_schema: Json | type | None
    version: str | int
    timeout_s: float
    retry: Retry | int
    errors: Mapping[str, str]
    error_rule: ErrorRule | None
    route: str | Sequence[str]
    sensitive: Sequence[str]
    max_items: int
    max_chars: int
    polling: bool
    precondition: str | None
    consult: "Sequence[Tool[..., Any]]"
    critical: bool
    expect: str | None
    status: StatusField | None
    handoff: bool
    approval: bool | str
    approval_ttl_s: float
    lookup: Callable[..., Any] | None
    undo: Callable[..., Any] | None
    verify: "Tool[..., Any] | None"
    verify_that: str | None
    fallback: "Tool[..., Any] | None"
    resources: Mapping[str, Factory]
    sandbox: Sandbox | bool


def valid_name(text: str) -> str:
    """The nearest name that every model's API accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64] or "_"


def check_names(options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in options:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The options are: {', '.join(known)}."
            raise DefinitionError(f"there is no option {name}. {hint}")


def check_fit(effect: str | None, options: Mapping[str, Any]) -> None:
    """Refuse options that make no sense together."""
    if effect not in ("read", "idempotent", "write"):
        raise DefinitionError(f"{'it has no effect' if effect is None else f'{effect!r} is no effect'}: say {EFFECTS}")
    for name in _EFFECTS_ONLY if effect == "read" else _READS_ONLY:
        if options.get(name) and options[name] != "live":
            raise DefinitionError(f'{name}= makes no sense with effect="{effect}": drop it, or change the effect')
    for name in ("verify", "fallback"):
        if options.get(name) is not None and not hasattr(options[name], "contract"):
            raise DefinitionError(f"{name}= takes a tool: decorate that function with @tool(effect=...)")
    consult = options.get("consult", ())
    if not isinstance(consult, list | tuple) or any(
        getattr(getattr(r, "contract", None), "effect", "") != "read" for r in consult
    ):
        raise DefinitionError('consult= takes a list of tools that have effect="read"')
    verify, fallback = options.get("verify"), options.get("fallback")
    if verify and verify.contract.effect != "read":
        raise DefinitionError(f"verify= must name a read, and {verify.name} is not one")
    if options.get("verify_that") and not verify:
        raise DefinitionError("verify_that= is a condition on a verifying read: name that read with verify=")
    if fallback and (fallback.contract.effect == "read") != (effect == "read"):
        raise DefinitionError(f"a read and an effect cannot stand in for each other, so {fallback.name} is no fallback")
    if not isinstance(options.get("error_rule"), ErrorRule | None):
        raise DefinitionError('error_rule= takes an ErrorRule, as in ErrorRule(field="code", ok=(0,))')


def make_contract(
    name: str, description: str, effect: Any, takes: Json, gives: Json | None, options: Mapping[str, Any]
) -> Contract:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise DefinitionError("a name is 1 to 64 of A-Z, a-z, 0-9, _ and -: rename the function, or give name=")
    if not isinstance(description, str) or not description.strip():
        raise DefinitionError("the model needs a description: write a docstring, or give description=")
    retry, route, sensitive = options.get("retry", Retry()), options.get("route", ()), options.get("sensitive", ())
    if not isinstance(errors := options.get("errors", {}), Mapping):
        raise DefinitionError('errors= maps each code to its meaning, as in {"not_found": "no such order"}')
    fields = {
        **{option: options[option] for option in _AS_GIVEN if option in options},
        **{option: options[option].name for option in ("verify", "fallback") if options.get(option)},
        "consult": [read.name for read in options.get("consult", ())],
        "status": msgspec.to_builtins(options.get("status")),
        "name": name,
        "description": full_description(description, gives, errors),
        "effect": effect,
        "input_schema": takes,
        "output_schema": gives,
        "version": str(options.get("version", "1")),
        "retry": {"retries": retry} if isinstance(retry, int) else msgspec.to_builtins(retry),
        "errors": {str(code): meaning for code, meaning in errors.items()},
        "route": re.split(r"[./]", route) if isinstance(route, str) else route,
        "sensitive": [sensitive] if isinstance(sensitive, str) else sensitive,
    }
    try:
        contract = msgspec.convert(fields, Contract)
    except msgspec.ValidationError as error:
        raise DefinitionError(f"bad option: {error}") from None
    for option in ("timeout_s", "approval_ttl_s"):
        if not 0 < getattr(contract, option) < float("inf"):
            raise DefinitionError(f"{option} must be a number of seconds above 0, not {getattr(contract, option)}")
    if len(contract.route) > 3 or not all(contract.route):
        raise DefinitionError('route= has up to three parts, domain, action and object, as in "shop.refund.order"')
    return contract
