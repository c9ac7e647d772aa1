"""Starting, steering and tending releases. Each move is a version of the configuration, so it survives a restart."""

import time

import msgspec
from msgspec.structs import replace

from heptad.core import evidence
from heptad.core.config import Config
from heptad.core.releases import Pace, Period, Rates, Release, Side, Stage
from heptad.errors import Conflict, NotFound
from heptad.observe.counting import TALLIES
from heptad.observe.tallies import sums
from heptad.runtime.configuration import change_config, current_config
from heptad.runtime.deployment import Target
from heptad.runtime.release_check import obstacles
from heptad.runtime.release_routing import code_of, hold_releases, side_of
from heptad.store.store import Store, pool_of

_SIGNALS = {
    "failures": ("goals_missed", "goals"),
    "hand-offs": ("handoffs", "goals"),
    "repeated questions": ("repeats", "goals"),
    evidence.SHADOW: ("shadow_differences", "shadow_decisions"),
}
_SHOWN = ("app", "agent", "stage", "share", "reason", "started_at", "step_at")


class ReleaseView(msgspec.Struct, frozen=True, kw_only=True):
    app: str
    agent: str
    old_version: str
    new_version: str
    stage: Stage
    share: int
    reason: str
    started_at: float
    step_at: float
    old: Rates  # this and the next are of the current step
    new: Rates


async def start_release(store: Store, target: Target, pace: Pace | None, author: str) -> Release:
    """`target` is registered, and is not yet its agent's latest. With no pace it takes all traffic at once."""
    earlier = (await current_config(store))[1].release_of(target.app, target.agent)
    if earlier and earlier.staged:
        raise Conflict(
            f"Version {earlier.new.version} of {target.agent} is still being released. Roll that back first."
        )
    new = await side_of(store, target.deployment)
    old = earlier.in_service[0] if earlier else await side_of(store, await store.latest(target.pool))
    if old is None or new is None:
        raise NotFound(
            f"No version of {target.agent} has run as app {target.app}. Serve the old version first. If the two lie in "
            "different places, give both the same HEPTAD_APP."
        )
    if old.code == new.code:
        raise Conflict(
            f"This code of {target.agent} is in service already. Release a change before you run or serve it."
        )
    before, after = await store.definition(old.definition), await store.definition(new.definition)
    if pace and (found := list(obstacles(before, after))):
        raise Conflict(f"Version {new.version} cannot share traffic with {old.version}. {' '.join(found)}")
    guarded = replace(after, reflection=before.reflection, reflection_model=before.reflection_model)
    now = time.time()
    release = Release(
        app=target.app,
        agent=target.agent,
        old=old,
        new=new,
        guarded_definition=await store.add_definition(guarded),
        pace=pace or Pace(),
        stage="shadow" if pace else "complete",
        share=0 if pace else 100,
        reason=f"Started by {author}.",
        started_at=now,
        step_at=now,
    )
    release = replace(release, totals=await _totals(store, release))
    if pace and not pace.shadow_hours:
        release = evidence.advance(release, release.totals, now, release.reason)
    await _swap(store, earlier, release, author)
    return release


async def advance_release(store: Store, agent: str, author: str, app: str | None = None) -> Release:
    """Take the next step now, whatever the evidence."""
    release = await _find(store, agent, app)
    if not release.staged:
        raise Conflict(f"The release of {agent} is {release.stage.replace('_', ' ')}, so it has no next step.")
    moved = evidence.advance(release, await _totals(store, release), time.time(), f"Advanced by {author}.")
    await _swap(store, release, moved, author)
    return moved


async def roll_back_release(store: Store, agent: str, author: str, app: str | None = None) -> Release:
    release = await _find(store, agent, app)
    moved = evidence.roll_back(release, time.time(), f"Rolled back by {author}.")
    if release.stage == "rolled_back":
        return release
    await _swap(store, release, moved, author)
    return moved


async def release_views(store: Store) -> list[ReleaseView]:
    return [await release_view(store, each) for each in (await current_config(store))[1].releases]


async def release_view(store: Store, release: Release) -> ReleaseView:
    step = evidence.current_step(release, await _totals(store, release)) if release.staged else Period()
    return ReleaseView(
        **{name: getattr(release, name) for name in _SHOWN},
        old_version=release.old.version,
        new_version=release.new.version,
        old=step.old,
        new=step.new,
    )


async def tend_releases(store: Store, config: Config) -> None:
    for release in config.releases:
        latest = await code_of(store, await store.latest(pool_of(release.app, release.agent)))
        if latest not in (None, release.old.code, release.new.code):
            await _swap(store, release, None, "the archiver, since other code was deployed")
        elif release.staged:
            moved = evidence.review(release, await _totals(store, release), time.time())
            if moved != release:
                await _swap(store, release, moved, "the archiver")


async def _find(store: Store, agent: str, app: str | None) -> Release:
    found = [r for r in (await current_config(store))[1].releases if r.agent == agent and app in (None, r.app)]
    if len(found) > 1:
        raise Conflict(f"Several apps release an agent {agent}. Name one: {', '.join(each.app for each in found)}.")
    if not found:
        raise NotFound(f"There is no release of {agent[:100]!r}. `heptad release list` shows them.")
    return found[0]


async def _swap(store: Store, before: Release | None, after: Release | None, author: str) -> None:
    which = before or after
    assert which is not None

    def swap(config: Config) -> Config:
        current = config.release_of(which.app, which.agent)
        if current not in (before, after):
            raise Conflict(f"The release of {which.agent} has just moved on. Look at it, and try again.")
        others = tuple(each for each in config.releases if each is not current)
        return replace(config, releases=(*others, after) if after else others)

    await change_config(store, swap, author)
    await hold_releases(store)
    if after and not after.staged:
        await store.set_latest(pool_of(after.app, after.agent), after.in_service[0].deployment)


async def _totals(store: Store, release: Release) -> Period:
    tallied = await sums(store, None, by_version=True)
    sql = """
        SELECT agent_version, count(*) FILTER (WHERE NOT success), count(*)
        FROM heptad.feedback JOIN heptad.runs ON (runs.tenant, runs.id) = (feedback.tenant, feedback.run)
        WHERE given_at >= to_timestamp(%s) AND (app, agent) = (%s, %s) GROUP BY 1
    """
    told = await store.archive.query(sql, [release.started_at, release.app, release.agent])
    feedback = {version: (bad, runs) for version, bad, runs in told}

    def rates(side: Side) -> Rates:
        own = [each for whose, each in tallied.items() if (whose.agent, whose.version) == (release.agent, side.version)]

        total = {name: int(sum(each.total(name) for each in own)) for name in TALLIES}
        total["goals_missed"] = total["goals"] - total["goals_met"]
        found = {signal: (total[bad], total[runs]) for signal, (bad, runs) in _SIGNALS.items()}
        return found | {"bad feedback": feedback.get(side.version, (0, 0))}

    return Period(rates(release.old), rates(release.new))
