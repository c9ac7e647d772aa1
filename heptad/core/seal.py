"""A sample of runs end with a hash of their owner's state, which the journal must fold back to."""

import zlib
from collections.abc import Sequence

from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.state import RunState
from heptad.core.values import digest


def is_sampled(state: RunState, one_in: int) -> bool:
    return zlib.crc32(state.request.id.encode()) % one_in == 0


def seal(state: RunState) -> str:
    steps = [(step.id, step.via, step.arguments, step.outcome, step.attempts) for step in state.steps.values()]
    return digest((state.messages, steps, state.usage, state.stop, state.output, state.standing))[:12]


def is_consistent(journal: Sequence[e.Event], state: RunState) -> bool | None:
    """None for a run with no seal. `state` is the journal's fold, which a late review or result may have moved on."""
    for end in range(len(journal), 0, -1):
        if type(stopped := journal[end - 1]) is e.Stopped:
            return stopped.seal == seal(state if end == len(journal) else fold(journal[:end])) if stopped.seal else None
    return None
