import asyncio
import json
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import cloudpickle
import psutil
import pytest
from aiohttp import web
from helpers import until_async

from heptad.errors import DefinitionError
from heptad.tools import mcp_tools, secret

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_shop_server.py"))]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_server_over_stdio(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "sk-123")
    ledger = tmp_path / "ledger"
    shop = mcp_tools([*SERVER, ledger], env={"SHOP_KEY": secret("SHOP_KEY")})
    assert {each.name: each.contract.effect for each in shop} == {"shop_pid": "read", "pay": "write"}
    call = serve(*pickle.loads(cloudpickle.dumps(shop)))
    assert (await call("pay", {"then": "ok"})).value == {"result": "***"}
    error = (await call("pay", {"then": "refuse"})).error
    assert (error.kind, error.unapplied, "no funds" in error.message) == ("business", False, True)

    server = psutil.Process((await call("shop_pid")).value["result"])
    keeper = server.parent()
    server.kill()
    await until_async(lambda: gone(keeper))
    await asyncio.sleep(0.05)
    error = (await call("pay", {"then": "exit"})).error  # reaches a new server, which writes and exits
    assert (error.kind, error.unapplied) == ("transient", False)
    assert ledger.read_text().split() == ["ok", "refuse", "exit"]


async def test_a_stuck_server_meets_a_deadline_and_is_replaced(serve, tmp_path):
    call = serve(*mcp_tools([*SERVER, tmp_path / "ledger"], options={"pay": {"timeout_s": 0.3}}))
    stuck = psutil.Process((await call("shop_pid")).value["result"])
    error = (await call("pay", {"then": "hang"})).error
    assert (error.code, error.unapplied, error.ended) == ("timeout", False, False)
    assert (await call("pay", {"then": "ok"})).error.unapplied  # the new server is still starting
    fresh = psutil.Process((await call("shop_pid")).value["result"])
    await call.box.close()
    await until_async(lambda: gone(stuck) and gone(fresh))


async def test_a_server_that_never_answers_dies_with_its_executor():
    script = "from heptad.tools import mcp_tools; mcp_tools(['sh', '-c', 'sleep 100 & sleep 100'])"
    executor = psutil.Popen([sys.executable, "-c", script])
    try:
        await until_async(lambda: len(executor.children(recursive=True)) >= 3)
        children = executor.children(recursive=True)
    finally:
        executor.kill()
        executor.wait()
    await until_async(lambda: all(map(gone, children)))


def test_a_server_that_cannot_be_listed_fails_at_definition():
    with pytest.raises(DefinitionError, match="not on PATH"):
        mcp_tools("no-such-mcp-server --stdio")
    with pytest.raises(DefinitionError, match="did not answer within"):
        mcp_tools([sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout_s=0.2)


async def test_a_server_over_http(serve, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    ledger, servers = tmp_path / "ledger", []

    async def start():
        servers.append(psutil.Popen([*SERVER, ledger, str(port)], stderr=subprocess.DEVNULL))
        await until_async(lambda: any(each.status == "LISTEN" for each in servers[-1].net_connections()))

    try:
        await start()
        call = serve(*mcp_tools(f"http://127.0.0.1:{port}/mcp", only=["pay"], prefix="shop_"))
        assert not (await call("shop_pay", {"then": "exit"})).error.unapplied
        servers[-1].wait()
        assert (await call("shop_pay", {"then": "down"})).error.unapplied
        await start()
        assert (await call("shop_pay", {"then": "ok"})).value == {"result": "paid"}
        assert ledger.read_text().split() == ["exit", "ok"]
    finally:
        servers[-1].kill()
        servers[-1].wait()


async def test_an_older_server_with_sessions_and_a_paged_list(serve):
    session, statuses, ran = ["first"], [], []

    async def answer(request):
        message = await request.json() if request.method == "POST" else {}
        method, params = message.get("method"), message.get("params") or {}
        if method == "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {},
                "serverInfo": {"name": "old", "version": "1"},
            }
        elif request.headers.get("mcp-session-id") != session[0]:
            return web.Response(status=404)
        elif "id" not in message:
            return web.Response(status=202 if message else 405)
        elif method == "tools/list":
            name, more = ("a_b", {}) if params.get("cursor") else ("a.b", {"nextCursor": "2"})
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}}], **more}
        elif statuses:
            return web.Response(status=statuses.pop())
        else:
            ran.append(params["name"])
            result = {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply, headers={"mcp-session-id": session[0]})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
    try:
        dotted, plain = await asyncio.to_thread(mcp_tools, url, effects={"a_b": "read"})
        assert (dotted.name.startswith("a_b_"), plain.name, plain.contract.effect) == (True, "a_b", "read")
        call = serve(dotted, plain)
        await call("a_b")
        session[0] = "after a restart"
        assert (await call(dotted.name, {"self": 1})).value == {"self": 1}
        for status, unapplied in [(429, True), (502, False)]:
            statuses.append(status)
            error = (await call(dotted.name)).error
            assert (error.kind, error.status, error.unapplied) == ("transient", status, unapplied)
        assert ran == ["a_b", "a.b"]
        await call.box.close()
    finally:
        await runner.cleanup()
