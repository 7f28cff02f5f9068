"""The demo's handbook, asked in a customer's own words: the real embedder, and no language model."""

from pathlib import Path

import pytest

import turnlog.service
from tests.servers import new_prefix
from turnlog.agents.config import SearchAssistant
from turnlog.agents.documents.ingest import ingest
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.agent import SearchAgent
from turnlog.testing import Dialogue


@pytest.fixture(scope="module")
async def agent(cluster, discard_prefix):
    prefix = new_prefix()
    retriever, index = Retriever(cluster, prefix), f"{prefix}-handbook"
    handbook = Path(turnlog.service.__file__).with_name("handbook")
    report = await ingest(cluster, prefix, handbook, index, embedders=retriever.embedders)
    assert report.embedded, report.notices
    yield SearchAgent(SearchAssistant(index=index), retriever, Models(), Templates())
    discard_prefix(prefix)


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
