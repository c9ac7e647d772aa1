"""`heptad memory`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from heptad.cli import erase
from heptad.cli._memories import Conversation, open_memories
from heptad.cli._shared import AsJson, Tenant, User, local_time, plain, print_json, print_table, tell, write_output
from heptad.errors import BadRequest

command = typer.Typer(help="Facts, documents and conversations' histories.", no_args_is_help=True)
command.command("erase")(erase.command)

Collection = Annotated[str, typer.Argument(metavar="COLLECTION")]
ConversationName = Annotated[str, typer.Argument(metavar="CONVERSATION")]
Shared = Annotated[bool, typer.Option("--shared", help="The tenant's approved facts, in place of a user's.")]
Part = Annotated[str | None, typer.Option(help="Exactly, but for case.")]


@command.command()
def ingest(
    collection: Collection,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Text, Markdown, HTML or PDF; or folders.")],
    embeddings: Annotated[str | None, typer.Option(help="For a new collection: a model, or `none`.")] = None,
    embeddings_url: Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint that serves it.")] = None,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Add documents to a collection, or bring them up to date, in a Ray job. Exits with 1 if any was skipped."""
    with open_memories(tenant, ray=True) as memories:
        done = memories.ingest_sync(
            collection, *paths, embeddings=embeddings, embeddings_url=embeddings_url, progress=tell
        )
    for source, why in done.skipped.items():
        tell(f"Skipped {source}: {why}")
    if as_json:
        print_json(done)
    else:
        by = f"BM25 and {done.embeddings}" if done.embeddings else "BM25 alone"
        print(plain(f"Indexed {done.passages:,} passages of {done.documents:,} documents, for search by {by}."))
        if done.unchanged:
            print(f"{done.unchanged:,} had not changed.")
    raise typer.Exit(bool(done.skipped))


@command.command()
def search(
    query: Annotated[str | None, typer.Argument(metavar="[QUERY]")] = None,
    collection: Annotated[str | None, typer.Option(help="Search these documents, and not facts.")] = None,
    rerank: Annotated[bool, typer.Option("--rerank", help="Order passages with the cross-encoder.")] = False,
    reranker: Annotated[str | None, typer.Option(help="Order them with this one: a repository or a folder.")] = None,
    user: User = None,
    conversation: Conversation = None,
    shared: Shared = False,
    subject: Part = None,
    predicate: Part = None,
    object: Part = None,
    days: Annotated[float | None, typer.Option(help="Only facts this recent.")] = None,
    limit: Annotated[int | None, typer.Option(help="By default 20 facts, or 3 passages.")] = None,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """Find facts that have not expired, or a collection's passages."""
    filters: Any = {"user": user, "conversation": conversation, "shared": shared, "days": days}
    filters |= {"subject": subject, "predicate": predicate, "object": object}
    if collection and (not query or any(filters.values())):
        raise BadRequest("A search of a collection takes a QUERY, and none of the options for facts.")
    if not collection and (rerank or reranker or not (user or conversation or shared)):
        raise BadRequest("Search facts with --user, --conversation or --shared, or passages with --collection.")
    with open_memories(tenant) as memories:
        if collection and query:
            found: list[Any] = memories.search_sync(
                collection, query, limit=limit or 3, rerank=rerank, reranker=reranker
            )
        else:
            found = memories.recall_sync(query, limit=limit or 20, **filters)
    if as_json:
        print_json({"items": found})
    elif not found:
        tell("Nothing was found.")
    elif collection:
        print(plain("\n\n".join(f"[{each.source}] {each.score:.2f}\n{each.text}" for each in found)))
    else:
        rows = [(f.subject, f.predicate, f.object, f.category, local_time(f.created_at)) for f in found]
        print_table(["SUBJECT", "PREDICATE", "OBJECT", "CATEGORY", "REMEMBERED"], rows)


@command.command()
def remember(
    subject: str,
    predicate: str,
    object: str,
    user: User = None,
    conversation: Conversation = None,
    category: Annotated[str, typer.Option(help="preference, fact, note, alert or dialogue.")] = "fact",
    replace: Annotated[bool, typer.Option("--replace", help="Earlier values are no longer true.")] = False,
    tenant: Tenant = "default",
) -> None:
    """Keep a fact for a user."""
    with open_memories(tenant) as memories:
        fact = memories.remember_sync(
            subject, predicate, object, user=user, conversation=conversation, category=category, replace=replace
        )
    print(plain(f"Remembered {f'until {local_time(fact.expires_at)}' if fact.expires_at else 'for ever'}: {fact.text}"))


@command.command()
def forget(
    subject: str,
    predicate: Annotated[str | None, typer.Argument()] = None,
    object: Annotated[str | None, typer.Argument()] = None,
    user: User = None,
    conversation: Conversation = None,
    shared: Shared = False,
    tenant: Tenant = "default",
) -> None:
    """Delete the facts that have these parts, from every tier."""
    with open_memories(tenant) as memories:
        count = memories.forget_sync(subject, predicate, object, user=user, conversation=conversation, shared=shared)
    print(f"Forgot {count:,} facts.")


@command.command()
def approve(
    review: Annotated[str | None, typer.Argument(metavar="[REVIEW]")] = None,
    tenant: Tenant = "default",
) -> None:
    """Share a fact with the whole tenant. Alone, it lists those that wait. `heptad reviews reject` refuses one."""
    from heptad.runtime.requests import Decision
    from heptad.session import open_connection
    from heptad.settings import load_settings

    with open_connection(load_settings(), ray=review is not None, progress=tell) as connection:
        operations = connection.operations(tenant)
        if review is None:
            waiting: list[Any] = []
            while page := connection.call(operations.reviews(offset=len(waiting))).items:
                waiting += page
            return print_table(["REVIEW", "QUESTION"], [(r.id, r.question) for r in waiting if r.kind == "fact"])
        if connection.call(operations.review(review)).kind != "fact":
            raise BadRequest(f"Review {review} is not about a fact. See it with `heptad reviews show`.")
        connection.call(operations.wait(connection.call(operations.decide(review, Decision(decision="approve"))).run))
    return print("Approved. It is shared with every user of the tenant.")


@command.command()
def export(
    user: User = None,
    conversation: Conversation = None,
    shared: Shared = False,
    out: Annotated[Path | None, typer.Option(help="A new file, in place of standard output.")] = None,
    tenant: Tenant = "default",
) -> None:
    """Every fact of every tier, as JSON lines."""
    with open_memories(tenant, ray=True) as memories:
        facts = memories.export_sync(user=user, conversation=conversation, shared=shared)
    write_output(msgspec.json.Encoder().encode_lines(facts).decode(), out)


@command.command()
def history(
    conversation: ConversationName,
    user: User = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 100,
    tenant: Tenant = "default",
    as_json: AsJson = False,
) -> None:
    """A conversation's latest turns. With --json, as the messages that `import` takes."""
    with open_memories(tenant) as memories:
        turns = memories.history_sync(conversation, user=user, limit=limit).turns
    said = [each for turn in turns for each in (("user", turn.input), ("assistant", turn.output)) if each[1]]
    if as_json:
        print_json([{"role": role, "content": content} for role, content in said])
    else:
        print(plain("\n".join(f"{role}: {content}" for role, content in said)))


@command.command("import")
def import_history(
    conversation: ConversationName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A JSON list of {role, content}.")],
    user: User = None,
    tenant: Tenant = "default",
) -> None:
    """Begin a conversation with a history from elsewhere."""
    try:
        messages = msgspec.json.decode(file.read_text("utf-8-sig"), type=list[dict[str, Any]])
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"{file} must be a JSON list of {{role, content}}, in UTF-8: {error}") from None
    with open_memories(tenant) as memories:
        print(f"Imported {memories.import_history_sync(conversation, messages, user=user):,} turns.")


@command.command()
def collections(tenant: Tenant = "default", as_json: AsJson = False) -> None:
    """The collections of documents."""
    with open_memories(tenant) as memories:
        found = memories.collections_sync()
    if as_json:
        print_json({"items": found})
    else:
        print_table(["COLLECTION", "EMBEDDINGS", "DOCUMENTS", "PASSAGES"], map(msgspec.structs.astuple, found))


@command.command()
def remove(
    collection: Collection,
    source: Annotated[str | None, typer.Argument(metavar="[DOCUMENT]", help="As a citation names it.")] = None,
    tenant: Tenant = "default",
) -> None:
    """Remove one document, or a whole collection."""
    with open_memories(tenant) as memories:
        print(f"Removed {memories.remove_sync(collection, source):,} documents.")
