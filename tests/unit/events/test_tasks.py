import asyncio
from contextlib import suppress

import pytest
from structlog.testing import capture_logs

from tests.simulation.clock import simulate, simulated
from turnlog import Unavailable
from turnlog.events.tasks import Outage, together


def test_a_fault_that_keeps_coming_back_is_not_logged_each_time():
    async def story():
        outage = Outage("writing")
        for _ in range(30):
            await outage.wait(Unavailable("a topic is missing"))
            outage.over()
            await asyncio.sleep(1)
        while_it_lasts = [line["log_level"] for line in lines]
        await asyncio.sleep(10)
        outage.over()
        return while_it_lasts

    with capture_logs() as lines:
        assert simulate(story(), 0) == ["warning", "info", "warning"]
    assert [line["event"] for line in lines[3:]] == ["resumed"]


@simulated
async def test_an_error_is_raised_though_other_work_swallows_its_cancellation():
    async def fails():
        await asyncio.sleep(1)
        raise Unavailable("a topic refuses")

    async def swallows():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(10)
        await asyncio.sleep(3600)

    began = asyncio.get_running_loop().time()
    with pytest.raises(Unavailable):
        await together(fails(), swallows())
    assert asyncio.get_running_loop().time() - began < 60
