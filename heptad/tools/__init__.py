"""What a tool is, where tools come from, and how one attempt at a tool runs."""

from heptad.tools.context import RunContext, inside_tool
from heptad.tools.failures import ErrorRule, ToolError, TransientError
from heptad.tools.function import AnyTool, Tool, tool
from heptad.tools.resources import secret
from heptad.tools.sandbox.spec import Sandbox
from heptad.tools.serving import Serving
from heptad.tools.sources.contract_file import load_tools
from heptad.tools.sources.folder import scan_tools
from heptad.tools.sources.http import http_tool
from heptad.tools.sources.mcp import mcp_tools
from heptad.tools.sources.openapi import openapi_draft
from heptad.tools.toolbox import Toolbox
from heptad.tools.toolset import Toolset

__all__ = [
    "AnyTool",
    "ErrorRule",
    "RunContext",
    "Sandbox",
    "Serving",
    "Tool",
    "ToolError",
    "Toolbox",
    "Toolset",
    "TransientError",
    "http_tool",
    "inside_tool",
    "load_tools",
    "mcp_tools",
    "openapi_draft",
    "scan_tools",
    "secret",
    "tool",
]
