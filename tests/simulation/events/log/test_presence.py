import asyncio
import itertools

from tests.simulation.clock import simulated
from tests.simulation.install import Install


@simulated
async def test_a_look_at_who_is_alive_can_be_cancelled_at_any_moment(monkeypatch):
    """A writer's term ends by cancelling the task that looks. If that goes on, the shard never gets another term."""
    async with Install() as install:
        presence = install.store.presence

        async def at_once():
            await asyncio.sleep(0)

        monkeypatch.setattr(presence, "_read", at_once)
        for ticks in itertools.count():
            await asyncio.sleep(1)
            looking = asyncio.create_task(presence.alive())
            for _ in range(ticks):
                await asyncio.sleep(0)
            if not looking.cancel():
                break
            await asyncio.wait([looking])
            assert looking.cancelled(), ticks
        assert ticks > 1
