"""Made-up tools and conversations with a pattern for each model to learn."""

import json
import random
from itertools import product

from heptad import Toolset
from heptad.core.values import as_text

VERBS = ["get", "cancel", "create", "update", "export", "archive", "share", "print", "copy", "rename"]
NOUNS = [
    "order",
    "invoice",
    "ticket",
    "parcel",
    "contact",
    "meeting",
    "report",
    "coupon",
    "review",
    "contract",
    "photo",
    "playlist",
    "recipe",
    "booking",
    "lesson",
    "survey",
    "budget",
    "vehicle",
    "license",
    "warranty",
]
# Users call some things by names that no description has, which only training can teach.
SLANG = {"invoice": "chit", "parcel": "bundle", "meeting": "huddle", "vehicle": "wheels", "photo": "snap"}
TOOLS = {f"{verb}_{noun}": f"{verb.capitalize()} one {noun}." for noun, verb in product(NOUNS, VERBS)}
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}


async def _any_tool(**arguments):
    """Ids from 1000 are those of things that do not exist."""
    return [] if arguments.get("id", 0) >= 1000 else {"id": arguments.get("id"), "state": "done"}


def toolset(routed=False):
    tools = Toolset("office")
    for name, description in TOOLS.items():
        route = {"route": name.split("_")[::-1]} if routed else {}
        tools.tool(effect="read", name=name, description=description, input_schema=SCHEMA, **route)(_any_tool)
    return tools


def exchange(tool, id, result):
    call = {"id": f"c{id}", "type": "function", "function": {"name": tool, "arguments": as_text({"id": id})}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{id}", "content": as_text(result)},
    ]


def recordings(count, seed=0):
    """Two in three succeed. The rest look for things that do not exist, each time under another id."""
    draw = random.Random(seed)
    for number in range(count):
        verb, noun, success = draw.choice(VERBS[:2]), draw.choice(list(SLANG)), number % 3 > 0
        messages = [{"role": "user", "content": f"Please {verb} the {SLANG[noun]} for case {seed}-{number}."}]
        for step in range(draw.randint(3, 4) if success else 7):
            id = step if success else 1000 + step
            messages += exchange(f"{verb}_{noun}", id, {"id": id, "state": "done"} if success else [])
        messages.append({"role": "assistant", "content": "Done." if success else "I gave up."})
        line = {"id": f"{seed}-{number}", "task_id": f"{seed}-{number}", "messages": messages, "success": success}
        yield line | {"gold": [f"{verb}_{noun}"]}


def decisions(count, seed=0):
    return [line | {"messages": line["messages"][:1]} for line in recordings(count, seed)]


def write(file, lines):
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return file


def write_tools(file, tools=TOOLS):
    functions = [{"name": name, "description": text, "parameters": SCHEMA} for name, text in tools.items()]
    file.write_text(json.dumps([{"type": "function", "function": function} for function in functions]))
    return file
