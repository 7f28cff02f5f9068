"""What an answer inherits stays bounded, and still covers all that the model was shown."""

import re

import pytest

from tests.unit.agents.planner.kit import turn
from turnlog.agents.chat import ChatAgent
from turnlog.agents.config import ChatAssistant
from turnlog.agents.generation.lineage import (
    ANSWERS_HIDDEN,
    MOST_INHERITED,
    all_sources,
    echoed_sources,
    with_inherited,
)
from turnlog.agents.generation.messages import history_messages, latest
from turnlog.agents.models import Models, Reply
from turnlog.agents.prompts import Templates
from turnlog.events.domain.model import Source
from turnlog.testing import Dialogue


class Parrot:
    """A model that repeats every document's name that it is shown."""

    async def stream(self, request):
        yield (text := " ".join(["Said:", *names_in(request.messages)]))
        yield Reply(text=text)


def names_in(messages):
    return sorted({name for message in messages for name in re.findall(r"doc\d+", message.text)})


def parroted(turns, each):
    """A conversation whose every answer quotes new documents, and repeats all that it can see."""
    history = []
    for number in range(turns):
        shown = latest(history, 10)
        own = [Source(index="i", document_id=f"doc{number * each + n}") for n in range(each)]
        said = " ".join([*names_in(history_messages(shown)), *(source.document_id for source in own)])
        history.append(turn("And?", said, sources=with_inherited(own, all_sources(shown))))
    return history


@pytest.mark.parametrize(("each", "most"), [(5, 5 + MOST_INHERITED), (40, 160)])
def test_sources_do_not_pile_up_and_an_answer_names_every_document_that_reached_it(each, most):
    history = parroted(120, each)
    assert max(len(item.sources) for item in history) <= most
    for item in history:
        assert set(item.response.split()) <= {source.document_id for source in item.sources}
    assert sum(len(item.sources) == each for item in history) <= 30, "most turns see the answer before them"


async def test_a_document_is_inherited_however_many_turns_later_it_is_repeated():
    dialogue = Dialogue(ChatAgent(ChatAssistant(history=2), Models({"default": Parrot()}), Templates()))
    dialogue.history = parroted(1, 1)
    for _ in range(50):
        last = await dialogue.ask("Again?")
    assert (last.response, [source.document_id for source in last.sources]) == ("Said: doc0", ["doc0"])


async def test_an_answer_made_without_the_earlier_ones_says_so():
    dialogue = Dialogue(ChatAgent(ChatAssistant(), Models({"default": Parrot()}), Templates()))
    dialogue.history = parroted(13, 5)
    answer = await dialogue.ask("Again?")
    assert (answer.response, answer.sources, answer.flags) == ("Said:", (), (ANSWERS_HIDDEN,))


def test_an_agents_window_leaves_room_for_interactions_without_an_input():
    agent = ChatAgent(ChatAssistant(history=2), Models({"default": Parrot()}), Templates())
    history = [turn("old", "a"), turn("one", "b"), *[turn("", "a note")] * 8, turn("two", "c")] * 20
    assert [item.input for item in latest(history[-agent.window :], 2)] == ["one", *[""] * 8, "two"]


def test_a_record_is_inherited_for_an_echo_of_its_columns_and_without_them():
    kettle = Source(index="i", document_id="k1", text="Boils fast.", attributes={"columns": "supplier: Acme"})
    echoed = echoed_sources("Acme", [], [turn("Who makes it?", "Acme [1]", sources=(kettle,))])
    assert with_inherited((), echoed) == (Source(index="i", document_id="k1", attributes={"inherited": True}),)
