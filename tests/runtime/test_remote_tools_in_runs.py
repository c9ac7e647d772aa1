"""HTTP and MCP servers that fail, as a run sees them."""

import shutil
import sys
from pathlib import Path

import pytest
from listener import listening
from puppet import call, error_codes, results, until

from heptad import Agent, tool
from heptad.tools import Sandbox, http_tool, mcp_tools

MCP_SERVER = Path(__file__).parents[1] / "tools" / "mcp_shop_server.py"


@pytest.fixture(scope="module")
def remote(stack, model, tmp_path_factory):
    with listening(lambda request: 200 if request.path == "/standby" else 502) as server:
        server.ledger, standby = tmp_path_factory.mktemp("mcp") / "ledger", f"{server.url}/standby"
        tools = [
            http_tool("charge", "Charge.", effect="write", method="POST", url=server.url, standby_url=standby),
            http_tool("rates", "Rates.", effect="read", url=server.url, standby_url=standby, retry=1),
            *mcp_tools(
                [sys.executable, MCP_SERVER, server.ledger], options={"pay": {"timeout_s": 120, "sensitive": ["then"]}}
            ),
        ]
        server.agent = Agent("remote", model=model, tools=tools)
        yield server


def test_a_502_after_the_effect_is_repeated_by_neither_a_retry_nor_the_standby_nor_the_model(case, remote):
    remote.requests.clear()
    [doubt] = case.run(call("charge"), call("charge"), agent=remote.agent).reviews
    assert doubt.kind == "uncertain"

    [second_try] = doubt.decide_sync("reject").reviews
    assert second_try.kind == "approval"
    assert second_try.decide_sync("reject").status == "succeeded"
    assert [request.headers["Idempotency-Key"] for request in remote.requests] == [doubt.key]


def test_an_open_breaker_sends_calls_straight_to_the_standby_address(case, remote, configure):
    configure(tools=[{"agent": "remote", "tool": "rates", "set": {"breaker_min_calls": 1, "breaker_open_s": 600}}])
    remote.requests.clear()
    for _ in range(2):
        [result] = results(case.run(call("rates"), agent=remote.agent))
        assert "from /standby" in result
        assert "rates failed" in result
    assert [request.path for request in remote.requests] == ["/", "/standby", "/standby"]


def test_an_mcp_server_that_writes_and_exits_leaves_a_doubt_and_is_started_again(case, remote):
    [doubt] = case.run(call("pay", then="exit"), call("pay", then="ok"), agent=remote.agent).reviews
    assert (doubt.kind, remote.ledger.read_text().split()) == ("uncertain", ["exit"])
    assert doubt.decide_sync("done").status == "succeeded"
    assert remote.ledger.read_text().split() == ["exit", "ok"]


def test_what_an_mcp_server_logs_loses_each_line_of_a_sensitive_argument(case, remote, capsys):
    assert case.run(call("pay", then="log a private ailment\nand its private cure"), agent=remote.agent).output
    shown = []
    until(lambda: shown.append(capsys.readouterr().err) or "paying for ***\n***\n" in "".join(shown))
    assert "private" not in "".join(shown)


@pytest.mark.skipif(bool(shutil.which("podman")), reason="Podman would look for the image")
def test_a_tool_whose_image_cannot_be_started_is_refused(case, model):
    ledger = case.ledger

    def note() -> None:
        """Write outside any container."""
        ledger.write_text("ran")

    agent = Agent("imaged", model=model, tools=[tool(note, effect="write", sandbox=Sandbox(image="localhost/shop:1"))])
    run = case.run(call("note"), agent=agent)
    assert (error_codes(run), case.lines()) == (["no_sandbox"], [])
    assert "podman" in run.output
