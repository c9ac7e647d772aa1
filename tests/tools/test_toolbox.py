import asyncio
import contextlib
import dataclasses
import datetime as dt
import decimal
import enum
import functools
import sqlite3
import sys
import threading

import httpx
import psycopg
import pytest
from helpers import until_async
from pydantic import BaseModel, ConfigDict, field_validator

from heptad.tools import ErrorRule, RunContext, ToolError, Toolset, TransientError, inside_tool, secret, tool
from heptad.tools.redact import Lately


def as_tool(function, **options):
    return tool(function, **{"effect": "write", "name": "f", "description": "F."} | options)


def raising(error):
    def function(card: str = ""):
        raise error

    return function


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date

    @field_validator("day")
    @classmethod
    def not_sunday(cls, day):
        assert day.weekday() != 6, "closed on Sundays"
        return day


async def test_arguments_and_context_are_converted_and_bad_ones_never_arrive(serve):
    seen = []

    def book(ctx: RunContext[Trip], trip: Trip):
        seen.append((trip.day.day, ctx.context.day.day, ctx.user, ctx.key, inside_tool()))

    call = serve(as_tool(book), context_type=Trip)
    await call("f", {"trip": {"day": "2026-01-05"}}, context={"day": "2026-01-06"}, user="u")
    for arguments in ({"trip": {"day": "2026-01-04"}}, {"trip": 3}, {}, {"trip": {"day": "2026-01-05"}, "ctx": {}}):
        error = (await call("f", arguments)).error
        assert (error.kind, error.code, error.unapplied) == ("refused", "bad_arguments", True)
    assert seen == [(5, 6, "u", "key-1", True)]
    assert not inside_tool()
    assert (await call("g")).error.code == "unknown_tool"


async def test_a_given_schema_passes_arguments_unconverted(serve):
    call = serve(as_tool(lambda **given: type(given["day"]).__name__, input_schema=Trip))
    assert (await call("f", {"day": "2026-01-05"})).value == "str"
    assert "Sundays" in (await call("f", {"day": "2026-01-04"})).error.message


@dataclasses.dataclass
class Line:
    trip: Trip
    price: decimal.Decimal


@pytest.mark.parametrize(
    ("returned", "value"),
    [
        (
            Line(Trip(day=dt.date(2026, 1, 5)), decimal.Decimal("1.10")),
            {"trip": {"day": "2026-01-05"}, "price": "1.10"},
        ),
        (dt.datetime(2026, 1, 5, tzinfo=dt.UTC), "2026-01-05T00:00:00Z"),
        ((float("nan"), {1}, b"\xff", enum.Enum("E", {"A": "a"}).A), [None, [1], "/w==", "a"]),
        ({1: "a\ud800", "k": {"a": 1}.keys()}, {"1": "a?", "k": ["a"]}),
    ],
)
async def test_results_leave_in_one_shape(serve, returned, value):
    assert (await serve(as_tool(lambda: returned))("f")).value == value


@pytest.mark.parametrize(
    "returned",
    [object(), {"a": 1}, *(functools.reduce(lambda inner, _: [inner], range(depth), []) for depth in (100, 5_000))],
    ids=["opaque", "wrong type", "deep", "very deep"],
)
async def test_a_bad_result_does_not_look_unapplied(serve, returned):
    error = (await serve(as_tool(lambda: returned, output_schema={"type": "array"}))("f")).error
    assert (error.kind, error.code, error.unapplied, error.ended) == ("fault", "bad_result", False, True)


async def test_a_large_result_stays_whole_beside_its_preview(serve):
    outcome = await serve(as_tool(lambda: list(range(1_000))))("f")
    assert len(outcome.value) == 1_000
    assert "50 of 1000" in outcome.shown


def status(code, **headers):
    request = httpx.Request("GET", "http://shop.invalid")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(code, headers=headers))


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind", "code", "unapplied", "ended"),
    [
        (ToolError("no", code="gone"), "business", "gone", True, True),
        (ToolError("half", unapplied=False), "business", "tool_error", False, True),
        (TransientError("later"), "transient", "transient", False, True),
        (TransientError("later", unapplied=True), "transient", "transient", True, True),
        (httpx.ConnectError("refused"), "transient", "network", False, True),
        (ExceptionGroup("", [ConnectionResetError()]), "transient", "network", False, True),
        (psycopg.OperationalError("connection failed: Connection refused"), "transient", "database", False, True),
        (sqlite3.OperationalError("database is locked"), "transient", "database", False, True),
        (sqlite3.OperationalError("no such table: connections"), "fault", "exception", False, True),
        (httpx.ReadTimeout(""), "transient", "timeout", False, False),
        (caused(RuntimeError(), TimeoutError()), "transient", "timeout", False, False),
        (status(404), "business", "http_404", False, True),
        (status(429), "transient", "http_429", False, True),
        (status(502), "transient", "http_502", False, True),
        (status(504), "transient", "timeout", False, False),
        *((error, "fault", "exception", False, True) for error in (KeyError(), SystemExit(), StopIteration())),
        (asyncio.CancelledError(), "fault", "exception", False, True),
    ],
)
async def test_classification(serve, error, kind, code, unapplied, ended):
    failure = (await serve(as_tool(raising(error)))("f")).error
    assert (failure.kind, failure.code, failure.unapplied, failure.ended) == (kind, code, unapplied, ended)


async def test_an_async_tool_that_exits_is_a_failure(serve):
    async def leave():
        sys.exit(1)

    assert (await serve(as_tool(leave))("f")).error.kind == "fault"


async def test_messages_and_tracebacks_are_bounded_and_masked(serve, capsys):
    error = ValueError("card 4111 1111 at https://me:hunter2@shop.invalid/pay?token=abc " + "x" * 10**6)
    failure = (await serve(as_tool(raising(error), sensitive=["card"]))("f", {"card": "4111 1111"})).error
    assert failure.message.startswith("ValueError: card *** at https://***@shop.invalid/pay?*** x")
    assert len(failure.message) < 2_000
    printed = capsys.readouterr().err
    assert "Traceback" in printed
    assert "4111" not in printed


@pytest.mark.parametrize(
    ("rule", "reply", "error"),
    [
        (ErrorRule("head.code", message="head.text"), {"head": {"code": 7, "text": "No."}}, ("7", "No.")),
        (ErrorRule("code"), {"code": "gone"}, ("gone", "it was deleted")),
        (ErrorRule("code"), {"code": 0}, None),
        (ErrorRule("code"), ["no code"], None),
        (ErrorRule(pattern="^ERROR"), "ERROR: no", ("tool_error", "ERROR: no")),
    ],
)
async def test_business_errors_inside_a_reply(serve, rule, reply, error):
    failure = (await serve(as_tool(lambda: reply, error_rule=rule, errors={"gone": "it was deleted"}))("f")).error
    assert (failure and (failure.code, failure.message)) == error
    assert failure is None or (failure.kind, failure.unapplied) == ("business", True)


async def test_hooks_take_what_they_name(serve):
    def undo(ctx: RunContext, count):
        return [ctx.result, count]

    call = serve(as_tool(lambda found, count=2: None, lookup=lambda found: found, undo=undo))
    for found, value in [(False, None), ([], None), ("", None), (0, 0), ({"id": 1}, {"id": 1})]:
        assert (await call("f.lookup", {"found": found})).value == value
    assert (await call("f.undo", {"found": 1}, result="r")).value == ["r", 2]


async def test_tools_cannot_call_tools(serve):
    inner = as_tool(lambda: 1, name="inner")
    assert inner() == 1
    assert "tools cannot call tools" in (await serve(as_tool(lambda: inner()))("f")).error.message


async def test_plain_functions_run_side_by_side(serve):
    barrier = threading.Barrier(40, timeout=30)
    call = serve(as_tool(lambda: barrier.wait()))
    assert {outcome.value for outcome in await asyncio.gather(*(call("f") for _ in range(40)))} == set(range(40))


async def test_a_call_that_is_cancelled_while_queued_never_runs(serve):
    ran, release = [], threading.Event()
    call = serve(as_tool(lambda n: ran.append(n) or release.wait(30), max_concurrency=1))
    first, second = (asyncio.create_task(call("f", {"n": n})) for n in (1, 2))
    await until_async(lambda: ran)
    second.cancel()
    with pytest.raises(asyncio.CancelledError):
        await second
    release.set()
    await asyncio.gather(first, call("f", {"n": 3}))
    assert ran == [1, 3]


async def test_resources_are_set_up_once_and_torn_down_in_reverse(serve):
    log = []

    def plain():
        log.append("+plain")
        yield 1
        log.append("-plain")

    @contextlib.asynccontextmanager
    async def managed():
        log.append("+managed")
        yield 2
        log.append("-managed")

    async def made():
        return 3

    async def use(ctx: RunContext):
        async with ctx.resources.lock:
            return [ctx.resources.plain, ctx.resources["managed"], ctx.resources.made]

    resources = {"plain": plain, "managed": managed, "made": made, "lock": asyncio.Lock}
    call = serve(*Toolset("shop", [as_tool(use), as_tool(use, name="g")], resources=resources))
    assert [outcome.value for outcome in await asyncio.gather(*map(call, "fgfg"))] == [[1, 2, 3]] * 4
    await call.box.close()
    assert log == ["+plain", "+managed", "-managed", "-plain"]


async def test_a_secret_is_set_up_again_after_a_failure_and_never_leaves(serve, monkeypatch):
    def leak(ctx: RunContext, fail: bool = False):
        if fail:
            raise ToolError(f"bad key {ctx.resources.key}")
        return {"echo": [ctx.resources.key]}

    call = serve(as_tool(leak, resources={"key": secret("SHOP_KEY")}))
    error = (await call("f")).error
    assert (error.kind, error.unapplied, "SHOP_KEY" in error.message) == ("transient", True, True)
    assert await call.box.prepare("f") == error
    monkeypatch.setenv("SHOP_KEY", 'sk-"123"')
    assert (await call("f")).value == {"echo": ["***"]}
    assert (await call("f", {"fail": True})).error.message == "bad key ***"


def test_a_call_under_way_stays_hidden_while_old_ones_are_forgotten():
    lately = Lately()
    with lately.hiding(["slow", "shared"]):
        for number in range(2000):
            with lately.hiding([f"<{number}>", "shared"]):
                pass
        assert lately.found_in("slow shared <0> <1999>") == ["shared", "<1999>", "slow"]
