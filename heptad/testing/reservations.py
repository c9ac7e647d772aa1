"""The harness's locks and daily quotas, which the runtime keeps in Redis."""

from collections import Counter, defaultdict

from heptad.core.values import Failure, Json, Outcome
from heptad.runtime.reservations import DEADLOCK

_DAY_MS = 86_400_000


class Reservations:
    def __init__(self) -> None:
        self._holders: dict[str, str] = {}
        self._waits: dict[str, str] = {}  # the lock that each run is waiting for
        self._used: Counter[tuple[int, str]] = Counter()
        self._reserved: dict[str, Counter[tuple[int, str]]] = defaultdict(Counter)

    def reserve(self, run: str, wanted: Json, now: int) -> Outcome | None:
        """None while another run holds one of the locks. A child works under its ancestors' locks."""
        self._waits.pop(run, None)
        for lock in wanted["locks"]:
            if not _is_within(run, holder := self._holders.get(lock, run)):
                if self._waits_for(holder, run):
                    return DEADLOCK
                self._waits[run] = lock
                return None
        self._used -= self._reserved.pop(run, Counter())
        day = now // _DAY_MS
        for tool, (count, per_day) in wanted["quotas"].items():
            if self._used[day, tool] + count > per_day:
                return _spent(f"{tool} has too few calls left today (UTC) for the whole plan.")
        self._reserved[run].update({(day, tool): count for tool, (count, _) in wanted["quotas"].items()})
        self._used += self._reserved[run]
        self._holders = dict.fromkeys(wanted["locks"], run) | self._holders
        return Outcome("reserved")

    def draw(self, run: str, tool: str, per_day: int | None, now: int) -> Outcome | None:
        """Count one call. Returns how it ends if the quota is spent."""
        key = (now // _DAY_MS, tool)
        if self._reserved[run][key]:
            self._reserved[run][key] -= 1
        elif per_day is not None and self._used[key] >= per_day:
            return _spent(f"{tool} has had its {per_day} calls for today (UTC).")
        else:
            self._used[key] += 1
        return None

    def release(self, run: str) -> None:
        self._waits.pop(run, None)
        self._used -= self._reserved.pop(run, Counter())
        self._holders = {lock: holder for lock, holder in self._holders.items() if holder != run}

    def _waits_for(self, holder: str, run: str) -> bool:
        """A run waits for its children, and so for whoever holds the locks that they want."""
        awaited = [holder]
        for each in awaited:
            locks = [lock for waiter, lock in self._waits.items() if _is_within(waiter, each)]
            awaited += {self._holders.get(lock, each) for lock in locks} - set(awaited)
        return any(_is_within(run, each) for each in awaited)


def _is_within(run: str, other: str) -> bool:
    return f"{run}~".startswith(f"{other}~")


def _spent(message: str) -> Outcome:
    return Outcome(error=Failure("business", "quota_exhausted", message, unapplied=True))
