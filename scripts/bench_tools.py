"""What each kind of tool and `heptad batch` cost through the real stack, at a usual size and at ten times it.

    uv run scripts/bench_tools.py [KIND...]

A model on loopback answers at once. It asks for one call a turn, and checks each result. The times are of whole runs,
one at a time, and the rate is with 32 at once. A batch's time is the whole command's, on a stack that is up.
"""

import asyncio
import json
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from aiohttp import web
from support_load import fresh_stack

from heptad import Agent, Limits, Model, tool
from heptad.serving import free_port
from heptad.testing.model_server import ModelServer
from heptad.tools import http_tool, mcp_tools

KINDS = ("function", "http", "mcp-stdio", "mcp-http", "sandbox", "batch")
CASES = ((3, 20), (30, 20), (3, 200), (3, 2_000), (3, 20_000))  # calls, and rows of 100 bytes in each result
SECONDS, AT_ONCE = 1.5, 32
BATCH_APP = '''
from heptad import Agent, Model, tool


@tool(effect="read")
async def orders(page: int, rows: int) -> dict:
    """List orders."""
    return {{"page": page, "rows": list(range(rows))}}


agent = Agent("batch", model=Model("script", base_url={url!r}), tools=[orders])
'''


def orders(page: int, rows: int) -> dict:
    """List orders."""
    return {"page": page, "rows": [{"id": 100_000 + n, "status": "shipped", "note": "n" * 57} for n in range(rows)]}


def respond(body):
    goal = next(each["content"] for each in body["messages"] if each["role"] == "user")
    calls, rows = map(int, goal.split()[:2])
    results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
    if results and not results[-1].startswith(f'{{"page":{len(results) - 1},"rows":['):
        return f"Wrong: {results[-1][:500]}"
    if len(results) == calls:
        return "Done."
    function = {"name": "orders", "arguments": json.dumps({"page": len(results), "rows": rows})}
    return {"tool_calls": [{"id": f"c{len(results)}", "type": "function", "function": function}]}


def serve_model(port):
    with ModelServer(respond, port=port, record=False):
        threading.Event().wait()


def serve_http(port):
    async def answer(request):
        found = orders(int(request.query["page"]), int(request.query["rows"]))
        return web.Response(body=msgspec.json.encode(found), content_type="application/json")

    app = web.Application()
    app.router.add_get("/orders", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None)


def serve_mcp(port=None):
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")
    server.add_tool(orders)
    server.run("streamable-http", host="127.0.0.1", port=port) if port else server.run()


def started(serve, held):
    port = free_port("127.0.0.1", 0)
    process = multiprocessing.get_context("spawn").Process(target=serve, args=[port])
    process.start()
    held.callback(process.kill)
    while process.is_alive():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return f"http://127.0.0.1:{port}"
        time.sleep(0.05)
    sys.exit(f"{serve.__name__} did not start.")


def tools_of(kind, held):
    if kind == "http":
        schema = {"type": "object", "properties": {name: {"type": "integer"} for name in ("page", "rows")}}
        url = f"{started(serve_http, held)}/orders"
        return [http_tool("orders", "List orders.", effect="read", url=url, input_schema=schema)]
    if kind.startswith("mcp"):
        server = f"{started(serve_mcp, held)}/mcp" if kind == "mcp-http" else [sys.executable, __file__, "serve-mcp"]
        return [mcp_tools(server, effects={"orders": "read"})]
    return [tool(orders, effect="read", sandbox=kind == "sandbox")]


async def timed(agent, calls, rows):
    began = time.perf_counter()
    run = await agent.run(f"{calls} {rows}")
    assert run.output == "Done.", run.output
    return time.perf_counter() - began


async def for_a_while(agent, calls, rows):
    times = [await timed(agent, calls, rows)]
    while sum(times) < SECONDS:
        times.append(await timed(agent, calls, rows))
    return times


async def measure(agent):
    await timed(agent, *CASES[0])
    alone = [f"{1000 * statistics.median(await for_a_while(agent, *case)):,.0f} ms" for case in CASES]
    began = time.perf_counter()
    runs = sum(map(len, await asyncio.gather(*(for_a_while(agent, *CASES[0]) for _ in range(AT_ONCE)))))
    return [*alone, f"{CASES[0][0] * runs / (time.perf_counter() - began):,.0f}"]


def batch_seconds(folder, lines):
    (folder / f"{lines}.jsonl").write_text("".join(f'"1 20 line {number}"\n' for number in range(lines)))
    began, out = time.perf_counter(), folder / "out.jsonl"
    command = [sys.executable, "-m", "heptad", "batch", "app.py", f"{lines}.jsonl", "--out", out]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds = time.perf_counter() - began
    assert [json.loads(line)["output"] for line in out.read_text().splitlines()] == ["Done."] * lines
    return seconds


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def main(kinds):
    if unknown := set(kinds) - set(KINDS):
        sys.exit(f"There is no kind {min(unknown)!r}. They are: {', '.join(KINDS)}.")
    with ExitStack() as held:
        url = f"{started(serve_model, held)}/v1"
        held.enter_context(fresh_stack())
        if tool_kinds := [kind for kind in kinds if kind != "batch"]:
            print_head("tool", *(f"{calls} calls of {rows // 10:,} KB" for calls, rows in CASES), "calls a second")
        for kind in tool_kinds:
            limits = Limits(max_turns=100, max_calls=100)
            agent = Agent(kind, model=Model("script", base_url=url), tools=tools_of(kind, held), limits=limits)
            print_row(kind, *asyncio.run(measure(agent)))
        if "batch" in kinds:
            folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
            (folder / "app.py").write_text(BATCH_APP.format(url=url))
            batch_seconds(folder, 1)
            print_head("lines, of one call each", "batch", "lines a second", "again, with all done")
            for lines in (1_000, 10_000):
                first, again = batch_seconds(folder, lines), batch_seconds(folder, lines)
                print_row(f"{lines:,}", f"{first:.1f} s", f"{lines / first:,.0f}", f"{again:.1f} s")


if __name__ == "__main__":
    serve_mcp() if sys.argv[1:] == ["serve-mcp"] else main(sys.argv[1:] or KINDS)
