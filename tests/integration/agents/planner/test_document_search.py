"""The planner on a real index, with a scripted model."""

import pytest
from opensearchpy import AsyncOpenSearch

from tests.integration.agents.search.library import load
from tests.scripted_model import ScriptedModel
from tests.unit.agents.planner.kit import ACCEPT, Bench, plan, question, step
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.config import IndexConfig
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.tools.config import ToolAssistant
from turnlog.service.app.tool_agents import tool_agent


@pytest.fixture
async def bench():
    async with ScriptedModel() as server:
        yield Bench(server)


async def test_document_search_hops_cites_and_sees_only_what_the_caller_may(bench, servers, prefix):
    async with AsyncOpenSearch(servers.opensearch, timeout=60) as cluster:
        await load(cluster, index := f"{prefix}-library")
        retriever = Retriever(cluster, prefix, indices={index: IndexConfig()}, embedder="none")
        agent = tool_agent(ToolAssistant(index=index), bench.models, Templates(), retriever)
        hops = plan(
            step("who", "search_documents", query="16th president", size=1),
            step("born", "search_documents", query="Early life: born in February, ${who/0/title}", size=1),
            step("pay", "search_documents", query="director salary"),
        )
        asked = question()
        answer = await bench.ask(agent, [hops, ACCEPT, "In 1809 [2][7]."], asked)
    assert [source.document_id for source in answer.sources] == ["lincoln", "birth"]
    assert answer.text == "In 1809 [2]."
    assert "91000" not in bench.seen("composer")[0].text
    verdict = next(recorded for recorded in asked.journal.steps if recorded.kind == "verdict")
    assert {source.document_id for source in verdict.sources} == {"lincoln", "birth"}
