"""The terms by which text is searched in every tier, and BM25 over them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

K1, B = 1.2, 0.75
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = re.compile(rf"([{_UNSPACED}]+)|({_LETTER}{{1,60}}(?:[-_.@]{_LETTER}{{1,60}}){{0,6}})")
_JOINT = re.compile(r"[-_.@]")
_TOKEN = re.compile(r"#?[A-Za-z0-9][\w@.:/+-]{1,78}[A-Za-z0-9]", re.ASCII)
_VALUE_MARK = re.compile(r"[\d@_]|^[A-Z]+$")
_SUFFIX = re.compile(r"(?<=\w{3})(?:ations?|at(?:e[ds]?|ing)|ings?|ie[ds]|e[ds]?|(?<![su])s|y)$")
_COMMON_WORDS = """
    a about all also am an and any are as at be been but by bye can cool could d did do does fine for from good goodbye
    got great had has have he hello her hey hi him his how i if in into is it its just ll lot m me much my no not now of
    oh ok okay on or our please re s she so some sure t than thank thanks that the their them then there these they
    this those to too us ve very was we welcome were what when where which who why will with would yeah yes you your
"""
_COMMON = frozenset([*_COMMON_WORDS.split(), *"的了是我你您他她它们吗呢吧啊呀哦嗯哈好谢请这那什么在有和就都也很不个一"])


def folded(text: str) -> str:
    """Without differences of case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def terms(text: str) -> list[str]:
    """Stems, without common words. `ORD-1` counts whole and in parts; Chinese, by characters and pairs of them."""
    found: list[str] = []
    for run, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if run:
            found += [character for character in run if character not in _COMMON]
            found += [pair for i in range(len(run) - 1) if not _COMMON.issuperset(pair := run[i : i + 2])]
        elif not word.isalnum():
            found += [word, *(_SUFFIX.sub("", part) for part in _JOINT.split(word) if part not in _COMMON)]
        elif word not in _COMMON:
            found.append(_SUFFIX.sub("", word))
    return found


def values_in(text: str) -> list[str]:
    """The ids, codes, dates, amounts and addresses, each once."""
    return [token for token in dict.fromkeys(_TOKEN.findall(text)) if _VALUE_MARK.search(token)]


def rarity(documents: int, containing: int) -> float:
    return math.log(1 + (documents - containing + 0.5) / (containing + 0.5))


def best_matches(query: Collection[str], documents: Sequence[Mapping[str, int]]) -> list[int]:
    """The positions of the documents that have any of the terms, best first by BM25; of equals, the earlier."""
    wanted = set(query)
    shared = {i: common for i, document in enumerate(documents) if (common := wanted & document.keys())}
    if not shared:
        return []
    lengths = [sum(document.values()) for document in documents]
    usual = sum(lengths) / len(lengths)
    containing = Counter(chain.from_iterable(shared.values()))
    weights = {term: rarity(len(documents), count) for term, count in containing.items()}

    def score(i: int) -> float:
        counts, damping = documents[i], K1 * (1 - B + B * lengths[i] / usual)
        return math.fsum([weights[term] * counts[term] / (counts[term] + damping) for term in shared[i]])

    return sorted(shared, key=score, reverse=True)
