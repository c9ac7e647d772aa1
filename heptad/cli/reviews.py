"""`heptad reviews`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.cli._shared import (
    AsJson,
    Tenant,
    has_subcommand,
    json_or_text,
    local_time,
    print_fields,
    print_json,
    print_table,
    tell,
)

if TYPE_CHECKING:
    from heptad.core.events import Review

command = typer.Typer(help="See and decide the questions that runs put to people. Alone, it lists them.")

ReviewId = Annotated[str, typer.Argument(metavar="REVIEW", help="Its id, or its run's if that has only one.")]
Note = Annotated[str, typer.Option(help="Why. It is recorded, and with a refusal the model reads it.")]
By = Annotated[str | None, typer.Option(help="Who decided, if not you.")]
Wait = Annotated[bool, typer.Option(help="Follow the run until it ends or waits again.")]


@command.command("list")
def list_reviews(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")] = 100,
    offset: Annotated[int, typer.Option(min=0, max=10_000_000, help="How many to pass over.")] = 0,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """The open reviews, oldest first."""
    if has_subcommand(context):
        return
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import question_of

    with open_desk(tenant) as desk:
        total, reviews = desk.reviews(limit, offset)
    if as_json:
        print_json({"items": reviews, "total": total})
        return
    rows = [(r.id, r.kind, r.agent, r.user, local_time(r.created_at), question_of(r)[:200]) for r in reviews]
    print_table(["REVIEW", "KIND", "AGENT", "USER", "OPENED", "QUESTION"], rows)
    if total > offset + len(reviews):
        tell(f"There are {total:,}. For the next, add --offset {offset + len(reviews)}.")


command.callback(invoke_without_command=True, help=command.info.help)(list_reviews)


@command.command()
def show(review: ReviewId, as_json: AsJson = False, tenant: Tenant = "default") -> None:
    """One review in full, and the ways to decide it."""
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import find_review, ways_to_decide
    from heptad.core.explain import as_call

    with open_desk(tenant) as desk:
        asked = find_review(desk, review)
    if as_json:
        print_json(asked)
        return
    print_fields(
        {"review": asked.id, "kind": asked.kind, "question": asked.question}
        | {"call": asked.tool and as_call(asked.tool, asked.arguments), "key": asked.key}
        | {"run": asked.run, "agent": asked.agent, "user": asked.user, "opened": local_time(asked.created_at)}
        | {"expires": local_time(asked.expires_at) if asked.expires_at else "never"}
        | {"decide": ways_to_decide(asked, tenant)}
    )


@command.command()
def approve(
    review: ReviewId,
    edits: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change one of the call's arguments.")
    ] = None,
    note: Note = "",
    by: By = None,
    wait: Wait = True,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Let the call, or the run, go ahead."""
    from heptad.cli._watch import edits_of

    fields = {"decision": "approve", "note": note, "by": by}
    _decide(review, lambda asked: fields | {"arguments": edits and edits_of(asked, edits)}, wait, as_json, tenant)


@command.command()
def answer(
    review: ReviewId,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    by: By = None,
    wait: Wait = True,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Answer a question."""
    _decide(review, lambda _: {"decision": "answer", "result": text, "by": by}, wait, as_json, tenant)


@command.command()
def done(
    review: ReviewId,
    result: Annotated[str | None, typer.Option(help="What the call would have returned, as JSON or text.")] = None,
    note: Note = "",
    by: By = None,
    wait: Wait = True,
    as_json: AsJson = False,
    tenant: Tenant = "default",
) -> None:
    """Say that an uncertain call took effect."""
    fields = {"decision": "done", "result": result and json_or_text(result), "note": note, "by": by}
    _decide(review, lambda _: fields, wait, as_json, tenant)


def _bare(decision: str) -> Callable[..., None]:
    def decide(
        review: ReviewId,
        note: Note = "",
        by: By = None,
        wait: Wait = True,
        as_json: AsJson = False,
        tenant: Tenant = "default",
    ) -> None:
        _decide(review, lambda _: {"decision": decision, "note": note, "by": by}, wait, as_json, tenant)

    return decide


command.command("not-done", help="Say that an uncertain call did not take effect, so it may be made again.")(
    _bare("not_done")
)
command.command("reject", help="Refuse. For an uncertain call it means that nobody can tell.")(_bare("reject"))


def _decide(review: str, fields: "Callable[[Review], dict[str, Any]]", wait: bool, as_json: bool, tenant: str) -> None:
    """The exit status is the decision's, however the run then ends."""
    from heptad.cli._desk import open_desk
    from heptad.cli._watch import Watcher, find_review, show_ending
    from heptad.core.view import root_of
    from heptad.runtime.requests import Decision, from_python

    with open_desk(tenant) as desk:
        asked = find_review(desk, review)
        top, watcher, decision = root_of(asked.run), Watcher(desk), from_python(Decision, **fields(asked))
        watcher.skip_past(top)
        desk.decide(asked.id, decision)
        tell(f"Recorded for review {asked.id}: {decision.decision}.")
        if wait:
            with open_desk(tenant, ray=True):
                show_ending(watcher.follow(top), tenant, as_json)
        elif as_json:
            print_json(desk.get(top))
