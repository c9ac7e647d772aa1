"""An agent whose model calls the tools that its input names."""

from heptad import ToolError, tool


@tool(effect="read", sensitive=["pin"])
def look(pin: str = "") -> str:
    """Look."""
    return "the vault is shut"


@tool(effect="read")
def broken() -> str:
    """Fail."""
    raise ToolError("No such order.", code="no_order")


@tool(effect="write", approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


@tool(effect="read", handoff=True)
def transfer() -> str:
    """Pass the user to a person."""
    return "transferred"


def respond(body):
    messages = body["messages"]
    start = max(at for at, message in enumerate(messages) if message["role"] == "user")
    wanted = [word for word in messages[start]["content"].split() if word in ("look", "broken", "pay", "transfer")]
    if (done := sum(message["role"] == "tool" for message in messages[start:])) >= len(wanted):
        return "Done."
    arguments = '{"pin": "4471"}' if wanted[done] == "look" else "{}"
    return {"tool_calls": [{"id": "c", "type": "function", "function": {"name": wanted[done], "arguments": arguments}}]}
