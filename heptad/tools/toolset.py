"""Tools that share an executor and its resources."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

from heptad.core.definition import Effect
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.tools import homes
from heptad.tools.function import AnyTool, P, R, Tool, tool
from heptad.tools.options import NAME, ToolOptions, check_names
from heptad.tools.resources import Factory, checked_factories
from heptad.tools.serving import PROCESS_OPTIONS, ServingOptions, checked_serving


class Toolset:
    """Options about processes are the toolset's alone. The others are defaults for each of its tools."""

    def __init__(
        self,
        name: str,
        tools: Iterable[AnyTool] = (),
        *,
        resources: Mapping[str, Factory] | None = None,
        **options: Unpack[ServingOptions],
    ) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise DefinitionError(f"a toolset's name comes first, and is 1 to 64 of A-Z, a-z, 0-9, _ and -: {name!r}")
        try:
            check_names(options, list(ServingOptions.__annotations__))
            self.serving_options = checked_serving(options)
            self.resources = checked_factories(resources)
        except DefinitionError as error:
            raise DefinitionError(f"toolset {name}: {error}") from None
        self.name = name
        self.home = homes.importing_module()
        self._tools: dict[str, AnyTool] = {}
        for each in tools:
            self.add(each)

    def add(self, member: Tool[P, R]) -> Tool[P, R]:
        if not isinstance(member, Tool):
            raise DefinitionError(f"toolset {self.name}: {member!r} is not a tool: decorate it with @tool(effect=...)")
        if self._tools.get(member.name, member) is not member:
            raise DefinitionError(f"toolset {self.name} has two tools named {member.name}: rename one with name=")
        if member.toolset is not None and member.toolset.name != self.name:
            raise DefinitionError(f"{member.name} is already in toolset {member.toolset.name}, and can be in only one")
        if own := [option for option in PROCESS_OPTIONS if option in member.serving_options]:
            raise DefinitionError(
                f"{member.name} sets {own[0]}, but shares its process with toolset {self.name}: "
                "set it on the toolset, or keep the tool apart"
            )
        if homes.importing_module() != self.home:
            self.home = None  # importing its module would not bring this tool back
        member._toolset = self
        self._tools[member.name] = member
        return member

    def tool(
        self,
        *,
        effect: Effect,
        name: str | None = None,
        description: str | None = None,
        input_schema: Json | type | None = None,
        **options: Unpack[ToolOptions],
    ) -> Callable[[Callable[P, R]], Tool[P, R]]:
        """As `@tool`, for a member of this toolset."""
        return lambda function: self.add(
            tool(function, effect=effect, name=name, description=description, input_schema=input_schema, **options)
        )

    def holds_by_name(self, home: str | None) -> bool:
        """Whether a member made in that module can be found again through this toolset."""
        return home == self.home and homes.address(self, home) is not None

    def __getitem__(self, name: str) -> AnyTool:
        return self._tools[name]

    def __iter__(self) -> Iterator[AnyTool]:
        return iter(self._tools.values())

    def __repr__(self) -> str:
        return f"<Toolset {self.name}: {', '.join(self._tools)}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        where = homes.address(self, self.home)
        return (homes.imported, where) if where else super().__reduce_ex__(protocol)
