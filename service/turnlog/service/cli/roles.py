"""`up` and `run`: the commands that keep roles running."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast

import typer

from turnlog.events.domain.errors import Misconfigured, missing_extra
from turnlog.service.cli.command import Invocation, command, run_loop
from turnlog.service.cli.process import interrupt_on_signals, own_servers, stop_signals

if TYPE_CHECKING:
    from turnlog.agents.contract import Agent
    from turnlog.service.roles import Agents
    from turnlog.service.settings import Settings

commands = typer.Typer()
AgentFlags = Annotated[
    list[str] | None,
    typer.Option("--agent", help="NAME, module:function or NAME=module:function. May be repeated."),
]
Host = Annotated[str | None, typer.Option(help="Where the HTTP API listens. [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(help="The HTTP API's port. [default: 8765]")]


class Role(StrEnum):
    writer = "writer"
    projector = "projector"
    agents = "agents"
    api = "api"


@command(commands)
def up(
    invocation: Invocation,
    servers_only: Annotated[bool, typer.Option("--servers-only", help="Just Kafka and OpenSearch.")] = False,
    agent: AgentFlags = None,
    host: Host = None,
    port: Port = None,
    kafka_port: Annotated[int | None, typer.Option(help="[default: 19092]")] = None,
    opensearch_port: Annotated[int | None, typer.Option(help="[default: 19200]")] = None,
) -> None:
    """Run Kafka, OpenSearch, every role and the HTTP API until stopped.

    The data is kept. A server whose address is set is used instead of a local one.
    """
    from importlib.util import find_spec

    from turnlog.service.local.ports import require_free
    from turnlog.service.servers import layout_of

    settings = invocation.settings(host=host, port=port, kafka_port=kafka_port, opensearch_port=opensearch_port)
    layout_of(settings).fixed_topics(1)
    agents, roles = _agents(agent, settings), [] if servers_only else [role.value for role in Role]
    if roles and not find_spec("fastapi"):
        roles.remove("api")
        invocation.say(f"Running without the API and the console. {missing_extra('http', 'Serving them')}")
    if "api" in roles:
        require_free(settings.port, "the HTTP API", "--port")
    interrupt_on_signals()
    with own_servers(settings) as (settings, servers):
        found = {"kafka": settings.kafka, "opensearch": _without_login(settings.opensearch), "home": str(settings.home)}
        if "api" in roles:
            found["url"] = f"http://{f'[{settings.host}]' if ':' in settings.host else settings.host}:{settings.port}"
        lines = [f"turnlog is ready{': ' + found['url'] if 'url' in found else '.'}"]
        lines += [
            f"  Kafka {found['kafka']}, OpenSearch at {found['opensearch'].partition('//')[2]}, data in {found['home']}"
        ]
        lines += ['  Try: turnlog ask c1 "Hello" --agent echo'] * bool(roles) + ["  Ctrl-C stops it."]

        def announce() -> None:
            invocation.emit({"ready": True, **found}, "\n".join(lines))

        run_loop(_serve(settings, roles, agents, announce, servers.check, with_all_agents=True))


@command(commands)
async def run(
    invocation: Invocation,
    roles: Annotated[list[Role], typer.Argument(metavar="ROLE...", help="writer, projector, agents or api.")],
    agent: AgentFlags = None,
    host: Host = None,
    port: Port = None,
) -> None:
    """Run a role until stopped. More processes of a role share its load.

    `agents` serves the built-in and configured agents that can run, or only those named by --agent.
    """
    if agent and Role.agents not in roles:
        raise typer.BadParameter("--agent is for the role `agents`")
    settings = invocation.settings(host=host, port=port)
    await _serve(settings, [role.value for role in roles], _agents(agent, settings))


async def _serve(
    settings: "Settings",
    roles: Sequence[str],
    agents: "Agents",
    announce: Callable[[], None] | None = None,
    check: Callable[[], None] = lambda: None,
    with_all_agents: bool = False,
) -> None:
    import asyncio
    import gc

    from turnlog.events.tasks import together
    from turnlog.service.roles import run_roles

    stop, hurry = asyncio.Event(), asyncio.Event()
    for number in stop_signals():
        asyncio.get_running_loop().add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())

    async def watch_servers() -> None:
        while True:
            check()
            await asyncio.sleep(1)

    def on_ready() -> None:
        # What start-up made lives for ever, and the collector would walk it again and again.
        gc.freeze()
        if announce:
            announce()

    if roles:
        others = with_all_agents or not agents
        work = run_roles(settings, roles, stop, agents=agents, other_agents=others, on_ready=on_ready)
        await together(work, watch_servers(), hurry.wait())
    else:
        on_ready()
        await together(stop.wait(), watch_servers())


def _agents(flags: list[str] | None, settings: "Settings") -> "Agents":
    """What is wrong with one is said now, before any server is started or waited for."""
    from turnlog.events.domain.limits import AGENT_NAME
    from turnlog.service.app.references import load

    agents: dict[str, Agent | None] = {}
    for flag in flags or ():
        name, _, reference = flag.rpartition("=")
        found = load(reference) if ":" in reference else None
        if (name or found is not None) and not callable(found):
            raise Misconfigured(f"--agent {flag}: give an async function, as module:function")
        name = name or reference.rpartition(":")[2]
        if not AGENT_NAME.fullmatch(name) or name in agents:
            raise Misconfigured(f"--agent {flag}: it needs a name of its own; write NAME=module:function")
        agents[name] = cast("Agent | None", found)
        if problem := _problem_with_function(name, found) if callable(found) else _lack_of_model(name, settings):
            raise Misconfigured(f"--agent {flag}: {problem}")
    return agents


def _problem_with_function(name: str, function: Callable[..., object]) -> str:
    import structlog

    from turnlog.agents import signatures

    if not (problem := signatures.problem_with(function)) and not signatures.is_async(function):
        structlog.get_logger().warning(
            "this agent is no `async def`; its questions will fail unless it returns a coroutine or an async generator",
            agent=name,
        )
    return problem


def _lack_of_model(name: str, settings: "Settings") -> str:
    from turnlog.service.app.notices import MODEL_ADVICE, NEED_A_MODEL

    configured = settings.assistants.get(name)
    needs_one = configured.kind != "search" if configured else name in NEED_A_MODEL
    if needs_one and not (settings.model_url or settings.models):
        return f"it needs a language model, and none is set; {MODEL_ADVICE}"
    return ""


def _without_login(urls: str) -> str:
    import re

    return re.sub(r"//[^/,]*@", "//", urls)
