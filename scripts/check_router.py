"""The router's recall@3 on tasks that it was not trained on, over each set's whole catalogue.

Usage: python scripts/check_router.py [--embeddings] FOLDER..., each with tools.json and queries.jsonl.gz.
A quarter of the tasks is held back, and further quarters in turn until 1,000 decisions are tested or all have been.
"""

import sys
import time
from pathlib import Path

import numpy as np

from heptad.core.values import digest
from heptad.llm.embeddings import DEFAULT_EMBEDDINGS
from heptad.models.files import read_decisions, read_tools
from heptad.models.router.model import Router
from heptad.models.router.scoring import DEPTH, assess, rankings, recalls
from heptad.models.router.training import train_router

ENOUGH = 1000


def measure(folder: Path, embeddings: str | None) -> list[float]:
    decisions = list(read_decisions([folder / "queries.jsonl.gz"], read_tools([folder / "tools.json"])))
    quarters = [int(digest(("quarter", each.task)), 16) % 4 for each in decisions]
    ranked = []
    for held in range(4):
        if len(ranked) < ENOUGH:
            taught = [each for each, quarter in zip(decisions, quarters, strict=True) if quarter != held]
            router = Router.load(train_router(taught, lambda _: None, embeddings=embeddings).model, "The model")
            tested = [each for each, quarter in zip(decisions, quarters, strict=True) if quarter == held]
            ranked += rankings(router, tested, DEPTH)
    methods = assess([decision for decision, _ in ranked], recalls(ranked), "").tables["method"]
    scores = [methods[name]["recall@3"] or 0.0 for name in ("BM25", "untrained", "this model")]
    print(f"{folder.name:16} {len(ranked):9} {shown(scores)} {1 - (1 - scores[2]) / (1 - scores[0]):12.0%}", flush=True)
    return scores


def shown(scores: list[float]) -> str:
    return " ".join(f"{score:9.3f}" for score in scores)


def main(words: list[str]) -> None:
    embeddings = DEFAULT_EMBEDDINGS if "--embeddings" in words else None
    print(f"{'set':16} decisions      BM25 untrained   trained fewer misses")
    scores = [measure(Path(word), embeddings) for word in words if word != "--embeddings"]
    print(f"{'mean':26} {shown(np.mean(scores, axis=0).tolist())}\n{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
