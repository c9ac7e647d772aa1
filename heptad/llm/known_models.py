"""What is known of a model from its name alone."""

import re

# Tokens of input. Only names that always mean one model are here: a wrong window would trim for no reason.
WINDOWS = {
    r"gpt-4o(-mini)?": 128_000,
    r"gpt-4\.1(-mini|-nano)?": 1_047_576,
    r"gpt-5(-mini|-nano)?": 272_000,
    r"o3|o[34]-mini": 200_000,
    r"claude-(haiku|opus)-4-5": 200_000,
    r"gemini-2\.5-(pro|flash|flash-lite)": 1_048_576,
}
SNAPSHOT = r"(-\d{4}-?\d\d-?\d\d)?"
CLAUDE_VERSION = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d\d?)(?!\d))?")
FIRST_CLAUDE_TO_BIND_THINKING = (5, 1)


def known_window(name: str) -> int | None:
    return next((size for pattern, size in WINDOWS.items() if re.fullmatch(f"({pattern}){SNAPSHOT}", name)), None)


def binds_thinking(name: str) -> bool:
    """Whether its thinking is valid only after exactly the instructions, tools and messages that led to it."""
    version = CLAUDE_VERSION.search(name)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= FIRST_CLAUDE_TO_BIND_THINKING
