"""What a tool is, where tools come from, and how one attempt at a tool runs."""

from heptad.tools.context import RunContext, inside_tool
from heptad.tools.failures import ErrorRule, ToolError, TransientError
from heptad.tools.function import AnyTool, Tool, tool
from heptad.tools.resources import secret
from heptad.tools.serving import Serving
from heptad.tools.toolbox import Toolbox
from heptad.tools.toolset import Toolset

__all__ = [
    "AnyTool",
    "ErrorRule",
    "RunContext",
    "Serving",
    "Tool",
    "ToolError",
    "Toolbox",
    "Toolset",
    "TransientError",
    "inside_tool",
    "secret",
    "tool",
]
