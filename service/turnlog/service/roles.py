"""The one place where settings become running roles."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import structlog

from turnlog.agents.contract import Agent
from turnlog.agents.echo import echo
from turnlog.agents.memory.config import asks_for_memory
from turnlog.agents.runtime.role import run_agents
from turnlog.agents.runtime.turn import AgentOptions
from turnlog.events.domain.errors import Misconfigured, Unavailable, missing_extra
from turnlog.events.domain.rules import Policy
from turnlog.events.log.presence import agents_of
from turnlog.events.log.registry import Registry
from turnlog.events.tasks import Outage, stop_all, together
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.role import run_writer
from turnlog.projector.projections.role import remove_unkept, run_projector
from turnlog.projector.projections.vectors import VectorProjection
from turnlog.service.app.backend import Backend
from turnlog.service.app.memory import OwnersMemory
from turnlog.service.servers import kafka_config, opensearch_config
from turnlog.service.settings import Settings

Agents = Mapping[str, Agent | None]
"""By name. None stands for the built-in or configured agent of that name."""

_ANNOUNCEMENT_SECONDS = 1.0

log = structlog.get_logger("turnlog")


async def run_roles(
    settings: Settings,
    roles: Sequence[str],
    stop: asyncio.Event,
    *,
    agents: Agents | None = None,
    other_agents: bool = True,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Until `stop` is set and they have drained, or one fails. `other_agents` also serves all that can run."""
    kafka_config(settings)
    if set(roles) != {"writer"}:
        opensearch_config(settings)
    backend = Backend(settings, install=True)
    try:
        await together(Outage("reaching Kafka").outlast(backend.open), stop.wait())
        if stop.is_set():
            return
        async with contextlib.AsyncExitStack() as stack:
            served = await _served(backend, agents or {}, other_agents, stack) if "agents" in roles else {}
            runs = {role: await _prepare(role, backend, served, stack) for role in roles}
            chores = [*_telemetry(backend, stack), _show_life(backend)]
            # The writer and the agents have more to say, and announce themselves.
            chores += [backend.store.presence.announce("api")] if "api" in roles else []
            chores += _projector_chores(backend) if "projector" in roles else []

            async def become_ready() -> None:
                await _until_announced(backend, roles, served)
                on_ready()

            log.info("running", roles=list(roles), prefix=settings.prefix)
            await together(_drain_in_order(runs, stop, become_ready), *chores)
    finally:
        await backend.close()


Run = Callable[[asyncio.Event], Coroutine[Any, Any, None]]


async def _drain_in_order(
    runs: Mapping[str, Run], stop: asyncio.Event, become_ready: Callable[[], Awaitable[None]]
) -> None:
    """The writer stops late, as the others' last words need it."""
    stops = {role: asyncio.Event() for role in runs}
    tasks = {role: asyncio.create_task(run(stops[role])) for role, run in runs.items()}
    stopping = asyncio.create_task(stop.wait())
    try:
        await become_ready()
        done, _ = await asyncio.wait([stopping, *tasks.values()], return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
        for stage in (("api", "agents"), ("writer", "projector")):
            for role in stops.keys() & stage:
                stops[role].set()
            await asyncio.gather(*(tasks[role] for role in tasks.keys() & stage))
    finally:
        await stop_all([stopping, *tasks.values()])


async def _until_announced(backend: Backend, roles: Sequence[str], agents: Iterable[str]) -> None:
    """Whoever is told "ready" may look at once, and should not hear that these are down. It waits only briefly."""
    presence = backend.store.presence
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_ANNOUNCEMENT_SECONDS):
            while True:
                alive = await presence.alive()
                is_heard = {each.role for each in alive} >= set(roles) and agents_of(alive) >= set(agents)
                if is_heard or not presence.is_readable:
                    return
                await asyncio.sleep(0.01)


async def _prepare(role: str, backend: Backend, served: dict[str, Agent], stack: contextlib.AsyncExitStack) -> Run:
    settings, store = backend.settings, backend.store
    if role == "writer":
        return lambda stop: _run_writer(backend, stop)
    if role == "projector":
        return lambda stop: _run_projector(backend, stop)
    if role == "api":
        try:
            from turnlog.service.http.server import prepare_api
        except ModuleNotFoundError as error:
            raise missing_extra("http", "The HTTP API") from error
        return await prepare_api(backend, stack)
    log.info("serving agents", agents=list(served))
    options = AgentOptions(
        settings.agent_concurrency,
        settings.agent_attempts,
        settings.agent_timeout_seconds,
        settings.drain_seconds,
        settings.session_timeout_seconds,
    )
    return lambda stop: run_agents(store, served, backend.access, options, stop, backend.budgets)


async def _run_writer(backend: Backend, stop: asyncio.Event) -> None:
    settings = backend.settings
    policy = Policy(
        settings.default_owner,
        settings.default_agent,
        timedelta(seconds=settings.question_deadline_seconds),
        timedelta(seconds=settings.cancel_grace_seconds),
        settings.max_waiting,
        settings.max_open_questions,
        settings.max_hops,
    )
    expiry = timedelta(days=settings.expire_idle_days) if settings.expire_idle_days else None
    as_json, session = settings.answers_format == "json", settings.session_timeout_seconds
    registry = Registry(settings.schema_registry.get_secret_value()) if settings.schema_registry else None
    await run_writer(
        backend.store, WriterOptions(policy, settings.live_topics, expiry, as_json, session, registry), stop
    )


def _projector_chores(backend: Backend) -> list[Coroutine[Any, Any, None]]:
    store = backend.store
    if backend.has_vectors:
        return [store.presence.announce("projector", projections=[VectorProjection.name])]
    tidying = remove_unkept(store, backend.history.indices, backend.settings.prefix, VectorProjection)
    return [store.presence.announce("projector"), tidying]


async def _run_projector(backend: Backend, stop: asyncio.Event) -> None:
    settings = backend.settings
    await run_projector(backend.store, await backend.projections(), settings.session_timeout_seconds, stop)


async def _served(backend: Backend, wanted: Agents, others: bool, stack: contextlib.AsyncExitStack) -> dict[str, Agent]:
    known: dict[str, Agent] = {"echo": echo}
    memory = OwnersMemory(backend)
    if others or any(agent is None and name != "echo" for name, agent in wanted.items()):
        from turnlog.service.app.assistants import agents_from

        known |= await stack.enter_async_context(agents_from(backend.settings, await backend.toolkit(), memory))
    # Many a framework's agent object has a `memory` of its own, which is not this setting.
    if own := {name: each for name, each in wanted.items() if each and asks_for_memory(each)}:
        from turnlog.service.app.assistants import own_agent

        toolkit = await backend.toolkit()
        wanted = {**wanted, **{name: own_agent(name, each, toolkit, memory, stack) for name, each in own.items()}}
    if unknown := [name for name, agent in wanted.items() if agent is None and name not in known]:
        raise Misconfigured(
            f"no agent named {unknown[0]!r} can run here; there are {', '.join(known)}. "
            "chat, planner and react need TURNLOG_MODEL_URL, and your own is given as module:function"
        )
    return (known if others else {}) | {name: agent or known[name] for name, agent in wanted.items()}


def _telemetry(backend: Backend, stack: contextlib.AsyncExitStack) -> list[Coroutine[Any, Any, None]]:
    if not (backend.settings.metrics_port or backend.settings.otlp_url):
        return []
    try:
        from turnlog.service.telemetry import start_telemetry
    except ModuleNotFoundError as error:
        raise missing_extra("telemetry", "Metrics and traces") from error
    return [start_telemetry(backend, stack)]


async def _show_life(backend: Backend) -> None:
    """For a container's health check: the file is touched while Kafka answers."""
    store = backend.store
    while path := backend.settings.health_file:
        with contextlib.suppress(Unavailable):
            await store.ping()
            try:
                path.touch()
            except OSError as error:
                raise Misconfigured(f"health_file cannot be written: {error.strerror}") from error
        await asyncio.sleep(5)
    await asyncio.Event().wait()
