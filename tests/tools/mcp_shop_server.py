"""An MCP server on the official SDK. Arguments: a ledger file, then a port to serve HTTP instead of stdio."""

import os
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(name="shop.pid", annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    """Say which process this is."""
    return os.getpid()


@server.tool()
async def pay(then: str) -> str:
    """Write a line, and then misbehave as asked."""
    with Path(sys.argv[1]).open("a") as ledger:
        print(then, file=ledger)
    if then.startswith("log"):
        print("paying for", then, file=sys.stderr)
    if then == "exit":
        os._exit(1)
    if then == "hang":
        time.sleep(120)
    if then == "refuse":
        raise ToolError("no funds")
    return os.environ.get("SHOP_KEY", "paid")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
