"""Answer questions from Heptad's own manual, with citations.

heptad memory ingest manual ../../docs
heptad run assistant.py "What happens to a write when its executor dies?"
"""

import re

from heptad import Agent, Memory, Model

CITATION = re.compile(r"\[docs/[\w-]+\.md(#[^\]]+)?\]")
NOT_COVERED = "The manual does not say."


def cites(output: str) -> bool | str:
    """An answer that names no source goes back to the model."""
    return output == NOT_COVERED or bool(CITATION.search(output)) or "Cite the [source] of each passage that you used."


assistant = Agent(
    "assistant",
    model=Model("qwen3", base_url="http://127.0.0.1:8000/v1"),
    instructions="Answer from the passages of Heptad's manual alone, and cite each [source] that you use. "
    f"If they are not enough, search with other words. If that finds nothing, say: {NOT_COVERED}",
    memory=Memory(knowledge=("manual",), long_term=False),
    validators=[cites],
)
