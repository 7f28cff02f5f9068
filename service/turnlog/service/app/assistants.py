"""From settings to the agents that can run: the built-in ones, and those under [assistants] in turnlog.toml."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import structlog
from opensearchpy import AsyncOpenSearch
from pydantic import ValidationError

from turnlog.agents import chat
from turnlog.agents.config import AssistantConfig, ChatAssistant, SearchAssistant, model_configs
from turnlog.agents.contract import Agent, window_of
from turnlog.agents.handoffs.team import ALONE, Team, team_of
from turnlog.agents.memory import templates as memory_templates
from turnlog.agents.memory.agent import AgentWithMemory
from turnlog.agents.memory.config import MemoryConfig, MemorySettings
from turnlog.agents.memory.store import MemoryStore
from turnlog.agents.memory.tools import memory_tools
from turnlog.agents.memory.upkeep import Upkeep
from turnlog.agents.models import Model, ModelFailed, Models
from turnlog.agents.prompts import Templates
from turnlog.agents.prompts.library import Store
from turnlog.agents.retrieval.filters import restricted_filter
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search import templates as search_templates
from turnlog.agents.search.agent import SearchAgent
from turnlog.agents.spending.budgets import Budgets
from turnlog.agents.tools import Tool
from turnlog.agents.tools import templates as tool_templates
from turnlog.agents.tools.config import ToolAssistant
from turnlog.events.domain.errors import Misconfigured, Refused
from turnlog.events.domain.limits import AGENT_NAME
from turnlog.service.app.tool_agents import tool_agent
from turnlog.service.settings import Settings

log = structlog.get_logger()

_TOOLS_EXTRA = ("jsonpointer", "jsonschema", "dateutil")


@dataclass(frozen=True)
class Toolkit:
    """What agents are made of. The roles of one process share one, and so one limit on each model."""

    retriever: Retriever
    models: Models
    templates: Templates


def open_templates(config_store: Store | None) -> Templates:
    return Templates(
        config_store,
        (*search_templates.ROLES.values(), chat.CHAT, *tool_templates.TEMPLATE_KINDS, *memory_templates.ROLES.values()),
    )


@asynccontextmanager
async def open_toolkit(
    settings: Settings, opensearch: AsyncOpenSearch, config_store: Store | None, budgets: Budgets | None = None
) -> AsyncIterator[Toolkit]:
    retriever = Retriever(
        opensearch,
        settings.prefix,
        indices=settings.indices,
        embedders=settings.embedders,
        embedder=settings.embedder,
        reranker=settings.reranker,
        cross_encoder=settings.cross_encoder,
    )
    configs = model_configs(settings.models, settings.model_url, settings.model, settings.model_key)
    models = Models.from_configs(configs, budgets)
    try:
        yield Toolkit(retriever, models, open_templates(config_store))
    finally:
        await models.aclose()


@asynccontextmanager
async def open_agents(
    settings: Settings, opensearch: AsyncOpenSearch, config_store: Store | None
) -> AsyncIterator[dict[str, Agent]]:
    async with open_toolkit(settings, opensearch, config_store) as toolkit, agents_from(settings, toolkit) as agents:
        yield agents


@asynccontextmanager
async def agents_from(
    settings: Settings, toolkit: Toolkit, memory: MemoryStore | None = None
) -> AsyncIterator[dict[str, Agent]]:
    """Whatever is wrong with an assistant's settings is said now, rather than at its first question."""
    agents: dict[str, Agent] = {}
    async with AsyncExitStack() as stack:
        for name, config in (_built_in(toolkit.models) | dict(settings.assistants)).items():
            if not AGENT_NAME.fullmatch(name):
                raise Misconfigured(f"the assistant {name!r} needs a name of 1 to 64 letters, digits, '.', '-' and '_'")
            if config.kind != "search" and not toolkit.models.names:
                log.warning("assistant_needs_a_model", assistant=name, setting="TURNLOG_MODEL_URL")
                continue
            if isinstance(config, ToolAssistant):
                team, tools = _team(name, settings), _memory_tools(name, config, memory)
                with _blamed_on(name):
                    agent = tool_agent(
                        config, toolkit.models, toolkit.templates, toolkit.retriever, settings.index, team, tools
                    )
                stack.push_async_callback(agent.aclose)
                agents[name] = agent
            else:
                agents[name] = conversational_agent(name, config, settings, toolkit, _team(name, settings))
            if memory and config.memory:
                with _blamed_on(name):
                    agents[name] = _with_memory(name, agents[name], config.memory, config, toolkit, memory, stack)
        yield agents


def own_agent(name: str, agent: Agent, toolkit: Toolkit, memory: MemoryStore, stack: AsyncExitStack) -> Agent:
    """A user's function that has a `memory` attribute, which takes what an assistant's setting does."""
    try:
        config = MemorySettings.model_validate({"memory": getattr(agent, "memory", None)}).memory
        return _with_memory(name, agent, config, None, toolkit, memory, stack) if config else agent
    except ValidationError as error:
        problem = error.errors()[0]
        raise Misconfigured(f"the agent {name}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except ModelFailed as error:
        raise Misconfigured(f"the agent {name}: {error}") from error


def _with_memory(
    name: str,
    agent: Agent,
    config: MemoryConfig,
    assistant: AssistantConfig | None,
    toolkit: Toolkit,
    memory: MemoryStore,
    stack: AsyncExitStack,
) -> Agent:
    window = assistant.history if assistant else window_of(agent)
    only_quotes = isinstance(assistant, SearchAssistant) and assistant.extractive
    if chosen := config.model or (assistant.model if assistant and not only_quotes else ""):
        model: Model | None = toolkit.models.get(chosen)
    else:
        model = None if only_quotes else toolkit.models.default
    if config.write_notes and model is None:
        raise ModelFailed("memory.write_notes needs a model: set memory.model, or TURNLOG_MODEL_URL", "unknown_model")
    upkeep = Upkeep(name, config, window, memory, model, toolkit.templates) if model else None
    remembering = AgentWithMemory(
        agent, config, window, memory, upkeep, inherits=not isinstance(assistant, SearchAssistant)
    )
    stack.push_async_callback(remembering.aclose)
    return remembering


def _memory_tools(name: str, config: ToolAssistant, memory: MemoryStore | None) -> list[Tool]:
    return memory_tools(name, config.memory, memory) if memory and config.memory else []


def conversational_agent(
    name: str, config: SearchAssistant | ChatAssistant, settings: Settings, toolkit: Toolkit, team: Team = ALONE
) -> Agent:
    with _blamed_on(name):
        roles = chat.ROLES if isinstance(config, ChatAssistant) else search_templates.ROLES
        if unknown := config.templates.keys() - roles.keys():
            raise Misconfigured(f"templates: {min(unknown)!r} is no role; the roles are {', '.join(roles)}")
        if isinstance(config, ChatAssistant):
            return chat.ChatAgent(config, toolkit.models, toolkit.templates, team)
        restricted_filter(config.filter)
        return SearchAgent(config, toolkit.retriever, toolkit.models, toolkit.templates, settings.index, team)


def _team(name: str, settings: Settings) -> Team:
    with _blamed_on(name):
        return team_of(name, settings.assistants) if name in settings.assistants else ALONE


def agent_names(settings: Settings, toolkit: Toolkit) -> list[str]:
    return sorted({*_built_in(toolkit.models), *settings.assistants, "echo"})


def _built_in(models: Models) -> dict[str, AssistantConfig]:
    configs: dict[str, AssistantConfig] = {"search": SearchAssistant()}
    if models.default:
        configs["chat"] = ChatAssistant()
        if all(map(find_spec, _TOOLS_EXTRA)):
            configs |= {"planner": ToolAssistant(kind="planner"), "react": ToolAssistant(kind="react")}
    return configs


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except (Misconfigured, ModelFailed, Refused) as error:
        raise Misconfigured(f"[assistants.{name}] {error}") from error
