"""Recall and search with history's vectors. The embedder is a bag of words that knows two synonyms."""

import asyncio

import pytest

from tests.integration.agents.retrieval.kit import fake_models  # noqa: F401
from tests.stack import new_id, until
from turnlog import AsyncClient, Source
from turnlog.service.app.pages import every


@pytest.fixture(scope="module")
async def store(module_stack, fake_models):  # noqa: F811
    module_stack.vector_settings = module_stack.settings | {"semantic_history": True, **fake_models.settings}
    await module_stack.start("writer")
    await module_stack.start("projector", **module_stack.vector_settings)
    return module_stack


@pytest.fixture
async def ann(store, monkeypatch):
    monkeypatch.setattr("turnlog.projector.queries.recall._VECTORS_PATIENCE", 60)
    monkeypatch.setattr("turnlog.service.app.semantic_search._ENDPOINT_SECONDS", 60)
    async with AsyncClient(owner=new_id(), **store.vector_settings) as client:
        await until((await client._backend.projections())[1].live)
        yield client


async def inputs(client, query):
    return [hit.interaction.input for hit in (await client.recall(query)).items]


async def test_a_turn_that_shares_no_word_is_found_until_it_is_amended_or_erased(ann):
    name = new_id()
    said = await ann.record(name, "My automobile broke down")
    answered = await ann.record(name, "Whom did I see?", "A physician")
    await ann.as_user(new_id()).record(new_id(), "automobile")

    async def best(query):
        """Every vector here is a little like every other, so a hit must stand out."""
        hits = (await ann.recall(query)).items
        return hits and (len(hits) == 1 or hits[1].score < 0.1) and hits[0].interaction.input

    assert await until(lambda: best("car")) == "My automobile broke down"
    assert await until(lambda: best("doctor")) == "Whom did I see?"
    await ann.retract(said.interaction_id)
    await ann.amend(answered.interaction_id, response="Nobody")
    assert await inputs(ann, "car") == ["Whom did I see?"]
    await ann.delete(name)
    assert await inputs(ann, "car") == []


async def test_a_withheld_answer_is_not_found_by_its_meaning(ann):
    removed = Source(index="gone", document_id="1", attributes={"restricted": True})
    await ann.record(new_id(), "Who came?", "A physician", sources=[removed])
    await ann.record(new_id(), "I saw a physician")
    assert await until(lambda: inputs(ann, "doctor")) == ["I saw a physician"]
    assert [hit.interaction.input for hit in (await ann.search("doctor", semantic=True)).items] == ["I saw a physician"]


async def test_a_semantic_search_pages_through_recalls_order_within_its_filters(ann):
    for number in range(5):
        await ann.record(new_id(), "car " + "wheel " * number, agent="garage")
    await ann.record(new_id(), "car", agent="other")
    recalled = [hit.interaction for hit in (await ann.recall("car")).items if hit.interaction.agent == "garage"]

    def search(next_token=None, **_):
        return ann.search("car", semantic=True, agent="garage", max_results=2, next_token=next_token)

    assert [hit.interaction async for hit in every(search)] == recalled
    assert len(recalled) == 5


async def test_the_words_serve_alone_when_the_embedder_fails_or_its_vectors_are_not_built(store, fake_models):  # noqa: F811
    owner = new_id()
    await store.client.as_user(owner).record(new_id(), "My car broke down")
    for change in ({"model": "/no/such/folder", "url": ""}, {"model": "never-built"}):
        embedders = {"bag": fake_models.config.model_copy(update=change)}
        async with AsyncClient(owner=owner, **store.vector_settings | {"embedders": embedders}) as client:
            assert await inputs(client, "car") == ["My car broke down"]


async def test_an_embedder_that_hangs_is_given_up_and_then_left_alone(ann, monkeypatch):
    asked = []

    async def hang(_, texts):
        asked.extend(texts)
        await asyncio.Event().wait()

    await ann.record(new_id(), "My car broke down")
    monkeypatch.setattr("turnlog.service.app.semantic_search._ENDPOINT_SECONDS", 0.05)
    monkeypatch.setattr("turnlog.agents.retrieval.embedders.EndpointEmbedder.queries", hang)
    assert [await inputs(ann, query) for query in ("car", "broke")] == [["My car broke down"]] * 2
    assert asked == ["car"]
