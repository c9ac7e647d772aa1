"""Versions of one app, as files. The model does what their instructions say."""

import json

SOURCE = '''
from heptad import Agent, Model, Toolset, tool

@tool(effect="read")
def look(order: str) -> str:
    """Look up an order."""
    return "late"

@tool(effect="write")
def refund({parameters}) -> str:
    """Give money back."""
    with open({ledger!r}, "a") as ledger:
        ledger.write(f"{version} {{order}}\\n")
    return "refunded by {version}"

agent = Agent("shop", model=Model("m", base_url={url!r}), instructions={instructions!r}, version="{version}",
              tools=[Toolset("shop", [look, refund])])
'''


def respond(body):
    instructions, last = body["messages"][0]["content"], body["messages"][-1]
    order = next(message["content"] for message in reversed(body["messages"]) if message["role"] == "user")
    wanted = instructions.split()[sum(message["role"] == "tool" for message in body["messages"]) :]
    if not wanted:
        return last["content"]
    function = {"name": wanted[0], "arguments": json.dumps({"order": order})}
    return {"tool_calls": [{"id": "c", "type": "function", "function": function}]}


class App:
    def __init__(self, folder, url):
        self.file, self.ledger, self._url = folder / "shop.py", folder / "ledger", url
        self.ledger.touch()

    def write(self, version, instructions="look refund", parameters="order: str"):
        given = {"version": version, "instructions": instructions, "parameters": parameters}
        self.file.write_text(SOURCE.format(ledger=str(self.ledger), url=self._url, **given))
        return self.file
