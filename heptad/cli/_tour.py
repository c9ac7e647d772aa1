"""What `heptad demo` shows: an ordinary run, then one whose instance is killed in the middle of a refund."""

import asyncio
import os
import signal
import time
from contextlib import aclosing

import typer
from psycopg import AsyncConnection

from heptad.agent import Agent
from heptad.cli._shared import plain
from heptad.cli._watch import IN_THE_ENDING, output_text, step_text
from heptad.core.explain import Line, line_for
from heptad.core.values import Json
from heptad.core.view import RunView
from heptad.demo.customer import Customer
from heptad.errors import HeptadError
from heptad.run import why_no_output
from heptad.runtime.process import machine
from heptad.session import TENANT, Session
from heptad.store.partition import key_prefix
from heptad.store.store import run_key

_REFUNDED = "ORD-1002"
_REFUNDS = "SELECT 'R-' || id, order_id, amount FROM heptad_demo.refunds ORDER BY id"


class Tour:
    def __init__(self, session: Session, agent: Agent) -> None:
        self._session, self._customer = session, Customer(session, agent)
        self._url = session.stack.endpoints.postgres_url
        self._killed = False

    async def give(self) -> None:
        typer.secho("Starting the agent's instance, and the executor of its tools", dim=True)
        await self._customer.arrive()

        _heading("1. A run, step by step")
        await self._follow(await self._start("Where is ORD-1001?"))

        _heading("2. A crash at the worst moment: the money has gone out, and the agent does not know yet")
        async with await AsyncConnection.connect(self._url) as blocker:
            # While this lock is held, the refund stays between paying and marking the order.
            await blocker.execute("SELECT FROM heptad_demo.orders WHERE id = %s FOR UPDATE", [_REFUNDED])
            run = await self._start(f"Please refund {_REFUNDED}, it arrived broken.")
            following = asyncio.create_task(self._follow(run))
            while not (following.done() or await self._refunds()):
                await asyncio.sleep(0.02)
            if not following.done():
                await self._kill_instance(run)
        await following
        await self._sum_up(run)

    async def _start(self, text: str) -> RunView:
        typer.echo(f"{typer.style('customer', fg='cyan', bold=True)}   {text}")
        return await self._customer.ask(text)

    async def _follow(self, run: RunView) -> None:
        seen: list[Json] = []
        async with aclosing(self._session.runs.events(TENANT, run.id, until_waiting=True)) as events:
            async for event in events:
                seen.append(event)
                if event["type"] not in ("admitted", *IN_THE_ENDING) and (line := line_for(event, seen)):
                    recovered = event["type"] == "resumed"
                    typer.secho(step_text(line), fg="yellow" if recovered else None, dim=not recovered)
        ended = await self._session.runs.get(TENANT, run.id)
        if ended.status != "succeeded":
            await self._session.runs.cancel(TENANT, run.id)
            raise HeptadError(f"The demo's run {run.id} has no answer: {why_no_output(ended)}")
        typer.echo(f"{typer.style('support', fg='green', bold=True)}    {output_text(ended)}")

    async def _kill_instance(self, run: RunView) -> None:
        await asyncio.sleep(0.3)  # for the steps so far to be shown first
        partition = self._session.store.partition_of(key := run_key(TENANT, run.id))
        owner = await partition.redis.hget(f"{key_prefix(partition.number)}run:{key}", "owner")
        where, pid, _ = (owner.decode() if isinstance(owner, bytes) else owner or "//").split("/")
        if where == machine():
            os.kill(int(pid), signal.SIGKILL)
            self._killed = True
            text = f"The refund is in the table. Now: kill -9 {pid}, the instance that has this run."
        else:
            text = "The run's instance is not on this machine, so the demo cannot kill it."
        typer.secho(step_text(Line(0, time.time() - run.created_at, text)), fg="red", bold=True)

    async def _refunds(self) -> list[tuple[object, ...]]:
        return await self._session.store.archive.query(_REFUNDS)

    async def _sum_up(self, run: RunView) -> None:
        _heading("3. The shop's refunds table")
        for row in (refunds := await self._refunds()):
            typer.echo(plain("   ".join(map(str, row))))
        if len(refunds) != 1:
            raise HeptadError(f"There are {len(refunds)} refunds, not one. `heptad runs explain {run.id}` says why.")
        crash = ", and the run finished though its instance was killed" if self._killed else ""
        typer.secho(f"Exactly one refund{crash}.", fg="green", bold=True)
        _heading("Next")
        typer.echo(f"heptad runs explain {run.id}\nheptad demo --serve\nheptad chat heptad.demo.app\nheptad loadtest")


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)
