"""A tool: a function and its contract."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, Unpack, overload

from msgspec.structs import replace

from heptad.core.definition import Contract, Effect
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.tools import homes
from heptad.tools.context import running_tool
from heptad.tools.describe import read_docstring
from heptad.tools.failures import ErrorRule
from heptad.tools.options import ToolOptions, check_fit, check_names, make_contract
from heptad.tools.resources import Factory, checked_factories
from heptad.tools.sandbox.spec import SANDBOXES_AT_ONCE, Sandbox, checked_sandbox
from heptad.tools.serving import PROCESS_OPTIONS, Serving, checked_serving
from heptad.tools.signature import Signature, given_schema, unwrapped

if TYPE_CHECKING:
    from heptad.tools.toolset import Toolset

P = ParamSpec("P")
R = TypeVar("R")
HookT = TypeVar("HookT", bound=Callable[..., Any])
HookKind = Literal["lookup", "undo"]


class Tool(Generic[P, R]):
    """Made by `tool`. Calling it calls the function, with none of the guards, as a unit test wants."""

    def __init__(self, function: Callable[P, R], signature: Signature, contract: Contract) -> None:
        self.function = function
        self.signature = signature
        self.contract = contract
        self.needs: tuple[AnyTool, ...] = ()  # named by verify=, fallback= and consult=, so they must be deployed too
        self.owner: AnyTool = self  # for a hook, the tool that it belongs to
        self.error_rule: ErrorRule | None = None
        self.resources: dict[str, Factory] = {}
        self.sandbox: Sandbox | None = None
        self.serving_options: dict[str, Any] = {}
        self._hooks: dict[HookKind, AnyTool] = {}
        self._toolset: Toolset | None = None
        self.home = homes.importing_module()
        self.__doc__ = contract.description

    @property
    def name(self) -> str:
        return self.contract.name

    @property
    def hooks(self) -> "tuple[AnyTool, ...]":
        return tuple(self._hooks.values())

    @property
    def toolset(self) -> "Toolset | None":
        return self.owner._toolset

    @property
    def executor(self) -> str:
        """The name of the executor that serves it, which its hooks and the rest of its toolset share."""
        return self.owner.name if self.toolset is None else self.toolset.name

    @property
    def serving(self) -> Serving:
        options = ({} if self.toolset is None else self.toolset.serving_options) | self.owner.serving_options
        options.pop("invalidates" if self.contract.effect == "read" else "freshness", None)
        if self.owner is not self:  # a spent quota must not block an undo, nor a cache answer a lookup
            options = {name: value for name, value in options.items() if name in (*PROCESS_OPTIONS, "invalidates")}
        if self.toolset is None and self.owner.sandbox and not self.owner.sandbox.image:
            options.setdefault("max_concurrency", SANDBOXES_AT_ONCE)
        return Serving(**options)

    def lookup(self, function: HookT) -> HookT:
        """Declare how to find out whether a call took effect: it returns the result if so, and None if not."""
        self._add_hook("lookup", function)
        return function

    def undo(self, function: HookT) -> HookT:
        """Declare how to take a call back."""
        self._add_hook("undo", function)
        return function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if caller := running_tool.get():
            raise DefinitionError(
                f"tools cannot call tools, and {caller} called {self.name}, which would skip its guards. "
                "Move the shared code to a plain function."
            )
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name} ({self.contract.effect})>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        if where := homes.address(self, self.home):
            return homes.imported, where, self._added_elsewhere()
        if self._toolset is not None and self._toolset.holds_by_name(self.home):
            return self._toolset.__getitem__, (self.name,), self._added_elsewhere()
        if self.owner is not self and self.home == self.owner.home and self.owner._travels_by_name():
            return _hook_of, (self.owner, self.name)
        return super().__reduce_ex__(protocol)

    def _travels_by_name(self) -> bool:
        in_toolset = self._toolset is not None and self._toolset.holds_by_name(self.home)
        return in_toolset or homes.address(self, self.home) is not None

    def _added_elsewhere(self) -> dict[str, Any]:
        """What importing its own module would not bring back."""
        added: dict[str, Any] = {}
        if self._toolset is not None and self._toolset.home != self.home:
            added |= {"_toolset": self._toolset}
        if any(hook.home != self.home for hook in self.hooks):
            added |= {"_hooks": self._hooks, "contract": self.contract, "needs": self.needs}
        return added

    def _add_hook(self, kind: HookKind, function: Callable[..., Any]) -> None:
        name, mine = f"{self.name}.{kind}", self.contract
        try:
            check_fit(mine.effect, {kind: True})
            if isinstance(function, Tool) or not callable(function):
                raise DefinitionError(f"{kind}= takes a function without @tool, not {function!r}")
            signature = self.signature.for_hook(Signature.of(function), list(mine.input_schema.get("properties", ())))
        except DefinitionError as error:
            raise DefinitionError(f"hook {name}: {error}") from None
        contract = Contract(
            name=name,
            description=f"Find out whether {self.name} took effect." if kind == "lookup" else f"Undo {self.name}.",
            effect="read" if kind == "lookup" else "write",
            input_schema=mine.input_schema,
            version=mine.version,
            timeout_s=mine.timeout_s,
            retry=mine.retry,
            sensitive=mine.sensitive,
            offered=False,
        )
        hook = self._hooks[kind] = Tool(function, signature, contract)
        hook.owner = self
        sharing: list[AnyTool] = [self, *(need for need in self.needs if need.name == f"{self.name}.standby")]
        for each in sharing:
            each.contract = replace(each.contract, **{kind: name})  # a standby's call is settled and undone alike


AnyTool = Tool[..., Any]


def _hook_of(owner: AnyTool, name: str) -> AnyTool:
    return next(hook for hook in owner.hooks if hook.name == name)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    effect: Effect,
    name: str | None = None,
    description: str | None = None,
    input_schema: Json | type | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...


@overload
def tool(
    *,
    effect: Effect,
    name: str | None = None,
    description: str | None = None,
    input_schema: Json | type | None = None,
    **options: Unpack[ToolOptions],
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...


def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a function a tool. `effect` is "read", "idempotent" or "write"; docs/tools.md has the other options."""
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool) or not callable(function):
        raise DefinitionError(f'tool() takes a function, not {function!r}. Name the effect: @tool(effect="read")')
    inner, _ = unwrapped(function)
    if (name := options.get("name")) is None:
        name = type(function).__name__ if inner.__name__ == "__call__" else inner.__name__
    try:
        return _build(function, name, inner.__doc__ if inspect.isroutine(inner) else function.__doc__, options)
    except DefinitionError as error:
        raise DefinitionError(f"tool {name}: {error}") from None


def _build(function: Callable[..., Any], name: str, docstring: str | None, options: dict[str, Any]) -> AnyTool:
    check_names(options, ["effect", "name", "description", "input_schema", *ToolOptions.__annotations__])
    check_fit(options.get("effect"), options)
    signature = Signature.of(function)
    if next(iter(signature.hints), None) == "self" and signature.hints["self"] is Any:
        raise DefinitionError("a method needs its object: make the tool from a bound one, as in tool(shop.find, ...)")
    description, parameters = read_docstring(docstring)

    if (given := options.get("input_schema")) is None:
        takes = signature.input_schema(parameters)
    else:
        takes = given_schema(given, "validation")
        signature = signature.with_schema(takes, given)
    if "output_schema" not in options:
        gives = signature.output_schema()
    else:
        gives = None if options["output_schema"] is None else given_schema(options["output_schema"], "serialization")

    contract = make_contract(name, options.get("description") or description, options["effect"], takes, gives, options)
    made = Tool(function, signature, contract)
    made.needs = tuple(options[option] for option in ("verify", "fallback") if options.get(option))
    made.needs += tuple(options.get("consult", ()))
    made.error_rule = options.get("error_rule")
    made.resources = checked_factories(options.get("resources"))
    made.serving_options = checked_serving(options)
    made.sandbox = checked_sandbox(options.get("sandbox"), made.resources)
    if made.sandbox and made.sandbox.image:
        made.serving_options["image"] = made.sandbox.image
    if options.get("lookup") is not None:
        made.lookup(options["lookup"])
    if options.get("undo") is not None:
        made.undo(options["undo"])
    return made
