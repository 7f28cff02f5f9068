"""Prometheus metrics, and OpenTelemetry spans that continue a producer's `traceparent`. Neither holds any text."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any

import prometheus_client as prometheus
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.domain.names import slug
from turnlog.events.log.meter import Meter
from turnlog.service.app.backend import Backend
from turnlog.service.app.status import Monitor

_GAUGE_SECONDS = 5
_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)
_W3C = TraceContextTextMapPropagator()


def start_telemetry(backend: Backend, stack: contextlib.AsyncExitStack) -> Coroutine[Any, Any, None]:
    """Starts serving and exporting. The coroutine keeps the gauges current."""
    settings, registry, tracer = backend.settings, prometheus.CollectorRegistry(), None
    if settings.otlp_url:
        provider = TracerProvider(resource=Resource.create({"service.name": "turnlog"}), shutdown_on_exit=False)
        url = settings.otlp_url.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, timeout=5)))
        stack.push_async_callback(asyncio.to_thread, provider.shutdown)
        tracer = provider.get_tracer("turnlog")
    backend.store.meter = _PrometheusMeter(registry, tracer)
    if not settings.metrics_port:
        return asyncio.sleep(float("inf"))
    prometheus.ProcessCollector(registry=registry)
    try:
        server, _ = prometheus.start_http_server(settings.metrics_port, settings.metrics_host, registry)
    except OSError as error:
        raise Misconfigured(f"cannot serve metrics on port {settings.metrics_port}: {error.strerror}") from None
    stack.callback(server.server_close)
    stack.push_async_callback(asyncio.to_thread, server.shutdown)
    return _keep_gauges(Monitor(backend), registry)


class _PrometheusMeter(Meter):
    """Turns what the roles report into Prometheus metrics and, with a tracer, spans."""

    def __init__(self, registry: prometheus.CollectorRegistry, tracer: trace.Tracer | None) -> None:
        self._tracer = tracer
        self._events = prometheus.Counter("turnlog_events", "Events accepted.", ["type"], registry=registry)
        self._rejections = prometheus.Counter("turnlog_rejections", "Submissions refused.", ["code"], registry=registry)
        self._tokens = prometheus.Counter("turnlog_tokens", "Models' tokens.", ["agent", "kind"], registry=registry)
        self._answers = prometheus.Histogram(
            "turnlog_answer_seconds",
            "From a question to its outcome.",
            ["agent", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )

    def committed(self, events: Sequence[m.Event], refusal_codes: Sequence[str]) -> None:
        for code in refusal_codes:
            self._rejections.labels(code).inc()
        for event in events:
            self._events.labels(codec.json_type(event)).inc()
            if self._tracer and event.traceparent and event.recorded_at and not event.copied:
                began, name = int(event.recorded_at.timestamp() * 1e9), f"write {codec.json_type(event)}"
                self._tracer.start_span(name, _parent(event), attributes=_attributes(event), start_time=began).end()

    @contextlib.contextmanager
    def attempting(self, question: m.QuestionAsked) -> Iterator[str]:
        if self._tracer is None:
            yield ""
            return
        # An exception's message may hold the user's text.
        quiet: dict[str, Any] = {"record_exception": False, "set_status_on_exception": False}
        name, carrier = f"agent {question.agent}", dict[str, str]()
        with self._tracer.start_as_current_span(
            name, _parent(question), attributes=_attributes(question), **quiet
        ) as span:
            _W3C.inject(carrier)
            try:
                yield carrier.get("traceparent", "")
            except Exception as error:
                span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                raise

    def closed(self, question: m.QuestionAsked, outcome: m.Outcome) -> None:
        assert question.recorded_at
        seconds = max(0, time.time() - question.recorded_at.timestamp())
        self._answers.labels(question.agent, m.OUTCOME_STATUS[type(outcome)]).observe(seconds)
        for kind in ("prompt", "completion"):
            if (count := getattr(outcome, "usage", {}).get(f"{kind}_tokens", 0)) > 0:
                self._tokens.labels(question.agent, kind).inc(count)


def _parent(event: m.Event) -> Context:
    return _W3C.extract({"traceparent": event.traceparent, "tracestate": event.tracestate})


def _attributes(event: m.Event) -> dict[str, str | int]:
    return {"turnlog.conversation": slug(event.conversation_id), "turnlog.number": event.number}


async def _keep_gauges(monitor: Monitor, registry: prometheus.CollectorRegistry) -> None:
    def gauge(name: str, about: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(f"turnlog_{name}", about, labels, registry=registry)

    up, live = gauge("up", "Whether the gauges below are current."), gauge("live_topics", "Conversations with a topic.")
    parked = gauge("parked_conversations", "Conversations in the archive.")
    unindexed = gauge("unindexed_conversations", "Those that the projector could not wholly index.")
    mended = gauge("mended_documents", "Found to differ from the logs and written again, since the last rebuild.")
    lag, age = gauge("lag", "Records waiting.", "role"), gauge("lag_seconds", "The oldest one's age.", "role")
    questions = gauge("open_questions", "Questions with no outcome yet.", "agent")
    role_up = gauge("role_up", "0 when the writer or the projector is down.", "role")
    processes = gauge("processes", "Those that say that they are alive.", "role")
    agent_up = gauge("agent_up", "1 if a live process serves it; 0 if it has open questions and none does.", "agent")
    oldest = gauge("oldest_question_seconds", "Since the oldest one's turn came.", "agent")
    while True:
        try:
            status = await monitor.status()
        except Unavailable:
            up.set(0)
        else:
            up.set(1)
            live.set(status.live_topics)
            parked.set(status.parked_conversations)
            unindexed.set(status.indices.unindexed)
            mended.set(status.indices.mended)
            for role, behind in (("writer", status.writer), ("projector", status.projector)):
                lag.labels(role).set(behind.waiting)
                age.labels(role).set(behind.oldest_seconds)
                role_up.labels(role).set(not behind.down)
            for role in ("writer", "projector", "agents", "api"):
                processes.labels(role).set(status.processes.get(role, 0))
            agent_up.clear()
            for agent in {*status.live_agents, *status.agents}:
                agent_up.labels(agent).set(agent in status.live_agents)
            questions.clear()
            oldest.clear()
            for agent, waiting in status.agents.items():
                questions.labels(agent).set(waiting.open_questions)
                oldest.labels(agent).set(waiting.oldest_seconds)
        await asyncio.sleep(_GAUGE_SECONDS)
