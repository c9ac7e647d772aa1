"""One tenant's runs and reviews, as commands use them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from heptad.cli._shared import connect
from heptad.core.events import Review
from heptad.core.values import Json
from heptad.core.view import RunView, shown_events
from heptad.runtime import forks
from heptad.runtime.deployment import Target
from heptad.runtime.feedback import Feedback, Report, give_feedback, run_report
from heptad.runtime.requests import Decision, ForkRequest, RunRequest
from heptad.session import Session, local_user

if TYPE_CHECKING:
    from heptad.agent import Agent


class Desk:
    def __init__(self, session: Session, tenant: str) -> None:
        self._session, self._runs, self._tenant = session, session.runs, tenant

    def submit(self, agent: "Agent", request: RunRequest, run: str | None = None) -> RunView:
        target = self._session.call(self._deploy(agent))
        return self._session.call(self._runs.submit(self._tenant, target, request, run))

    def fork(self, agent: "Agent", run: str, request: ForkRequest) -> RunView:
        target = self._session.call(self._deploy(agent))
        return self._session.call(forks.fork(self._runs, self._tenant, run, target, request))

    async def _deploy(self, agent: "Agent") -> Target:
        return await self._session.deployer.deploy(agent)

    def get(self, run: str) -> RunView:
        return self._session.call(self._runs.get(self._tenant, run))

    def latest(self, most: int, status: str | None, agent: str | None) -> list[RunView]:
        return self._session.call(self._runs.latest(self._tenant, most, status, agent))

    def events(self, run: str) -> list[Json]:
        return shown_events(self._session.call(self._runs.journal(self._tenant, run)))

    def follow(self, run: str, after: int) -> Iterator[Json]:
        """Until the run ends, or waits for a person."""
        return self._session.iterate(self._runs.events(self._tenant, run, after, until_waiting=True))

    def cancel(self, run: str, force: bool = False, wait: bool = False) -> RunView:
        return self._session.call(self._runs.cancel(self._tenant, run, force, wait))

    def reviews(self, most: int, skip: int = 0) -> tuple[int, list[Review]]:
        return self._session.call(self._session.reviews.open(self._tenant, most, skip))

    def review(self, review: str) -> Review:
        return self._session.call(self._session.reviews.get(self._tenant, review))

    def decide(self, review: str, decision: Decision) -> None:
        self._session.call(self._session.reviews.decide(self._tenant, review, decision, local_user()))

    def feedback(self, run: str, told: Feedback) -> None:
        self._session.call(give_feedback(self._runs, self._tenant, run, told, local_user()))

    def report(self, run: str) -> Report:
        return self._session.call(run_report(self._runs, self._tenant, run))


@contextmanager
def open_desk(tenant: str, ray: bool = False) -> Iterator[Desk]:
    with connect(ray) as session:
        yield Desk(session, tenant)


def shown_replay(tenant: str, run: str) -> Iterator[tuple[Json, list[Json]]]:
    from heptad.core.state_diff import replay

    with connect(ray=False) as session:
        journal = session.call(session.runs.journal(tenant, run))
    for event, changes in zip(shown_events(journal), replay(journal), strict=True):
        yield event, [change._asdict() for change in changes]


def prompt_of(tenant: str, run: str, turn: int | None, at: int | None) -> Json:
    from heptad.runtime.prompts import shown_prompt

    with connect(ray=False) as session:
        sent: Json = msgspec.to_builtins(session.call(shown_prompt(session.runs, tenant, run, turn, at)))
    return sent
