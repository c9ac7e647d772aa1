"""How often rankings hold the right tools, beside plain BM25 and the untrained router."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from heptad.errors import BadRequest
from heptad.models.arrays import Floats
from heptad.models.bundle import unseen
from heptad.models.evaluation import Curve, Evaluation, Figures
from heptad.models.examples import Decision
from heptad.models.router.model import Router
from heptad.models.router.terms import terms_of

DEPTH = 10
THIS, UNTRAINED = "this model", "untrained"
_BATCH = 256


def rankings(router: Router, decisions: Iterable[Decision], count: int) -> Iterator[tuple[Decision, list[str]]]:
    remaining = iter(decisions)
    while batch := list(islice(remaining, _BATCH)):
        yield from zip(batch, router.rank(batch, count), strict=True)


def recalls(ranked: Iterable[tuple[Decision, Sequence[str]]]) -> Floats:
    """For each decision, the share of its gold tools among the first 1, 2, ... tools."""
    hits = [
        [(at < len(tools) and tools[at] in decision.gold) / len(decision.gold) for at in range(DEPTH)]
        for decision, tools in ranked
    ]
    return np.array(hits).reshape(-1, DEPTH).cumsum(axis=1)


def evaluate(router: Router, decisions: Sequence[Decision]) -> Evaluation:
    if not decisions:
        raise BadRequest("There are no decisions in the data.")
    known = int((~unseen((each.mark for each in decisions), router.seen)).sum())
    caveat = f"It was trained on {known:,} of them, so this flatters it." if known else "It was trained on none."
    return assess(decisions, recalls(rankings(router, decisions, DEPTH)), caveat)


def assess(decisions: Sequence[Decision], recall: Floats, method: str) -> Evaluation:
    methods = {
        THIS: recall,
        UNTRAINED: recalls(rankings(Router(), decisions, DEPTH)),
        "BM25": recalls((each, _by_bm25(each)) for each in decisions),
    }
    sets = np.array([each.set for each in decisions])
    by_set: dict[str, Figures] = {
        str(name): {"decisions": int((sets == name).sum())}
        | {method: float(each[sets == name, 2].mean()) for method, each in methods.items()}
        for name in np.unique(sets)
    }
    means = {name: each.mean(axis=0).tolist() for name, each in methods.items()}
    series = {name: [(float(k), share) for k, share in enumerate(mean, 1)] for name, mean in means.items()}
    return Evaluation(
        "router",
        f"On {len(decisions):,} decisions its recall@3 is {means[THIS][2]:.1%}. {method}",
        means[THIS][2],
        {
            "method": {name: {f"recall@{k}": mean[k - 1] for k in (1, 3, 5, 10)} for name, mean in means.items()},
            "recall@3 by set": by_set,
        },
        [Curve("Recall by the number of tools offered", "tools offered", "recall", series)],
    )


def _by_bm25(decision: Decision) -> list[str]:
    catalogue = decision.catalogue
    [scores] = catalogue.by_text.sum([set(terms_of(decision.situation.request).words)], catalogue.size)
    if decision.permitted is not None:
        scores[~catalogue.flags(decision.permitted)] = -1
    return [catalogue.names[tool] for tool in np.argsort(-scores, kind="stable")[:DEPTH]]
