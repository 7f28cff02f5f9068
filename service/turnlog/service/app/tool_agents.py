"""Builds the `planner` and `react` agents from their settings."""

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from turnlog.agents.handoffs.team import ALONE, Team
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.config import DEFAULT_INDEX
from turnlog.agents.tools import Tool
from turnlog.agents.tools.approvals import check_rule
from turnlog.agents.tools.config import McpServer, ToolAssistant
from turnlog.agents.tools.contract import ApprovalRule
from turnlog.agents.tools.hooks import Hook
from turnlog.events.domain.errors import Misconfigured, missing_extra
from turnlog.service.app.references import load

if TYPE_CHECKING:
    from turnlog.agents.retrieval.retriever import Retriever
    from turnlog.agents.tools.agent import ToolAgent
    from turnlog.agents.tools.toolbox import Toolbox


def tool_agent(
    config: ToolAssistant,
    models: Models,
    templates: Templates,
    retriever: "Retriever | None" = None,
    default_index: str = DEFAULT_INDEX,
    team: Team = ALONE,
    built_in: Sequence[Tool] = (),
) -> "ToolAgent":
    """Opens no connection. Call the agent's `aclose` when done, to stop its MCP servers."""
    try:
        from turnlog.agents.planner.agent import PlannerAgent
        from turnlog.agents.react import ReactAgent

        toolbox = _toolbox(config, retriever, default_index, built_in)
    except ModuleNotFoundError as error:
        raise missing_extra("tools", f"The {config.kind} agent") from error
    kind = PlannerAgent if config.kind == "planner" else ReactAgent
    return kind(
        config, models, toolbox, templates, profile=_hook(config.profile), warm_up=_hook(config.warm_up), team=team
    )


def _toolbox(
    config: ToolAssistant, retriever: "Retriever | None", default_index: str, built_in: Sequence[Tool]
) -> "Toolbox":
    from turnlog.agents.tools.toolbox import Toolbox

    tools = [*(tool for reference in config.tools for tool in _tools(reference)), *built_in]
    by_default = bool(config.index) or not (config.tools or config.mcp or config.handoffs or config.delegates)
    if retriever and (by_default if config.search_documents is None else config.search_documents):
        from turnlog.agents.tools.documents import document_search

        tools.append(document_search(retriever, config.index or default_index, config.filter))
    if not config.mcp:
        return Toolbox(tools)
    from turnlog.agents.tools.mcp import McpTools

    return Toolbox(tools, [McpTools(name, server, approval_rules(server)) for name, server in config.mcp.items()])


def approval_rules(server: McpServer) -> dict[str, ApprovalRule]:
    if not isinstance(server.approval, dict):
        return {} if isinstance(server.approval, bool) else dict.fromkeys(server.approval, True)
    rules: dict[str, Any] = {}
    for name, given in server.approval.items():
        rules[name] = load(given) if isinstance(given, str) and ":" in given else given
        check_rule(name, rules[name], None)
    return rules


def _tools(reference: str) -> list[Tool]:
    found = load(reference)
    if isinstance(found, ModuleType):
        found = [value for value in vars(found).values() if isinstance(value, Tool)]
    listed = list(found) if isinstance(found, list | tuple) else [found]
    tools = [tool for tool in listed if isinstance(tool, Tool)]
    if not tools or len(tools) < len(listed):
        raise Misconfigured(f"{reference} must be a function marked with @tool, a list of them, or a module with some")
    return tools


def _hook(reference: str) -> Hook | None:
    if not reference:
        return None
    if not callable(found := load(reference)):
        raise Misconfigured(f"{reference} must be a function that takes a Caller, written as module:function")
    return found
