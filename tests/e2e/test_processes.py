"""Roles as real processes that are frozen, killed and told to stop."""

import asyncio
import signal

import pytest

from tests.stack import until
from turnlog.events.kafka.producer import Transactions

AGENTS = """
import asyncio, os, time
from pathlib import Path

HERE = Path(__file__).parent


def note(question):
    with (HERE / "calls").open("a") as calls:
        print(question.text, file=calls)


async def waiting(question, history):
    note(question)
    while question.text.startswith("hold") and not (HERE / f"go-{os.getpid()}").exists():
        await asyncio.sleep(0.01)
    if question.text == "long":
        await asyncio.sleep(6)
    return str(os.getpid())
"""


@pytest.fixture
async def agents(stack, tmp_path):
    class Agents:
        def start(self):
            return stack.spawn("run", "agents", "--agent", f"{tmp_path / 'mine.py'}:waiting", session_timeout_seconds=2)

        def calls(self):
            return (tmp_path / "calls").read_text().splitlines()

        def release(self, process):
            (tmp_path / f"go-{process.pid}").touch()

    (tmp_path / "mine.py").write_text(AGENTS)
    (tmp_path / "calls").touch()
    await stack.start("writer", default_agent="waiting")
    return Agents()


async def test_a_frozen_worker_that_wakes_after_another_has_answered_changes_nothing(stack, agents):
    first, asked = agents.start(), await stack.client.send("c1", "hold")
    await until(agents.calls)
    first.send_signal(signal.SIGSTOP)
    agents.release(first)
    agents.release(second := agents.start())
    assert (await stack.client.wait(asked.interaction_id)).response == str(second.pid)
    first.send_signal(signal.SIGCONT)
    second.kill()
    assert (await stack.client.ask("c1", "next")).response == str(first.pid)
    assert [event.text for event in (await stack.client.events("c1"))[1:]] == [
        "hold",
        str(second.pid),
        "next",
        str(first.pid),
    ]


async def test_a_restart_repeats_no_answered_question_behind_a_slow_neighbour(stack, agents):
    first, slow = agents.start(), await stack.client.send("slow", "hold")
    await until(agents.calls)
    for n in range(6):
        await stack.client.ask(f"c{n}", f"quick {n}")
    first.kill()
    agents.release(agents.start())
    await stack.client.wait(slow.interaction_id)
    assert sorted(agents.calls()) == ["hold", "hold", *(f"quick {n}" for n in range(6))]


async def test_sigterm_lets_a_handler_three_sessions_long_finish_once(stack, agents):
    process, asked = agents.start(), await stack.client.send("c1", "long")
    waiting = await stack.client.send("c1", "later")
    await until(agents.calls)
    process.terminate()
    assert await asyncio.to_thread(process.wait, 60) == 0
    assert (await stack.client.wait(asked.interaction_id, timeout=0)).status == "answered"
    assert agents.calls() == ["long"]
    assert (await stack.client.events("c1"))[-1].question_id != waiting.event_id


async def test_a_writer_that_is_fenced_or_joined_by_another_goes_on(stack):
    await stack.start("writer")
    await stack.client.record("c1", "0")
    await Transactions.open(stack.store.cluster, stack.store.topics.transactional_id(stack.store.shard_of("c1")))
    await stack.client.record("c1", "1")
    async with stack.running("writer"):
        for n in range(2, 30):
            await stack.client.record("c1", str(n))
    await stack.client.record("c1", "30")
    assert [event.input for event in (await stack.client.events("c1"))[1:]] == [str(n) for n in range(31)]
