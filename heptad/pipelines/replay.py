"""Drive recorded conversations through the runtime, each user turn as a run, and count how the runs end."""

import asyncio
import copy
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import msgspec

from heptad.agent import Agent, RunOptions
from heptad.core.view import RunView
from heptad.errors import BadRequest, Unavailable
from heptad.json_lines import read_lines
from heptad.pipelines.replay_recordings import (
    ANSWER_REFUSED,
    RECORDING_ENDED,
    Recording,
    parse,
    playback_agent,
)
from heptad.runtime.admission import new_id
from heptad.runtime.feedback import Feedback, give_feedback
from heptad.session import Session
from heptad.testing import Harness

_NO_RULE = ("completed", RECORDING_ENDED)
_ARCHIVE_PATIENCE_S = 60
_PROGRESS_EVERY_S = 5


class Replayed(msgspec.Struct):
    """One recording's runs, and why each ended."""

    file: str
    line: int
    id: str | int | None
    success: bool | None
    runs: list[str]
    reasons: list[str]


@dataclass
class Summary:
    recordings: int = 0
    successful: int = 0
    successful_stopped: int = 0  # by any rule
    bad_lines: int = 0
    archived: int | None = None
    runs: Counter[str] = field(default_factory=Counter)  # this and the next are by reason
    stopped: Counter[str] = field(default_factory=Counter)  # successful recordings, by the first rule that stopped each

    def add(self, replayed: Replayed) -> None:
        self.recordings += 1
        self.runs.update(replayed.reasons)
        if replayed.success:
            self.successful += 1
            if rule := next((reason for reason in replayed.reasons if reason not in _NO_RULE), None):
                self.successful_stopped += 1
                self.stopped[rule] += 1


class Stage(Protocol):
    async def play(self, agent: Agent, recording: Recording, options: RunOptions) -> list[RunView]: ...
    async def archived(self) -> int | None: ...


class InProcess:
    """The harness: the same decisions, with no servers and nothing stored."""

    async def play(self, agent: Agent, recording: Recording, options: RunOptions) -> list[RunView]:
        narrowed = copy.copy(agent)
        narrowed.definition = recording.narrow(agent.definition)
        async with Harness(narrowed) as harness:
            return [(await harness.run(text, **options | {"context": own})).view for text, own in recording.turns()]

    async def archived(self) -> None:
        return None


class OnActors:
    """One deployment serves all of a file's recordings, each under a definition of its own."""

    def __init__(self, session: Session, tenant: str) -> None:
        self._session, self._tenant = session, tenant
        self._made: list[str] = []

    async def play(self, agent: Agent, recording: Recording, options: RunOptions) -> list[RunView]:
        runs, definition = self._session.runs, recording.narrow(agent.definition)
        requests = [agent.request(text, options | {"context": own}, wait=True) for text, own in recording.turns()]
        deployed = await self._session.deployer.deploy(agent)
        target = msgspec.structs.replace(deployed, definition=await runs.store.add_definition(definition))
        views = []
        for request in requests:
            view = await runs.submit(self._tenant, target, request)
            views.append(view if view.stop else await runs.cancel(self._tenant, view.id, wait=True))
            self._made.append(view.id)
        if recording.success is not None:
            feedback = Feedback(success=recording.success, note=f"Recording {recording.id!r}"[:1000])
            for view in views:
                await give_feedback(runs, self._tenant, view.id, feedback, "replay")
        return views

    async def archived(self) -> int:
        """Waits until PostgreSQL has every run."""
        sql = "SELECT count(*) FROM heptad.runs WHERE tenant = %s AND id = ANY(%s)"
        for _ in range(2 * _ARCHIVE_PATIENCE_S):
            [(count,)] = await self._session.store.archive.query(sql, [self._tenant, self._made])
            if count == len(self._made):
                return len(self._made)
            await asyncio.sleep(0.5)
        raise Unavailable(f"Only {count} of {len(self._made)} runs have reached PostgreSQL. See `heptad status`.")


def agents_for(files: Sequence[Path], tools: Path | None, name: str | None) -> dict[Path, Agent]:
    """By default an agent is named after the folder of its tools."""
    made: dict[Path, Agent] = {}
    sources = {file: (tools or file.with_name("tools.json")).resolve() for file in files}
    for source in dict.fromkeys(sources.values()):
        made[source] = playback_agent(name or re.sub(r"[^\w-]", "_", f"replay-{source.parent.name}")[:64], source)
    return {file: made[source] for file, source in sources.items()}


async def replay(
    agents: dict[Path, Agent],
    stage: Stage,
    concurrency: int,
    tell: Callable[[str], None],
    on_replayed: Callable[[Replayed], object],
) -> Summary:
    summary, told_at = Summary(), time.monotonic()

    def complain(text: str) -> None:
        summary.bad_lines += 1
        tell(text)

    def lines() -> Iterator[tuple[Path, int, str]]:
        for file in agents:
            try:
                yield from ((file, number, line) for number, line in read_lines(file))
            except BadRequest as error:
                complain(str(error))

    async def work(shared: Iterator[tuple[Path, int, str]]) -> None:
        nonlocal told_at
        for file, number, line in shared:
            try:
                recording = parse(line)
                task = None if recording.task_id in (None, "") else str(recording.task_id)
                views = await stage.play(agents[file], recording, {"conversation": new_id(), "task": task})
            except BadRequest as error:
                complain(f"{file}, line {number}: {error}")
                continue
            runs, reasons = [view.id for view in views], list(map(_reason, views))
            replayed = Replayed(str(file), number, recording.id, recording.success, runs, reasons)
            summary.add(replayed)
            on_replayed(replayed)
            if time.monotonic() - told_at > _PROGRESS_EVERY_S:
                told_at = time.monotonic()
                tell(f"{summary.recordings:,} recordings replayed")

    await asyncio.gather(*map(work, [lines()] * concurrency))
    summary.archived = await stage.archived()
    return summary


def _reason(view: RunView) -> str:
    """The two ways in which a recording runs out of replies are no real model's errors."""
    assert view.stop is not None
    if view.stop.reason == "model_error":
        return next((code for code in (RECORDING_ENDED, ANSWER_REFUSED) if code in view.stop.message), "model_error")
    return view.stop.reason
