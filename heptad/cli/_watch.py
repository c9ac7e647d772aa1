"""Watching a run from a terminal: its steps as they happen, its questions, and how it ends."""

import sys
from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

import msgspec
import typer

from heptad.cli._desk import Desk
from heptad.cli._shared import plain, print_json, read_fields, tell
from heptad.core.events import Review
from heptad.core.explain import Line, as_call, line_for
from heptad.core.tenancy import FIRST_TENANT
from heptad.core.values import Json, as_text
from heptad.core.view import RunView
from heptad.errors import BadRequest, Conflict, NotFound
from heptad.runtime.requests import Decision, from_python

EXIT_STATUS = {"succeeded": 0, "failed": 1, "cancelled": 1}
WAITING = 3
IN_THE_ENDING = ("drafted", "stopped")
_WORDS = {"y": "approve", "yes": "approve", "no": "reject", "n": "reject"}


def step_text(line: Line) -> str:
    return f"{line.seconds:7.2f} s  {plain(line.text)}"


def show_step(event: Json, events: list[Json]) -> None:
    if event["type"] not in ("token", *IN_THE_ENDING) and (line := line_for(event, events)):
        typer.secho(step_text(line), dim=True, err=True)


class Watcher:
    def __init__(self, desk: Desk, show: Callable[[Json, list[Json]], None] | None = show_step) -> None:
        self._desk, self._show = desk, show
        self._seen: dict[str, list[Json]] = defaultdict(list)

    def skip_past(self, run: str) -> None:
        self._seen[run] = self._desk.events(run)

    def follow(self, run: str) -> RunView:
        """Until it ends, or waits for a person."""
        seen = self._seen[run]
        while not (view := self._desk.get(run)).blocked_by:
            for event in self._desk.follow(run, len(seen) - 1):
                if event["type"] != "token":
                    seen.append(event)
                if self._show:
                    self._show(event, seen)
            if (view := self._desk.get(run)).stop or view.status == "waiting":
                break
        return view

    def attend(self, run: str, asks: Callable[[Review], bool] = lambda _: True) -> RunView:
        """As `follow`, but whoever is at the terminal decides its reviews, or leaves them for later."""
        while True:
            view = self.follow(run)
            review = next(filter(asks, view.reviews), None)
            if review is None or not self._settle(review):
                return view

    def _settle(self, review: Review) -> bool:
        tell(f"\n{question_of(review)}")
        while True:
            try:
                if (decision := _ask(review)) is None:
                    return False
                self._desk.decide(review.id, decision)
            except BadRequest as error:
                tell(str(error))
                continue
            except Conflict as error:  # it expired, or someone else was quicker
                tell(str(error))
            return True


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def read_line(prompt: str) -> str | None:
    """None at the end of the input."""
    if at_terminal() and sys.stdout.isatty():
        import readline  # noqa: F401 - it gives `input` editing and history

        try:
            return input(prompt).strip()
        except EOFError:
            tell("")
            return None
    if at_terminal():
        print(prompt, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else None


def find_review(desk: Desk, name: str) -> Review:
    if "~r" in name:
        return desk.review(name)
    try:
        reviews = desk.get(name).reviews
    except NotFound:
        raise NotFound(f"There is no review or run {name[:200]!r}. `heptad reviews` lists the open ones.") from None
    if len(reviews) != 1:
        raise NotFound(f"Run {name} has {len(reviews)} open reviews. `heptad reviews` lists them all, with their ids.")
    return reviews[0]


def question_of(review: Review) -> str:
    about_call = review.tool and review.kind != "input"
    return review.question + (f"\n  {as_call(review.tool, review.arguments)}" if about_call else "")


def edits_of(review: Review, given: list[str]) -> Json:
    return read_fields(given, [name for name, value in review.arguments.items() if isinstance(value, str)])


def _ask(review: Review) -> Decision | None:
    """No decision is a default, so a stray Enter approves nothing."""
    if review.kind == "input":
        while (answer := read_line("Your answer: ")) == "":
            pass
        return None if answer is None else from_python(Decision, decision="answer", result=answer)
    choices = [*review.decisions, *(["edit"] if review.kind in ("approval", "contract") else []), "later"]
    fitting: list[str] = []
    while len(fitting) != 1:
        if (typed := read_line(f"{' / '.join(choices).replace('_', '-')}? ")) is None:
            return None
        word = typed.lower().replace("-", "_")
        word = _WORDS.get(word, word) if "approve" in choices else word
        fitting = [choice for choice in choices if word and choice.startswith(word)]
    if fitting != ["edit"]:
        return None if fitting == ["later"] else Decision(decision=fitting[0])
    changes = []
    while change := read_line("NAME=VALUE, or Enter to approve with the changes: "):
        changes.append(change)
    if change is None or not changes:
        raise BadRequest("Nothing was changed or approved.")
    return from_python(Decision, decision="approve", arguments=edits_of(review, changes))


def output_text(view: RunView) -> str:
    return plain(view.output if isinstance(view.output, str) else msgspec.json.format(as_text(view.output)))


def usage_text(view: RunView) -> str:
    usage = view.usage
    cost = f", cost {usage.cost:.4g}" if usage.cost else ""
    return f"model turns {usage.turns}, calls {usage.calls}, tokens {usage.total_tokens:,}{cost}"


def ways_to_decide(review: Review, tenant: str) -> str:
    tails, whose = {"answer": " TEXT"}, "" if tenant == FIRST_TENANT else f" --tenant {tenant}"
    return "\n".join(
        f"heptad reviews {each.replace('_', '-')} '{review.id}'{tails.get(each, '')}{whose}"
        for each in review.decisions
    )


def tell_ending(view: RunView, tenant: str, quiet: bool = False) -> None:
    if view.stop and view.status != "succeeded":
        tell(f"Run {view.id} {view.status}: {view.stop.reason} ({view.stop.code}). {view.stop.message}")
    elif view.stop and not quiet:
        verified = f", verified by {view.checks.passed} of {view.checks.required} checks" if view.verified else ""
        tell(f"Run {view.id} succeeded{verified}: {usage_text(view)}.")
    elif view.blocked_by:
        tell(f"Run {view.id} is queued behind run {view.blocked_by}, which waits for a person. See `heptad reviews`.")
    for review in view.reviews:
        tell(f"Run {view.id} waits for a person. {question_of(review)}\n{ways_to_decide(review, tenant)}")


def show_ending(view: RunView, tenant: str, as_json: bool, quiet: bool = False) -> None:
    """Standard output gets the answer and nothing else."""
    tell_ending(view, tenant, quiet)
    if as_json:
        print_json(view)
    elif view.status == "succeeded":
        print(output_text(view))


def finish(view: RunView, tenant: str, as_json: bool, quiet: bool = False) -> NoReturn:
    show_ending(view, tenant, as_json, quiet)
    raise typer.Exit(EXIT_STATUS.get(view.status, WAITING))
