"""Registered templates, kept in real Kafka."""

import asyncio

import pytest

from turnlog.agents.chat import CHAT
from turnlog.agents.contract import CannotAnswer
from turnlog.agents.search.templates import SYSTEM
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.service.app.assistants import open_templates


@pytest.fixture(scope="module")
async def store(module_stack):
    await module_stack.start("writer")
    return module_stack.store


@pytest.fixture
def templates(store):
    return open_templates(store.config)


async def test_each_change_is_a_version_and_a_repeat_is_not(templates):
    first = await templates.register("tone", "Be kind.", kind=SYSTEM.name)
    assert await templates.register("tone", "Be kind.") == first
    assert (await templates.register("tone", "Be brief.")).reference == "tone@2"
    assert (await templates.resolve(SYSTEM, "tone")).text == "Be brief."
    assert (await templates.resolve(SYSTEM, "tone@1")).text == "Be kind."


async def test_changes_made_at_once_all_get_a_version_of_their_own(templates):
    made = await asyncio.gather(*(templates.register("raced", f"Text {n}", kind=CHAT.name) for n in range(4)))
    assert sorted(made, key=lambda template: template.version) == await templates.versions("raced")
    assert {template.text for template in made} == {f"Text {n}" for n in range(4)}


async def test_a_pinned_version_outlives_its_name_and_its_number_is_not_reused(templates):
    await templates.register("old", "First.", kind=CHAT.name)
    await templates.delete("old")
    with pytest.raises(NotFound):
        await templates.get("old")
    assert (await templates.register("old", "Second.", kind=CHAT.name)).version > 1
    assert (await templates.resolve(CHAT, "old@1")).text == "First."


async def test_a_built_in_template_is_overridden_under_its_name_until_that_is_deleted(templates):
    await templates.register(CHAT.name, "Rhyme.")
    assert (await templates.resolve(CHAT)).text == "Rhyme."
    await templates.delete(CHAT.name)
    assert (await templates.resolve(CHAT)).text == CHAT.default


async def test_a_template_serves_only_its_own_kind(templates):
    await templates.register("chatty", "Hello.", kind=CHAT.name)
    with pytest.raises(Refused, match="keeps its kind"):
        await templates.register("chatty", "Hello.", kind=SYSTEM.name)
    with pytest.raises(CannotAnswer, match="of kind"):
        await templates.resolve(SYSTEM, "chatty")
