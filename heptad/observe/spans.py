"""OpenTelemetry GenAI spans, made from an ended run's journal.

So a trace is whole whichever actors served the run and however many of them died. Spans carry no payloads.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.re import parse_env_headers

from heptad.core import events as e
from heptad.core.definition import Definition
from heptad.core.state import RunState
from heptad.core.values import Json
from heptad.observe.audit import span_id, trace_id
from heptad.observe.logs import shown_run

_SCOPE = InstrumentationScope("heptad")
_ACTORS = ("gateway", "instance", "executor", "memory", "router", "terminator")
_RESOURCES = {actor: Resource({"service.namespace": "heptad", "service.name": f"heptad-{actor}"}) for actor in _ACTORS}
_PROVIDERS = {"chat": "openai", "responses": "openai", "messages": "anthropic"}  # by the API that is spoken
_CLOSERS = (e.Replied, e.AskFailed, e.Advised, e.Returned, e.Reviewed, e.Withdrawn)
_MOST_QUEUED = 100_000  # spans; past this the receiver is too slow, and they are dropped


class Tracer:
    def __init__(self, url: str, headers: str) -> None:
        exporter = OTLPSpanExporter(f"{url.rstrip('/')}/v1/traces", headers=parse_env_headers(headers, liberal=True))
        self._processor = BatchSpanProcessor(exporter, max_queue_size=_MOST_QUEUED, schedule_delay_millis=500)

    def trace(self, journal: Sequence[e.Event], state: RunState, definition: Definition) -> None:
        for span in spans(journal, state, definition):
            self._processor.on_end(span)

    def flush(self) -> None:
        self._processor.force_flush(2000)


def spans(journal: Sequence[Any], state: RunState, definition: Definition) -> Iterator[ReadableSpan]:
    request, trace = state.request, trace_id(state.request.tenant, state.request.id)
    assert state.stop is not None and state.ended_at is not None

    def context(run: str, position: int) -> SpanContext:
        return SpanContext(trace, span_id(request.tenant, run, position), False, TraceFlags(TraceFlags.SAMPLED))

    root, own_from = context(request.id, 0), request.origin.position if request.origin else 0
    about = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": request.agent,
        "gen_ai.agent.version": definition.version,
        "gen_ai.usage.input_tokens": state.usage.input_tokens,
        "gen_ai.usage.output_tokens": state.usage.output_tokens,
        "heptad.tenant": request.tenant,
        "heptad.run": _shown_id(request),
        "heptad.stop.reason": state.stop.reason,
        "error.type": state.stop.reason if state.status == "failed" else None,
    }
    above = context(request.parent.run, request.parent.call) if request.parent else None
    takeovers = [Event("resumed", timestamp=10**6 * each.at) for each in journal if type(each) is e.Resumed]
    name, links = f"invoke_agent {request.agent}", _links(request.traceparent)
    yield _span(name, "instance", root, above, request.at, state.ended_at, about, takeovers, links)
    if state.began and not request.origin:
        yield _span("queue", "gateway", context(request.id, 1), root, request.at, state.began.at, {})
    for event in journal[own_from:]:
        if isinstance(event, _CLOSERS) and not getattr(event, "late", False):
            row = journal[event.call]
            name, actor, about = _describe(row, event, state, definition)
            yield _span(name, actor, context(request.id, event.call), root, max(row.at, request.at), event.at, about)


def _links(traceparent: str | None) -> list[Link]:
    """A link and not a parent: a run may outlive its request by days, and the audit knows its trace by its id."""
    if not traceparent:
        return []
    caller = get_current_span(TraceContextTextMapPropagator().extract({"traceparent": traceparent})).get_span_context()
    return [Link(caller)] if caller.is_valid else []


def _describe(row: e.Row, end: Any, state: RunState, definition: Definition) -> tuple[str, str, Json]:
    error = end.outcome.error if isinstance(end, e.Returned) else getattr(end, "error", None)
    about: Json = {"error.type": "cancelled" if isinstance(end, e.Withdrawn) else error and error.code}
    if isinstance(row, e.Asked):
        model = (*definition.models, definition.reflection_model)[min(row.model, len(definition.models))]
        name = model.name if model else "unknown"
        about |= {"gen_ai.operation.name": "chat", "gen_ai.request.model": name}
        about["gen_ai.provider.name"] = _PROVIDERS.get(model.provider if model else "", "heptad")
        if isinstance(end, e.Replied):
            about["gen_ai.response.finish_reasons"] = [end.reply.finish]
            about["gen_ai.usage.input_tokens"] = end.reply.usage.input_tokens
            about["gen_ai.usage.output_tokens"] = end.reply.usage.output_tokens
        return f"chat {name}", "instance", about
    if isinstance(row, e.Sought):
        return f"consult {row.service}", row.service, about
    if isinstance(row, e.ReviewOpened):
        return f"review {row.kind}", "gateway", about | {"heptad.decision": getattr(end, "decision", None)}
    about |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": row.tool}
    about["gen_ai.tool.call.id"] = state.key(state.steps[row.step]).replace(
        f":{state.request.id}:", f":{_shown_id(state.request)}:", 1
    )
    return f"execute_tool {row.tool}", "executor" if isinstance(row, e.Called) else "instance", about


def _shown_id(request: e.Admitted) -> str:
    return shown_run(f"{request.tenant}:{request.id}").partition(":")[2]


def _span(
    name: str,
    actor: str,
    context: SpanContext,
    parent: SpanContext | None,
    start_ms: int,
    end_ms: int,
    about: Json,
    events: Sequence[Event] = (),
    links: Sequence[Link] = (),
) -> ReadableSpan:
    return ReadableSpan(
        name,
        context,
        parent,
        _RESOURCES[actor],
        {key: value for key, value in about.items() if value is not None},
        events,
        links,
        kind=SpanKind.CLIENT if about.get("gen_ai.operation.name") == "chat" else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR if about.get("error.type") else StatusCode.UNSET),
        start_time=10**6 * start_ms,
        end_time=10**6 * max(start_ms, end_ms),
        instrumentation_scope=_SCOPE,
    )
