"""Topic first, and the archive for the overflow."""

import asyncio
import time

import pytest

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import OutcomeUnknown
from turnlog.events.domain.rules import Policy
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log import inspection
from turnlog.events.log.backlog import Backlog
from turnlog.events.writer.budget import TOPIC_PATIENCE


async def echo(question, history):
    return question.text


async def numbers_in_topic(install, topic):
    return [codec.decode_event(record.value).number for record in await install.records(f"c.{topic}")]


@simulated
async def test_on_a_calm_store_each_conversation_has_its_topic_before_its_first_receipt_even_with_the_budget_full():
    async with Install() as install, install.writer(live_topics=3):
        for n in range(8):
            await install.record(f"c{n}")
            assert await numbers_in_topic(install, f"c{n}") == [1, 2]
            assert len(install.topics()) <= 3
        assert install.topics() == {"c5", "c6", "c7"}


@simulated
async def test_nothing_waits_for_a_slow_broker_and_the_topics_catch_up_whole():
    async with Install() as install, install.writer() as link, install.agents(echo=echo):
        await install.ask("warm", "Hello", "echo")
        link.delays["create_topics"] = 20
        names, began = [f"c{n}" for n in range(40)], time.monotonic()
        for _ in range(2):
            answers = await asyncio.gather(*(install.ask(name, name, "echo") for name in names))
            assert [each.text for each in answers] == names
        assert time.monotonic() - began < 2 * TOPIC_PATIENCE
        assert install.topics() == {"warm"}
        link.delays.clear()
        for name in names:
            await until(lambda name=name: install.has_topic(name))
            assert await numbers_in_topic(install, name) == [1, 2, 3, 4, 5]
        assert await install.archived_keys() == set()


@simulated
async def test_after_a_burst_and_a_change_of_writer_the_most_recent_conversations_have_the_topics():
    async with Install() as install:
        async with install.writer(live_topics=4) as link:
            await install.record("first")
            link.delays["create_topics"] = 1000
            for n in range(12):
                await install.record(f"c{n}")
                await asyncio.sleep(1)
        async with install.writer(live_topics=4):
            await until(lambda: {topic.split(".")[0] for topic in install.topics()} == {"c8", "c9", "c10", "c11"})


@simulated
async def test_with_no_limit_even_an_imported_conversation_gets_a_topic():
    async with Install() as install:
        async with install.writer():
            await install.record("c1", copied=True)
            assert not await install.has_topic("c1")
        async with install.writer(live_topics=None):
            await until(lambda: install.has_topic("c1"))


@simulated
async def test_questions_for_a_foreign_agent_stay_within_the_limit_and_are_offered_only_with_a_topic():
    counts = []
    async with Install() as install, install.writer(live_topics=5):
        install.brokers.on_create = lambda _: counts.append(len(install.topics()))
        names = [f"c{n}" for n in range(30)]
        for deadline_ms in (10_000, 10):
            asking = (
                install.submit(m.QuestionAsked, name, text="?", agent="ecoh", deadline_ms=deadline_ms) for name in names
            )
            await asyncio.gather(*asking)
        assert await Backlog(install.store).open_questions() == {"ecoh": 60}

        async def all_have_failed():
            return len(await install.records("answers")) == 60

        await until(all_have_failed)
        offered = [record for record in await install.records("questions") if record.header("agent") == "ecoh"]
        assert offered
        assert all(record.header("log_topic") for record in offered)
        assert max(counts) == 5


@simulated
async def test_an_idle_conversation_makes_room_for_a_foreign_agents_question():
    async with Install() as install, install.writer(live_topics=1) as link:
        await install.record("idle")
        link.delays["create_topics"] = 5
        await install.submit(m.QuestionAsked, "c1", text="?", agent="foreign")

        async def offered():
            return [each for each in await install.records("questions") if each.header("agent") == "foreign"]

        (dispatch,) = await until(offered)
        assert (dispatch.header("log_topic"), await numbers_in_topic(install, "c1")) == ("t.c.c1", [1, 2])


@simulated
async def test_verify_names_a_topic_that_no_conversation_owns_and_the_writer_removes_it_and_never_uses_its_name():
    async with Install() as install:
        for name in ("lost", "Not Plain"):
            topic = install.store.topics.conversation(name)
            await install.store.create_conversation_topic(topic)
            await install.store.sender.send(Partition(topic), Outgoing(name.encode(), b"what an aborted fork left"))
        await install.store.create_conversation_topic("t.c.made-for-a-subscriber")
        assert [each.kind for each in await inspection.findings(install.store)] == ["orphan_topic"] * 2
        async with install.writer():
            await until(lambda: install.topics() == {"made-for-a-subscriber"})
            assert await inspection.findings(install.store) == []
            assert await install.entry("lost") is None
            await install.record("lost")
            await install.record("made-for-a-subscriber")
            assert install.topics() == {"lost.2", "made-for-a-subscriber"}


@simulated
async def test_a_writer_whose_catalog_was_deleted_says_so_and_removes_no_log():
    async with Install() as install:
        async with install.writer():
            await install.record("c1")
        await install.store.admin.delete(["t.catalog"])
        async with install.writer():
            with pytest.raises(OutcomeUnknown, match=r"t\.catalog is empty"):
                await install.record("c2")
        assert await numbers_in_topic(install, "c1") == [1, 2]


@simulated
async def test_an_owner_past_the_limit_of_open_questions_is_refused_and_others_are_not():
    async with Install() as install, install.writer(policy=Policy(max_open_questions=3)):
        receipts = [await install.submit(m.QuestionAsked, f"c{n % 2}", text="?", owner="ann") for n in range(4)]
        assert [(each.code, each.ahead) for each in receipts] == [("", 0), ("", 0), ("", 1), ("too_many_waiting", 0)]
        assert (await install.submit(m.QuestionAsked, "c9", text="?", owner="bob")).status == "accepted"
