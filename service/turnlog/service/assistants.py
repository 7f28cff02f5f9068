"""From settings to the agents that can run: the built-in ones, and those under [assistants] in turnlog.toml."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from opensearchpy import AsyncOpenSearch

from turnlog.agents.chat import ChatAgent
from turnlog.agents.config import AssistantConfig, ChatAssistant, SearchAssistant, model_configs
from turnlog.agents.contract import Agent
from turnlog.agents.models import ModelFailed, Models
from turnlog.agents.prompts import Templates
from turnlog.agents.prompts.library import Store
from turnlog.agents.retrieval.filters import restricted_filter
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.agent import SearchAgent
from turnlog.agents.search.templates import ROLES, TEMPLATE_KINDS
from turnlog.events.errors import Misconfigured, Refused
from turnlog.events.limits import AGENT_NAME
from turnlog.service.settings import Settings


@dataclass(frozen=True)
class Toolkit:
    """What agents are made of. The roles of one process share one, and so one limit on each model."""

    retriever: Retriever
    models: Models
    templates: Templates


def open_templates(config_store: Store | None) -> Templates:
    return Templates(config_store, TEMPLATE_KINDS)


@asynccontextmanager
async def open_toolkit(
    settings: Settings, opensearch: AsyncOpenSearch, config_store: Store | None
) -> AsyncIterator[Toolkit]:
    retriever = Retriever(
        opensearch,
        settings.prefix,
        indices=settings.indices,
        embedders=settings.embedders,
        embedder=settings.embedder,
        reranker=settings.reranker,
    )
    models = Models.from_configs(model_configs(settings.models, settings.model_url, settings.model, settings.model_key))
    try:
        yield Toolkit(retriever, models, open_templates(config_store))
    finally:
        await models.aclose()


@asynccontextmanager
async def open_agents(
    settings: Settings, opensearch: AsyncOpenSearch, config_store: Store | None
) -> AsyncIterator[dict[str, Agent]]:
    async with AsyncExitStack() as stack:
        toolkit = await stack.enter_async_context(open_toolkit(settings, opensearch, config_store))
        built_in: dict[str, AssistantConfig] = {"search": SearchAssistant()}
        if toolkit.models.default:
            built_in["chat"] = ChatAssistant()
        yield {
            name: conversational_agent(name, config, settings, toolkit)
            for name, config in (built_in | dict(settings.assistants)).items()
        }


def conversational_agent(
    name: str, config: SearchAssistant | ChatAssistant, settings: Settings, toolkit: Toolkit
) -> Agent:
    """Whatever can be wrong with its settings is said now, rather than at the first question."""
    _check_name(name)
    if unknown := config.templates.keys() - ROLES[config.kind].keys():
        roles = ", ".join(ROLES[config.kind])
        raise Misconfigured(f"[assistants.{name}] templates: {min(unknown)!r} is no role; the roles are {roles}")
    try:
        if isinstance(config, ChatAssistant):
            return ChatAgent(config, toolkit.models, toolkit.templates)
        restricted_filter(config.filter)
        return SearchAgent(config, toolkit.retriever, toolkit.models, toolkit.templates, settings.index)
    except (ModelFailed, Refused) as error:
        raise Misconfigured(f"[assistants.{name}] {error}") from None


def _check_name(name: str) -> None:
    if not AGENT_NAME.fullmatch(name):
        raise Misconfigured(f"the assistant {name!r} needs a name of 1 to 64 letters, digits, '.', '-' and '_'")
