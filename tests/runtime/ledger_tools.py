"""Tools that add a line to the ledger in their run's context each time they really run, and stop at gates."""

import asyncio
import os
import time
from pathlib import Path

from heptad import Retry, Routing, RunContext, ToolError, Toolset, TransientError

QUICK = Retry(backoff_s=0.01)
PATIENT_S = 120


def note(ctx, line):
    with Path(ctx.context["ledger"]).open("a") as ledger:
        ledger.write(f"{line}\n")


def lines(ctx):
    return Path(ctx.context["ledger"]).read_text().splitlines()


def is_shut(gate):
    """A gate is a file that the test makes when it lets go. Each arrival leaves its process id beside it."""
    if gate and not Path(gate).exists():
        Path(f"{gate}.{os.getpid()}").touch()
        return True
    return False


def block_at(gate):
    while is_shut(gate):
        time.sleep(0.02)


async def wait_at(gate):
    while is_shut(gate):
        await asyncio.sleep(0.02)


WHOLE = Routing(above=None)  # or each test would wait for the router to start
shop = Toolset("shop")


@shop.tool(effect="read", timeout_s=PATIENT_S)
async def look(ctx: RunContext, label: str, gate: str = "") -> str:
    """Always see the same."""
    note(ctx, label)
    try:
        await wait_at(gate)
    except asyncio.CancelledError:
        note(ctx, f"{label} closed")
        raise
    return "seen"


@shop.tool(effect="read")
async def executor_pid() -> int:
    """Say which process this is."""
    return os.getpid()


@shop.tool(effect="read", polling=True)
async def poll(ctx: RunContext) -> str:
    """Be pending five times."""
    note(ctx, "poll")
    return "pending" if len(lines(ctx)) <= 5 else "ready"


@shop.tool(effect="read")
async def refuse(order: int) -> str:
    """Always give the same error."""
    raise ToolError("The shop is closed.", code="closed")


@shop.tool(effect="read")
async def fetch(size: int) -> str:
    """Give a long text."""
    return "x" * size


@shop.tool(effect="write", timeout_s=PATIENT_S, retry=QUICK)
async def pay(ctx: RunContext, label: str, gate: str = "") -> str:
    """Pay, then await the gate."""
    note(ctx, label)
    await wait_at(gate)
    return f"paid {label}"


@shop.tool(effect="write", timeout_s=PATIENT_S)
def pay_in_thread(ctx: RunContext, label: str, gate: str) -> str:
    """Pay, then block a thread."""
    note(ctx, label)
    block_at(gate)
    return f"paid {label}"


@shop.tool(effect="write", timeout_s=PATIENT_S)
async def pay_blocking_the_loop(ctx: RunContext, label: str, gate: str) -> str:
    """Pay, then block the event loop."""
    note(ctx, label)
    block_at(gate)
    return f"paid {label}"


@shop.tool(effect="write", timeout_s=0.5)
def pay_late(ctx: RunContext, label: str, gate: str) -> str:
    """Outlive the timeout, and pay only then."""
    block_at(gate)
    note(ctx, label)
    return f"paid {label}"


@shop.tool(effect="write", timeout_s=PATIENT_S)
async def pay_findably(ctx: RunContext, gate: str) -> str:
    """Pay under the key, then await the gate."""
    note(ctx, ctx.key)
    await wait_at(gate)
    return "paid"


@pay_findably.lookup
async def find_payment(ctx: RunContext) -> str | None:
    return "found paid" if ctx.key in lines(ctx) else None


@shop.tool(effect="write", approval=True, approval_ttl_s=0.2)
async def offer(ctx: RunContext) -> None:
    """Wait only a moment for a person."""
    note(ctx, "offer")


@shop.tool(effect="write", approval=True)
async def refund(ctx: RunContext, amount: int) -> str:
    """Refund, once a person agrees."""
    note(ctx, f"refund {amount}")
    return f"refunded {amount}"


@shop.tool(effect="idempotent", timeout_s=PATIENT_S, retry=QUICK)
async def reserve(ctx: RunContext, gate: str) -> str:
    """Note the key."""
    note(ctx, ctx.key)
    await wait_at(gate)
    return "reserved"


@shop.tool(effect="write", timeout_s=PATIENT_S)
async def book(ctx: RunContext, label: str, undo_gate: str = "") -> str:
    """Book something that can be taken back."""
    note(ctx, f"book {label}")
    return f"ticket {label}"


@book.undo
async def unbook(ctx: RunContext, undo_gate: str = "") -> None:
    note(ctx, f"return {ctx.result}")
    await wait_at(undo_gate)


pair = Toolset("pair", replicas=2)


@pair.tool(effect="read", freshness="minutes", timeout_s=PATIENT_S)
async def price(ctx: RunContext, gate: str = "") -> int:
    """Count how often the price was fetched."""
    note(ctx, "price")
    await wait_at(gate)
    return lines(ctx).count("price")


@pair.tool(effect="read", freshness="hours")
async def catalogue(ctx: RunContext) -> str:
    """Change seldom."""
    note(ctx, "catalogue")
    return "everything"


@pair.tool(effect="write", invalidates=[price])
async def reprice() -> None:
    """Make the price stale."""


@pair.tool(effect="read", timeout_s=PATIENT_S)
async def replica_pid(gate: str = "", number: int = 0) -> int:
    """Say which replica this is."""
    await wait_at(gate)
    return os.getpid()


@pair.tool(effect="read", rate_per_s=0.001, retry=0)
async def rationed(ctx: RunContext, number: int) -> None:
    """Have one token for a long time."""
    note(ctx, "rationed")


@pair.tool(effect="read")
async def counted(ctx: RunContext, number: int) -> None:
    """Have whatever quota is configured."""
    note(ctx, "counted")


@pair.tool(effect="read", timeout_s=0.1, retry=0)
async def sluggish() -> None:
    """Never answer."""
    await asyncio.sleep(PATIENT_S)


@pair.tool(effect="read")
async def standby(down: bool) -> str:
    """Stand in."""
    return "from the standby"


def _flaky(name, **options):
    """A breaker belongs to a tool's name, so each test of one has its own."""

    async def flaky(ctx: RunContext, down: bool, number: int = 0) -> str:
        note(ctx, "down" if down else "up")
        if down:
            raise TransientError("It is down.")
        return "from the source"

    pair.tool(effect="read", name=name, description="Fail when told to.", retry=0, **options)(flaky)


_flaky("flaky_shared")
_flaky("flaky_probed")
_flaky("flaky_throttled")
_flaky("flaky_backed", fallback=standby)
_flaky("flaky_reviewed", fallback=standby)
