"""Processes of the release and of this checkout, side by side on one store."""

import asyncio

from bench.catalog import watching_catalog
from tests.e2e.release.versions import CHECKOUT, as_released, stop
from tests.stack import until

NAMES = [f"c{number}" for number in range(6)]


def said(*words):
    return [f"{word} {how}" for word in words for how in ("recorded", "asked")]


async def talk(stack, word, names):
    """As programs/talk.py does, with this checkout's client."""

    async def one(name):
        await stack.client.record(name, f"{word} recorded")
        assert (await stack.client.ask(name, f"{word} asked", agent="echo")).response == f"{word} asked"

    await asyncio.gather(*map(one, names))


async def test_processes_are_replaced_one_at_a_time_with_the_writers_last(release, stack, tmp_path):
    stack.settings |= {"live_topics": 4}
    writer = release.start(stack, "writer")
    readers = release.start(stack, "projector", "agents", "--agent", "echo")
    await talk(stack, "released", NAMES)

    await stack.start("projector", "agents", agents={"echo": None})
    await talk(stack, "both readers", NAMES)
    await stop(readers)
    await talk(stack, "new readers", NAMES)

    with (log := tmp_path / "new-writer.log").open("w") as file:
        CHECKOUT.start(stack, "writer", log=file)
    await until(lambda: "another version of turnlog" in log.read_text())
    await talk(stack, "both writers", NAMES)
    await asyncio.gather(stop(writer), talk(stack, "handover", NAMES))

    # A released writer that comes back gets no shard, and says so.
    with (log := tmp_path / "released-writer.log").open("w") as file:
        release.start(stack, "writer", log=file)
    await until(lambda: "cannot join" in log.read_text())
    await talk(stack, "new writer", NAMES)

    everything = said("released", "both readers", "new readers", "both writers", "handover", "new writer")
    for name in NAMES:
        assert [item.input for item in await stack.history(name)] == everything
    assert (await stack.cli_json("verify"))[-1]["ok"]


async def test_released_clients_and_roles_go_on_working_under_the_new_writer(release, stack):
    """With two topics for all these conversations, most of them overflow to the archive."""
    await stack.start("writer", live_topics=2)
    readers = release.start(stack, "projector", "agents", "--agent", "echo")
    burst = [f"burst-{number}" for number in range(24)]
    async with watching_catalog(stack) as catalog:
        for step in range(3):
            await asyncio.gather(*(stack.client.record(name, f"step {step}") for name in burst))
        # Enough small segments for some to be merged, and enough events for a stored head.
        for step in range(30):
            await asyncio.gather(*(stack.client.record(name, f"{step}.{n}") for n in range(10) for name in burst[:3]))
        await until(lambda: len(catalog.overflowed) > len(burst) / 2)
    await stack.client.fork(burst[0], "fork")
    await stack.client.delete(burst[-1])
    assert await release.program(stack, "talk", "old", *burst[:4], "new") == ["old asked"] * 5

    names = [*burst, "fork", "new"]
    shown = await release.program(stack, "read", *names)
    assert shown["logs"].pop(burst[-1]) == "deleted"
    for name, log in shown["logs"].items():
        events = await stack.client.events(name)
        assert as_released([event.model_dump(mode="json") for event in events], log) == log
        began = [event.number for event in events if hasattr(event, "input") or hasattr(event, "if_busy")]
        assert [item["number"] for item in shown["histories"][name][1:]] == began
    assert (await release.cli(stack, "verify"))["ok"]
    await stop(readers)

    await stack.start("projector")
    now, still = await CHECKOUT.program(stack, "read", *names), await release.program(stack, "read", *names)
    assert as_released(now["histories"], shown["histories"]) == shown["histories"]
    for name, history in still["histories"].items():
        assert history == shown["histories"][name] or history.startswith("stopped: ")
