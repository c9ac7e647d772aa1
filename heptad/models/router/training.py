"""Training the router. The trees see usage scores only for decisions that the usage tables did not learn from."""

from collections.abc import Callable, Sequence

import lightgbm
import msgspec
import numpy as np

from heptad.models.arrays import Flags, Floats
from heptad.models.bundle import marks, unseen
from heptad.models.evaluation import Figures, Trained
from heptad.models.examples import Decision
from heptad.models.router.features import FEATURES, Shortlist
from heptad.models.router.model import PRIOR_WEIGHT, Case, Experience, Router, ordered
from heptad.models.router.scoring import DEPTH, UNTRAINED, assess, rankings, recalls
from heptad.models.router.usage import learn_usage
from heptad.models.splitting import FOLDS, TooLittleData, folds_of, require

_MIN_DECISIONS = 50
_MIN_COMPARED = 10
_MOST_FOR_TREES = 1500  # decisions from each fold; the usage tables learn from all
_NOT_OFFERED_WEIGHT = 0.3  # a tool that the model was never shown is weak evidence of a wrong tool
_SOUGHT_OUT_WEIGHT = 2.0  # a right tool that was not on offer is rarely seen, since the model had to find it
_FORGETFUL_SHARE = 0.15  # of decisions, in which half of the tools pose as new
_ROUNDS = 80
_PARAMETERS = {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 8,
    "num_leaves": 12,
    "learning_rate": 0.1,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.5,
    "lambda_l2": 5,
    "max_bin": 63,
    "monotone_constraints": list(FEATURES.values()),
    "num_threads": 1,
    "force_col_wise": True,
    "verbose": -1,
}


class _Lessons:
    def __init__(self, decisions: Sequence[Decision], router: Router) -> None:
        self.decisions, self.router, self.cases = decisions, router, router.read(decisions)
        catalogues = dict.fromkeys(each.catalogue for each in decisions)
        self.tools = {tool.name: tool for catalogue in catalogues for tool in catalogue.tools}
        index = {name: at for at, name in enumerate(self.tools)}
        self.gold = [[index[name] for name in each.gold] for each in decisions]
        self.lists: dict[int, Shortlist] = {}
        self._random = np.random.default_rng(0)

    def experience(self, among: Flags) -> Experience:
        chosen = among.nonzero()[0]
        usage = learn_usage(
            [self.cases[at].query.cues for at in chosen], [self.gold[at] for at in chosen], len(self.tools)
        )
        meanings = None
        for at in chosen:
            if (meaning := self.cases[at].meaning) is not None:
                meanings = np.zeros((len(self.tools), len(meaning)), np.float32) if meanings is None else meanings
                meanings[self.gold[at]] += meaning
        if meanings is not None:
            meanings /= np.linalg.norm(meanings, axis=1, keepdims=True) + 1e-9
        return Experience(list(self.tools), usage, meanings)

    def add(self, among: Flags, experience: Experience) -> None:
        def recall_forgetfully(cases: Sequence[Case]) -> Floats:
            recalled = experience.recall(cases)
            for each in recalled:
                if self._random.random() < _FORGETFUL_SHARE:
                    each[:, self._random.random(each.shape[1]) < 0.5] = np.nan
            return recalled

        chosen = self._random.permutation(among.nonzero()[0])[:_MOST_FOR_TREES].tolist()
        lists = self.router.shortlists([self.cases[at] for at in chosen], recall_forgetfully)
        self.lists.update(zip(chosen, lists, strict=True))

    def trees(self) -> lightgbm.Booster:
        rows = np.concatenate([each.rows for each in self.lists.values()])
        labels, weights = np.concatenate([self._labels(at) for at in self.lists], axis=1)
        sizes = [len(each.tools) for each in self.lists.values()]
        data = lightgbm.Dataset(rows, labels, weight=weights, group=sizes, init_score=PRIOR_WEIGHT * rows[:, 0])
        return lightgbm.train(_PARAMETERS, data, _ROUNDS)

    def _labels(self, at: int) -> Floats:
        decision, tools = self.decisions[at], self.lists[at].tools
        gold = decision.catalogue.flags(decision.gold)[tools]
        offered = True if decision.offered is None else decision.catalogue.flags(decision.offered)[tools]
        return np.array([gold, np.where(offered, 1, np.where(gold, _SOUGHT_OUT_WEIGHT, _NOT_OFFERED_WEIGHT))])


def train_router(
    decisions: Sequence[Decision],
    progress: Callable[[str], None],
    rival: Router | None = None,
    embeddings: str | None = None,
) -> Trained:
    require(len(decisions), _MIN_DECISIONS, "decisions")
    if len(used := {name for each in decisions for name in each.gold}) < 2:
        raise TooLittleData(f"Every decision chose {used.pop()}. Training needs decisions for two or more tools.")
    folds = folds_of([each.task for each in decisions])
    progress(f"Training on {len(decisions):,} decisions that use {len(used):,} tools")
    router = Router(embeddings)
    lessons, held = _Lessons(decisions, router), folds == 0
    for fold in range(1, FOLDS):
        lessons.add(folds == fold, lessons.experience(~held & (folds != fold)))

    tested, experience = [decisions[at] for at in held.nonzero()[0]], lessons.experience(~held)
    lists = router.shortlists([lessons.cases[at] for at in held.nonzero()[0]], experience.recall)
    orders = zip(tested, ordered(lessons.trees(), lists), strict=True)
    recall = recalls((each, [each.catalogue.names[tool] for tool in tools]) for each, tools in orders)
    method = "They are a fifth of the tasks, held back; the saved model then learned from them too."
    evaluation = assess(tested, recall, method)
    objection, compared = _against(tested, recall, rival, evaluation.tables["method"][UNTRAINED]["recall@3"] or 0.0)

    lessons.add(held, experience)
    router.trees, router.experience = lessons.trees(), lessons.experience(folds >= 0)
    router.tools, router.seen = list(lessons.tools.values()), marks(each.mark for each in decisions)
    importance = dict(zip(FEATURES, router.trees.feature_importance("gain").tolist(), strict=True))
    tables = evaluation.tables | ({"decisions new to both": compared} if compared else {})
    return Trained(
        router.dump(), msgspec.structs.replace(evaluation, tables=tables, importance=importance, objection=objection)
    )


def _against(
    tested: Sequence[Decision], recall: Floats, rival: Router | None, untrained: float
) -> tuple[str | None, dict[str, Figures]]:
    """Why it should not replace what is in service, if it should not; and the figures of both."""
    if (ours := float(recall[:, 2].mean())) <= untrained + 1e-9:
        return f"its recall@3 is {ours:.1%}, and with no training it is {untrained:.1%}.", {}
    if rival is None:
        return None, {}
    new = unseen((each.mark for each in tested), rival.seen).nonzero()[0]
    if len(new) < _MIN_COMPARED:
        return f"only {len(new)} test decisions are new to the model in service; comparing takes {_MIN_COMPARED}.", {}
    ours = float(recall[new, 2].mean())
    theirs = float(recalls(rankings(rival, (tested[at] for at in new.tolist()), DEPTH))[:, 2].mean())
    compared: dict[str, Figures] = {
        name: {"decisions": len(new), "recall@3": score}
        for name, score in (("this model", ours), ("in service", theirs))
    }
    return (
        None if ours > theirs else f"its recall@3 is {ours:.1%}, and the model in service has {theirs:.1%}.",
        compared,
    )
