"""Small agents, and what tests of several agents share. Each `agents(...)` is a process of its own."""

import asyncio
import inspect

from tests.simulation.clock import simulated
from tests.simulation.install import Install, until
from turnlog import Handoff
from turnlog.events.domain.rules import Policy
from turnlog.events.log.backlog import Backlog


def hands_to(to, note=""):
    async def agent(question, history):
        return Handoff(to, note)

    return agent


async def says_who(question, history):
    return f"{question.agent}: {question.text}"


async def never(question, history):
    await asyncio.Event().wait()


def with_a_writer(test):
    """On the virtual clock, with a running store as its first argument."""

    async def run(**given):
        async with Install() as install, install.writer(policy=Policy(max_hops=3)):
            await test(install, **given)

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return simulated(run)


async def said(install, name="c"):
    items = await install.store.reader.latest(name, 100)
    return [(item.input, item.agent, item.status, item.response) for item in items]


async def until_at_work(install, agent, name="c"):
    async def is_so():
        return [each.agent for each in await Backlog(install.store).dispatches() if each.conversation_id == name] == [
            agent
        ]

    await until(is_so)


async def until_idle(install, name="c"):
    async def is_so():
        return not (await install.store.reader.head(name)).queue

    await until(is_so)
