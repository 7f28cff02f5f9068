"""An agent with memory, over a store that is a list of turns."""

import asyncio
from itertools import count

import pytest

from tests.unit.agents.planner.kit import turn
from turnlog import Answer, Question, Source
from turnlog.agents.calling import Call, UnstoredJournal
from turnlog.agents.generation.lineage import all_sources, lineage_flags, with_inherited
from turnlog.agents.generation.messages import latest
from turnlog.agents.memory import agent as memory_agent
from turnlog.agents.memory.config import MemoryConfig
from turnlog.events.domain.errors import Refused, Unavailable
from turnlog.events.domain.head import Head


class Store:
    def __init__(self, found):
        self.found = found

    async def head(self, caller):
        return Head(caller.conversation_id)

    async def recall(self, caller, query, count, *, before):
        return await self.found(query)

    async def notes(self, caller):
        return []


async def chat(question, history):
    """Like the built-in one, it inherits the sources of the turns that it shows."""
    shown = latest(history, 10)
    sources = with_inherited((), all_sources(shown))
    return Answer(text=question.memory.text or "Fine.", sources=sources, flags=lineage_flags(shown))


def asker(found):
    agent = memory_agent.AgentWithMemory(chat, MemoryConfig(), 10, Store(found))

    async def ask(text, history=()):
        ids = {"conversation_id": "c1", "question_id": "q", "attempt_id": "a", "owner": "ada", "agent": "chat"}
        return await Call().run(agent, Question(text=text, journal=UnstoredJournal(), **ids), history)

    return ask


async def test_the_documents_behind_recalled_turns_never_push_an_answer_out_of_the_window():
    numbers, history = count(), []

    async def found(query):
        passages = [[Source(index="i", document_id=str(next(numbers))) for _ in range(5)] for _ in range(8)]
        return [turn(f"{query} {n}", f"found {n} for {query}", sources=each) for n, each in enumerate(passages)]

    ask = asker(found)
    for number in range(12):
        answer = await ask(f"topic{number}", history)
        assert answer.flags == ()
        history.append(turn(f"topic{number}", answer.text, sources=answer.sources))
    assert all(f"found 0 for topic{number}" in history[number].response for number in range(3))


async def test_a_question_that_only_brings_a_functions_output_recalls_for_the_words_before_it():
    async def found(query):
        return [turn("My locker code is 88.")] if "locker" in query else []

    assert "88" in (await asker(found)("", [turn("Open my locker"), turn("")])).text


@pytest.mark.parametrize("error", [Unavailable("down"), Refused("too_large", "the reply is too large")])
async def test_no_failure_of_memory_fails_the_question(error):
    async def found(query):
        raise error

    assert (await asker(found)("Well?")).flags == ("memory_unavailable",)


async def test_while_the_indices_hang_only_the_first_question_waits_long(monkeypatch):
    waits, timeout, is_back = [], asyncio.timeout, asyncio.Event()

    async def found(query):
        await is_back.wait()
        return []

    monkeypatch.setattr(asyncio, "timeout", lambda seconds: waits.append(seconds) or timeout(0))
    ask, seen = asker(found), []
    for number in range(5):
        if number == 3:
            is_back.set()
        seen.append((bool((await ask("Well?")).flags), waits[-1]))
    assert seen == [(True, 10), (True, 1), (True, 1), (False, 1), (False, 10)]
