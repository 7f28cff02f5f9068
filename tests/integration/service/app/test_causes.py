"""What callers and operators are told when the store cannot go on."""

import asyncio
import subprocess
import sys

import pytest

from tests.stack import until
from turnlog import AsyncClient, Unavailable
from turnlog.events.tasks import stop_all
from turnlog.service.app.status import Monitor
from turnlog.service.doctor import examine

WRITER_TWO_HOURS_AHEAD = """
import time

real = time.time
time.time = lambda: real() + 7200
from turnlog.service.cli import main

main()
"""


async def test_open_questions_are_counted_with_those_that_wait_and_limited_for_each_owner(stack):
    await stack.start("writer", max_open_questions=6)
    http = await stack.http(await stack.serve())

    def ask(name, agent):
        return http.post(f"/v1/conversations/{name}/questions", json={"text": "Hello", "agent": agent})

    for name in ("c1", "c2"):
        for agent in ("first", "second", "second"):
            assert (await ask(name, agent)).status_code == 202
    status = (await http.get("/v1/status")).json()
    assert status["open_questions"] == 6
    assert {name: each["open_questions"] for name, each in status["agents"].items()} == {"first": 2, "second": 4}
    replies = [await ask("c1", "first") for _ in range(7)]
    assert (replies[-1].status_code, replies[-1].headers["retry-after"]) == (429, "1")
    assert (await stack.client.as_user("ann").send("c3", "Hello")).status == "accepted"


async def test_a_writer_whose_clock_is_ahead_is_blamed_for_it(stack):
    await stack.start("agents", agents={"echo": None})  # It installs the store, which this writer could not.
    command = [sys.executable, "-c", WRITER_TWO_HOURS_AHEAD, "run", "writer"]
    # The compiled record builder reads the machine's clock by itself.
    environment = stack.environment() | {"AIOKAFKA_NO_EXTENSIONS": "1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as writer:
        try:
            monitor = Monitor(stack.connection)

            async def status_says_so():
                return "clock is 120 minutes ahead" in (await monitor.writer()).problem

            await until(status_says_so)
            async with AsyncClient(**stack.settings | {"timeout_seconds": 4}) as client:

                async def a_write_says_so():
                    with pytest.raises(Unavailable) as raised:
                        await client.record("c1", "Hello")
                    return "clock" in str(raised.value)

                await until(a_write_says_so)
        finally:
            writer.kill()


async def test_a_missing_answers_topic_is_named(stack):
    await stack.start("writer", "agents", agents={"echo": None}, default_agent="echo")
    await stack.client.ask("c1", "Hello")
    await stack.delete_topic(stack.store.topics.answers)
    monitor = Monitor(stack.connection)
    await stack.client.send("c1", "Again")

    async def status_says_so():
        return stack.store.topics.answers in (await monitor.writer()).problem

    await until(status_says_so)
    with pytest.raises(Unavailable, match=stack.store.topics.answers):
        await stack.client.wait("c1.4", timeout=0.1)
    async with AsyncClient(**stack.settings) as client:
        with pytest.raises(Unavailable, match=stack.store.topics.answers):
            await client.ask("c2", "Hello")


async def test_health_fails_when_work_waits_and_nothing_moves(stack):
    http = await stack.http(await stack.serve(stall_seconds=0.2))
    idle_writer = asyncio.create_task(stack.store.presence.announce("writer"))
    stack.exit.push_async_callback(stop_all, [idle_writer])

    def health_says(words):
        async def check():
            return words in (await http.get("/healthz")).text

        return until(check)

    await health_says('"ok"')
    await stack.produce({"type": "interaction", "conversation_id": "c1", "input": "a"})
    await health_says("the writer is stalled")
    await stack.start("writer")
    await health_says('"ok"')


async def test_doctor_does_not_call_a_role_that_is_down_fine(stack):
    await stack.start("projector")
    await until(stack.connection.history.live)
    found = {each.check: each async for each in examine(stack.connection)}
    assert [found[check].level for check in ("writer", "projector", "opensearch permissions")] == [
        "warning",
        "ok",
        "ok",
    ]
    assert "no process says that it is alive" in found["writer"].detail
