import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import until_async
from pydantic import BaseModel

from heptad.tools import RunContext, Sandbox, ToolError, secret, tool

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")


def boxed(function, timeout_s=30, resources=None, **limits):
    sandbox = Sandbox(**{"cpu": 1} | limits)
    return tool(
        function, effect="write", name="f", description="F.", sandbox=sandbox, timeout_s=timeout_s, resources=resources
    )


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def sandboxed_under(parent):
    return [each for top in parent.children() if top.name() == "bwrap" for each in (top, *top.children(recursive=True))]


class Basket(BaseModel):
    count: int


def doubled(count):
    return 2 * count


@needs_bubblewrap
async def test_code_types_and_secrets_go_in_and_results_and_errors_come_out(serve, monkeypatch):
    async def price(ctx: RunContext, basket: Basket):
        print("noise")
        if not basket.count:
            raise ToolError("empty", code="empty")
        return [Basket(count=doubled(basket.count)), ctx.resources.key, "heptad.tools.toolbox" in sys.modules]

    monkeypatch.setenv("SHOP_KEY", "sk-123")
    call = serve(boxed(price, resources={"key": secret("SHOP_KEY")}))
    assert (await call("f", {"basket": {"count": 2}})).value == [{"count": 4}, "***", False]
    error = (await call("f", {"basket": {"count": 0}})).error
    assert (error.kind, error.code, error.unapplied) == ("business", "empty", True)


@needs_bubblewrap
@pytest.mark.parametrize("between", ["\n", " "])
async def test_output_that_is_cut_shows_no_part_of_a_sensitive_argument(serve, capsys, between):
    def repeat(note: str):
        subprocess.run(["cat"], input=between.join([note] * 5000) + "\nthe end", text=True, check=True)

    made = tool(repeat, effect="read", description="F.", sandbox=Sandbox(cpu=1), sensitive=["note"])
    assert (await serve(made)("repeat", {"note": "q" * 36})).error is None
    printed = capsys.readouterr().err
    assert printed.endswith("the end\n") and "q" not in printed


@needs_bubblewrap
@pytest.mark.parametrize("granted", [False, True])
async def test_nothing_is_reachable_unless_granted(serve, tmp_path, monkeypatch, granted):
    def reach(folder: str, port: int):
        def works(action):
            try:
                action()
            except (OSError, KeyError):
                return False
            return True

        return {
            "read": works(Path(folder, "in/file").read_text),
            "write": works(Path(folder, "out/file").touch),
            "write where it may only read": works(Path(folder, "in/new").touch),
            "network": works(lambda: socket.create_connection(("127.0.0.1", port)).close()),
            "environment": works(lambda: os.environ["SHOP_KEY"]),
        }

    monkeypatch.setenv("SHOP_KEY", "sk-123")
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in/file").touch()
    grants = {"read": [tmp_path / "in"], "write": [tmp_path / "out"], "network": True, "env": ["SHOP_KEY"]}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        call = serve(boxed(reach, **grants if granted else {}))
        reached = (await call("f", {"folder": str(tmp_path), "port": listener.getsockname()[1]})).value
    assert not reached.pop("write where it may only read")
    assert set(reached.values()) == {granted}


def hoard_together():
    script = "import time; held = b'x' * (60 << 20); time.sleep(30)"
    for child in [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]:
        child.wait()


@needs_bubblewrap
@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda: len(b"x" * (200 << 20)), "out_of_memory"),
        (hoard_together, "out_of_memory"),
        (lambda: os._exit(3), "crashed"),
    ],
)
async def test_a_tool_that_is_stopped_may_have_applied(serve, function, code):
    error = (await serve(boxed(function))("f")).error
    assert (error.code, error.unapplied) == (code, False)
    assert not sandboxed_under(psutil.Process())


@needs_bubblewrap
async def test_a_busy_tool_is_paused_and_then_killed_when_cancelled(serve):
    def spin():
        while True:
            pass

    running = asyncio.create_task(serve(boxed(spin, cpu=0.2))("f"))
    await until_async(lambda: any(each.status() == psutil.STATUS_STOPPED for each in sandboxed_under(psutil.Process())))
    processes = sandboxed_under(psutil.Process())
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not alive(processes)


@needs_bubblewrap
async def test_a_slow_tool_is_killed(serve):
    assert (await serve(boxed(lambda: time.sleep(60), timeout_s=0.5))("f")).error.code == "timeout"
    assert not sandboxed_under(psutil.Process())


EXECUTOR = """
import asyncio, sys, time
from heptad.core.calls import Call
from heptad.tools import Sandbox, Toolbox, tool

@tool(effect="read", sandbox=Sandbox(write=[sys.argv[1]]), description="Wait.")
def wait(folder):
    open(folder + "/began", "w").close()
    time.sleep(60)

asyncio.run(Toolbox([wait]).call(Call("wait", {"folder": sys.argv[1]}, "acme", "run-1", 1, "key-1")))
"""


@needs_bubblewrap
async def test_a_sandbox_dies_with_its_executor(tmp_path):
    executor = psutil.Popen([sys.executable, "-c", EXECUTOR, tmp_path])
    try:
        await until_async((tmp_path / "began").exists)
        processes = sandboxed_under(executor)
    finally:
        executor.kill()
        executor.wait()
    await until_async(lambda: not alive(processes))


@pytest.mark.parametrize("lacking", ["bubblewrap", "a granted path", "Podman"])
async def test_without_its_sandbox_a_tool_is_refused(serve, tmp_path, monkeypatch, lacking):
    made = boxed(lambda: (tmp_path / "ran").touch(), read=[tmp_path / "missing"])
    if lacking == "bubblewrap":
        monkeypatch.setenv("PATH", str(tmp_path))
    elif lacking == "Podman":
        if Sandbox(image="shop:1").is_entered():
            pytest.skip("the tests are running in a Podman container")
        made.sandbox = Sandbox(image="shop:1")
    error = (await serve(made)("f")).error
    assert (error.kind, error.code, error.unapplied) == ("refused", "no_sandbox", True)
    assert not (tmp_path / "ran").exists()
