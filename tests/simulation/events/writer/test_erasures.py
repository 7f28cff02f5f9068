import asyncio

from tests.simulation.clock import simulated
from tests.simulation.install import Install
from turnlog.events.domain import model as m

ERASURE = m.ErasureRequested(owner="ann", event_id="forget-me")


@simulated
async def test_a_retried_erasure_spares_what_the_owner_wrote_since():
    async with Install() as install, install.writer():
        await install.record("before", owner="ann")
        (first,) = await install.submitter.erase_owner(ERASURE, 60)
        await install.record("since", owner="ann")
        (again,) = await install.submitter.erase_owner(ERASURE, 60)
        assert [(each.status, each.deleted) for each in (first, again)] == [("accepted", 1), ("duplicate", 1)]
        assert [(await install.entry(name)).state for name in ("before", "since")] == ["deleted", "live"]


@simulated
async def test_an_erasure_that_changes_writer_halfway_counts_all_that_it_deleted():
    names = [f"c{n}" for n in range(600)]
    async with Install() as install:
        async with install.writer():
            await asyncio.gather(*(install.record(name, owner="ann", copied=True) for name in names))
            await install.record("kept", owner="bob")
            erasing = asyncio.create_task(install.submitter.erase_owner(ERASURE, 60))
            while (await install.entry("c0")).state != "deleted":
                pass
        assert not erasing.done()
        async with install.writer():
            assert (await erasing)[0].deleted == len(names)
        assert [entry.conversation_id async for entry in install.store.catalog.scan(0) if entry.state != "deleted"] == [
            "kept"
        ]


@simulated
async def test_a_question_that_an_import_left_open_does_not_hold_up_a_new_one():
    async def echo(question, history):
        return history[0].status

    async with Install() as install, install.writer(), install.agents(echo=echo):
        await install.submit(m.QuestionAsked, "c1", text="Imported", copied=True)
        assert (await install.ask("c1", "New", "echo")).text == "cancelled"
