"""The release's indices keep serving, and verify clean, before and after this checkout rebuilds them."""

import pytest

from tests.e2e.release.versions import stop
from tests.integration.agents.retrieval.kit import fake_models  # noqa: F401
from tests.stack import Stack, until
from turnlog.projector.projections.history import HISTORY


@pytest.fixture
async def stack(servers, prefix, fake_models):  # noqa: F811
    embedders = {"fake": {"model": "fake", "url": fake_models.url}}
    async with Stack(servers, prefix, semantic_history=True, embedder="fake", embedders=embedders) as made:
        yield made


async def test_history_and_its_vectors_are_replaced_while_they_serve(release, stack):
    await stack.start("writer")
    projector, client = release.start(stack, "projector"), stack.client
    await client.record("c1", "My automobile broke down", "We give refunds.", attributes={"plan": "pro"})
    await client.record("c2", "Где получить посылку?")
    await client.retract((await client.record("c2", "retracted")).interaction_id)

    async def found(text, **options):
        return [hit.interaction.conversation_id for hit in (await client.search(text, **options)).items]

    async def has_released_vectors():
        reply = await stack.opensearch.count(index=f"{stack.prefix}-meanings-*-1", q="conversation_id:c1", ignore=503)
        return reply.get("count") == 2

    await until(has_released_vectors, 120)
    assert await found("refunds") == ["c1"]
    await stop(projector)
    assert (await found("refund"), (await found("car", semantic=True))[0]) == ([], "c1")
    assert await stack.differences() == []

    await stack.start("projector")
    history, vectors = await stack.connection.projections()

    async def are_replaced():
        live = await history.live()
        return live and live.version == HISTORY.version and await vectors.live()

    await until(are_replaced, 120)
    assert (await found("refund"), await found("посылка")) == (["c1"], ["c2"])
    assert (await found("car", semantic=True))[0] == "c1"
    assert (await vectors.relatives(), await stack.differences()) == ([], [])
