"""`heptad chat`."""

from typing import TYPE_CHECKING, Annotated

import typer

from heptad.cli._shared import AgentName, App, Context, Quiet, Tenant, User, plain, tell
from heptad.errors import BadRequest, Conflict, Overloaded

if TYPE_CHECKING:
    from heptad.core.values import Json
    from heptad.core.view import RunView

_SHOWN = ("planned", "retrying", "ask_failed", "warned", "checked")


def command(
    app: App,
    agent: AgentName = None,
    user: User = None,
    context: Context = None,
    conversation: Annotated[str | None, typer.Option(help="Pick this conversation up again.")] = None,
    timezone: Annotated[str | None, typer.Option(help="The user's, for relative dates.")] = None,
    quiet: Quiet = False,
    tenant: Tenant = "default",
) -> None:
    """Talk with an agent. Ctrl-C cancels an answer, and Ctrl-D or /exit leaves."""
    from heptad.apps import choose_agent, load_app
    from heptad.cli._desk import open_desk
    from heptad.cli._requests import context_for
    from heptad.cli._watch import Watcher, at_terminal, read_line
    from heptad.runtime.admission import new_id
    from heptad.runtime.requests import RunRequest, from_python

    chosen = choose_agent(load_app(app), agent)
    conversation = conversation or f"chat-{new_id()[-12:]}"
    fixed = {"user": user, "context": context_for(chosen, context), "conversation": conversation, "timezone": timezone}
    with open_desk(tenant, ray=True, agent=chosen) as desk:
        screen = _Screen(quiet)
        watcher = Watcher(desk, screen.show)
        tell(f"Talking with {chosen.name}. To come back to this, add --conversation {conversation}. Ctrl-D leaves.")
        while (text := read_line("\n> ")) not in (None, "/exit", "/quit"):
            if not text:
                continue
            try:
                request = from_python(RunRequest, agent=chosen.name, input=text, stream=True, **fixed)
                run = desk.submit(chosen, request).id
            except (BadRequest, Conflict, Overloaded) as error:
                tell(str(error))
                continue
            try:
                view = watcher.attend(run, lambda review: at_terminal() and review.kind != "input")
            except KeyboardInterrupt:
                view = desk.cancel(run, wait=True)
            screen.end(view, tenant)


class _Screen:
    """The agent's words go to standard output as they come, and a few of its steps to standard error."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._writing, self._said = "", ""

    def show(self, event: "Json", events: "list[Json]") -> None:
        from heptad.cli._watch import show_step

        if event["type"] == "token":
            self._writing += event["text"]
            print(plain(event["text"]), end="", flush=True)
            return
        self._end_line()
        if event["type"] in _SHOWN and not self._quiet:
            show_step(event, events)

    def end(self, view: "RunView", tenant: str) -> None:
        from heptad.cli._watch import output_text, tell_ending
        from heptad.core.view import questions

        self._end_line()
        if asked := questions(view.reviews):
            print(plain(asked[0].question), flush=True)  # the next message answers it
        elif view.status == "succeeded" and view.output != self._said:
            print(output_text(view), flush=True)
        else:
            tell_ending(view, tenant, quiet=True)
        self._said = ""

    def _end_line(self) -> None:
        if self._writing:
            print(flush=True)
            self._writing, self._said = "", self._writing
