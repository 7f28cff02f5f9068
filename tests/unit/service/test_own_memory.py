"""Which of a user's agents are given memory."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from turnlog import Misconfigured
from turnlog.service.roles import _served


class Concierge:
    def __init__(self, memory):
        self.memory = memory

    async def __call__(self, question, history):
        return "Hello."


async def is_given_memory(agent):
    async def toolkit():
        return SimpleNamespace(models=SimpleNamespace(default=None))

    async with AsyncExitStack() as stack:
        return (await _served(SimpleNamespace(toolkit=toolkit), {"own": agent}, False, stack))["own"] is not agent


@pytest.mark.parametrize("state", [{}, {"ada": ["Hello"]}, ["Hello"], False])
async def test_an_agent_that_keeps_its_own_state_under_that_name_is_left_as_it_is(state):
    assert not await is_given_memory(Concierge(state))


async def test_true_or_a_setting_turns_it_on_and_a_wrong_setting_is_named():
    assert [await is_given_memory(Concierge(each)) for each in (True, {"turns": 2})] == [True, True]
    with pytest.raises(Misconfigured, match="recal"):
        await is_given_memory(Concierge({"turns": 2, "recal": "none"}))
