"""The demo's handbook, asked in a customer's own words: the real embedder and cross-encoder."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import turnlog.service
from tests.servers import new_prefix
from turnlog.agents.config import SearchAssistant
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.agent import SearchAgent
from turnlog.service.app.assistants import open_toolkit
from turnlog.service.settings import Settings
from turnlog.testing import Dialogue


@pytest.fixture(scope="module")
async def shop(cluster, discard_prefix):
    prefix = new_prefix()
    retriever, index = Retriever(cluster, prefix), f"{prefix}-handbook"
    handbook = Path(turnlog.service.__file__).with_name("handbook")
    report = await ingest(cluster, prefix, handbook, index, embedders=retriever.embedders)
    assert report.embedded, report.notices
    yield SimpleNamespace(prefix=prefix, assistant=SearchAssistant(index=index), retriever=retriever)
    discard_prefix(prefix)


@pytest.fixture
def agent(shop):
    return SearchAgent(shop.assistant, shop.retriever, Models(), Templates())


@pytest.mark.parametrize(
    ("question", "quoted"),
    [
        ("How long until I get my money back?", "refund within five working days"),
        ("My package never showed up", "we will send a replacement"),
        ("Who pays import duty?", "Customs fees"),
    ],
)
async def test_a_question_in_other_words_is_answered(agent, question, quoted):
    assert quoted in (await Dialogue(agent).ask(question)).response


@pytest.mark.parametrize(
    "question", ["What is your phone number?", "Are you hiring?", "Can I rent a car for two days?"]
)
async def test_what_the_handbook_does_not_say_is_not_answered(agent, question):
    answer = await Dialogue(agent).ask(question)
    assert (answer.flags, answer.sources) == (("no_support",), ())


async def test_a_greeting_is_no_failed_search_and_thanks_do_not_lose_the_thread(agent):
    dialogue = Dialogue(agent)
    assert (await dialogue.ask("Hi!")).flags == ("small_talk",)
    await dialogue.ask("How fast is express delivery?")
    assert (await dialogue.ask("Thanks")).response == "You're welcome."
    assert "It costs 12 euros." in (await dialogue.ask("And what does it cost?")).response


@pytest.mark.parametrize(
    ("settings", "question", "reranked"),
    [({}, "Is shipping free?", True), ({"cross_encoder": False}, "Is shipping free?", False), ({}, "Thanks!", False)],
)
async def test_the_cross_encoder_reads_for_a_question_unless_switched_off(shop, cluster, settings, question, reranked):
    async with open_toolkit(Settings(prefix=shop.prefix, **settings), cluster, None) as toolkit:
        searched, search = [], toolkit.retriever.search

        async def watched(*arguments, **options):
            searched.append(await search(*arguments, **options))
            return searched[-1]

        toolkit.retriever.search = watched
        await Dialogue(SearchAgent(shop.assistant, toolkit.retriever, Models(), Templates())).ask(question)
    assert [results.relevance is not None for results in searched] == [reranked]


async def test_a_language_model_does_not_wait_for_the_cross_encoder(shop, server):
    server.script = ["Over 60 euros [1]."]
    agent = SearchAgent(shop.assistant, shop.retriever, server.models(reasoning="none"), Templates())
    timings = (await Dialogue(agent).ask("Is shipping free?")).timings
    assert ("search" in timings, "reranking" in timings) == (True, False)
