"""One tenant's runs and reviews, as commands use them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from heptad.cli._shared import check_keys, connect, tell
from heptad.connection import Connection
from heptad.core.events import Review
from heptad.core.tenancy import FIRST_TENANT
from heptad.core.values import Json
from heptad.core.view import RunView, shown_events
from heptad.runtime.feedback import Feedback, Report
from heptad.runtime.requests import Decision, ForkRequest, RunRequest
from heptad.session import open_connection
from heptad.settings import load_settings

if TYPE_CHECKING:
    from heptad.agent import Agent


class Desk:
    def __init__(self, connection: Connection, tenant: str) -> None:
        self._tenant = None if tenant == FIRST_TENANT else tenant  # over HTTP, None is the key's
        self._connection, self._call, self._operations = (
            connection,
            connection.call,
            connection.operations(self._tenant),
        )

    def submit(self, agent: "Agent", request: RunRequest, run: str | None = None) -> RunView:
        return self._call(self._connection.admit(agent, msgspec.structs.replace(request, tenant=self._tenant), run))

    def fork(self, agent: "Agent", run: str, request: ForkRequest) -> RunView:
        return self._call(self._connection.admit_fork(agent, self._tenant, run, request))

    def get(self, run: str) -> RunView:
        return self._call(self._operations.get(run))

    def latest(self, most: int, status: str | None, agent: str | None) -> list[RunView]:
        return self._call(self._operations.latest(most, status, agent))

    def events(self, run: str) -> list[Json]:
        return self._call(self._operations.journal(run))

    def follow(self, run: str, after: int) -> Iterator[Json]:
        """Until the run ends, or waits for a person."""
        return self._connection.iterate(self._operations.events(run, after, until_waiting=True))

    def cancel(self, run: str, force: bool = False, wait: bool = False) -> RunView:
        return self._call(self._operations.cancel(run, force, wait))

    def reviews(self, most: int, skip: int = 0) -> tuple[int, list[Review]]:
        page = self._call(self._operations.reviews(most, skip))
        return page.total, page.items

    def review(self, review: str) -> Review:
        return self._call(self._operations.review(review))

    def decide(self, review: str, decision: Decision) -> None:
        self._call(self._operations.decide(review, decision))

    def feedback(self, run: str, told: Feedback) -> None:
        self._call(self._operations.feedback(run, told))

    def report(self, run: str) -> Report:
        return self._call(self._operations.report(run))


@contextmanager
def open_desk(tenant: str, ray: bool = False, agent: "Agent | None" = None) -> Iterator[Desk]:
    """On the stores, or over HTTP if HEPTAD_URL is set. `agent` is one that is about to be run."""
    settings = load_settings()
    if agent and not settings.url:
        check_keys([agent])
    with open_connection(settings, ray=ray, progress=tell) as connection:
        yield Desk(connection, tenant)


def shown_replay(tenant: str, run: str) -> Iterator[tuple[Json, list[Json]]]:
    from heptad.core.state_diff import replay

    with connect(ray=False) as session:
        journal, redactor = session.call(session.runs.journal(tenant, run)), session.call(session.runs.redactor())
    for event, changes in zip(shown_events(journal, redactor), replay(journal), strict=True):
        yield event, [redactor.value(change._asdict()) for change in changes]


def prompt_of(tenant: str, run: str, turn: int | None, at: int | None, unmasked: bool) -> Json:
    from heptad.runtime.prompts import shown_prompt

    with connect(ray=False) as session:
        sent: Json = msgspec.to_builtins(session.call(shown_prompt(session.runs, tenant, run, turn, at, unmasked)))
    return sent
