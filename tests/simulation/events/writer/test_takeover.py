"""Reads that go to a broker that has been deposed, does not know it, and lacks the latest records."""

import asyncio

import pytest

from tests.simulation.runs import play
from tests.simulation.stories import restart
from tests.simulation.world import Shape
from turnlog.events.domain import model as m
from turnlog.events.kafka.types import Partition


@pytest.mark.parametrize("topic", ["positions", "catalog", "questions", "inbox", "archive"])
def test_nothing_is_decided_on_a_short_read_of_a_shared_topic(topic):
    async def story(world, user):
        await user.record("a")
        await asyncio.sleep(0.1)
        where = Partition(f"sim.{topic}")
        deposed = world.brokers.log_of(where).leader.node
        world.excuses.update(("stale reads", "unreadable"))
        world.brokers.elect(where, old_leader_unaware=3)
        world.running("writer")[0].link.delays["delete_topics"] = 5
        await user.ask("b", agent="nobody", deadline_ms=2000)
        await user.delete("a")
        world.brokers.gives_metadata = deposed
        world.running("writer")[0].link.delays["delete_records"] = 5
        await restart(world, "writer")
        late = asyncio.create_task(user.record("a"))
        await asyncio.sleep(0.2)
        world.brokers.gives_metadata = None
        if (await late).is_stored:
            world.broken.append("deleted: a deleted conversation took an event")

    assert play(story, Shape(brokers=2)).broken == []


def test_an_agent_that_reads_the_catalog_short_does_not_give_up_its_question():
    async def story(world, user):
        async def ask(name):
            # Too large to travel with its dispatch, so the agent has to read the log.
            await user.submit(user.event(m.QuestionAsked, name, text=user.text(2000), agent="echo"))

        await ask("a")
        await asyncio.sleep(1)
        world.brokers.elect(Partition("sim.catalog"), old_leader_unaware=3)
        await ask("b")

    assert play(story, Shape(brokers=2)).broken == []
