"""Text, Markdown, HTML and PDF files as passages, each with the heading or page that a citation names."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import PurePosixPath
from typing import NamedTuple

from heptad.core import tokens
from heptad.errors import BadRequest

SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".html", ".htm", ".pdf")
MAX_DOCUMENT_BYTES = 50_000_000
_PASSAGE_TOKENS = 220
_PLACE_CHARS = 120
_HEADING = re.compile(r"#{1,6}[ \t]+(\S.*)")
_BREAKS = [re.compile(each) for each in (r"(?<=\n\n)", r"(?<=\n)", r"(?<=[.!?] )|(?<=[。！？；])", r"(?<= )")]
_BLOCKS = {"p", "div", "li", "tr", "br", "section", "article", "pre", "blockquote", "table", "dt", "dd", "title"}
_HEADINGS = {f"h{level}" for level in range(1, 7)}
_UNSEEN = {"script", "style", "template", "noscript", "nav", "svg"}


class Passage(NamedTuple):
    place: str
    text: str

    @property
    def searched(self) -> str:
        return f"{self.place}\n{self.text}"


def passages_of(source: str, content: bytes) -> list[Passage]:
    suffix = PurePosixPath(source).suffix.lower()
    if suffix not in SUFFIXES:
        raise BadRequest(f"its name ends in none of {', '.join(SUFFIXES)}. Save it as one of those.")
    if suffix == ".pdf":
        sections: Iterable[Passage] = _pages(content)
    elif suffix in (".html", ".htm"):
        sections = _Html(_decoded(content)).sections()
    else:
        text = _decoded(content)
        sections = _markdown(text) if suffix in (".md", ".markdown") else [Passage("", text)]
    found = [
        Passage(" ".join(_storable(place).split())[:_PLACE_CHARS], piece.strip())
        for place, text in sections
        for piece in _pieces(_storable(text), 0)
        if piece.strip()
    ]
    if not found:
        raise BadRequest("it has no text." + (" A scan needs OCR first." if suffix == ".pdf" else ""))
    return found


def _decoded(content: bytes) -> str:
    with suppress(UnicodeError):
        if b"\0" not in content:
            return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    raise BadRequest("it is not text in UTF-8. Save it as that.")


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "")


def _pages(content: bytes) -> list[Passage]:
    from pypdf import PdfReader

    try:
        pages = PdfReader(io.BytesIO(content)).pages
        return [Passage(f"page {number}", page.extract_text()) for number, page in enumerate(pages, 1)]
    except Exception as error:  # a damaged file can fail anywhere in the parser
        raise BadRequest(f"it cannot be read as a PDF ({error!s:.100}). Export it again, with no password.") from None


def _markdown(text: str) -> Iterator[Passage]:
    place, lines, fenced = "", list[str](), False
    for line in text.split("\n"):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if not fenced and (heading := _HEADING.fullmatch(line)):
            yield Passage(place, "\n".join(lines))
            place, lines = heading[1].rstrip("# \t"), []
        else:
            lines.append(line)
    yield Passage(place, "\n".join(lines))


class _Html(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self._sections: list[tuple[list[str], list[str]]] = [([], [])]
        self._in_heading, self._unseen = False, 0
        self.feed(text)
        self.close()

    def sections(self) -> Iterator[Passage]:
        for heading, body in self._sections:
            yield Passage("".join(heading), "\n".join(filter(None, map(str.strip, "".join(body).split("\n")))))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._unseen += tag in _UNSEEN
        if tag in _HEADINGS and not self._unseen:
            self._sections.append(([], []))
            self._in_heading = True
        self._sections[-1][1].append("\n" if tag in _BLOCKS else " " if tag in ("td", "th") else "")

    def handle_endtag(self, tag: str) -> None:
        self._unseen = max(0, self._unseen - (tag in _UNSEEN))
        self._in_heading &= tag not in _HEADINGS
        self._sections[-1][1].append("\n" if tag in _BLOCKS else "")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._sections[-1][not self._in_heading].append(re.sub(r"\s+", " ", data))


def _pieces(text: str, level: int) -> Iterator[str]:
    """Cut at paragraphs; where one is too long, at lines, then sentences, then words, then anywhere."""
    if tokens.count(text) <= _PASSAGE_TOKENS:
        yield text
    elif level == len(_BREAKS):
        yield from (text[start : start + _PASSAGE_TOKENS] for start in range(0, len(text), _PASSAGE_TOKENS))
    else:
        held, size = "", 0
        for part in (piece for each in _BREAKS[level].split(text) for piece in _pieces(each, level + 1)):
            if size + (more := tokens.count(part)) > _PASSAGE_TOKENS:
                yield held
                held, size = "", 0
            held, size = held + part, size + more
        yield held
