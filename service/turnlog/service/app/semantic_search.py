"""The turns that are near a query in meaning."""

import asyncio
import contextlib
import time

import structlog

from turnlog.agents.retrieval.embedders import understands
from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.projector.queries.candidates import Near
from turnlog.projector.queries.search import Filters, Hit
from turnlog.service.app.backend import Backend

_SAMPLE_CHARS = 500
# Less than an agent waits for its memory, so that there is time left to recall by words.
_ENDPOINT_SECONDS = 6.0
_REST_SECONDS = 30.0

log = structlog.get_logger("turnlog")


async def near_turns(backend: Backend, text: str, filters: Filters) -> list[Near]:
    """For a search that asked for meaning. It waits for the vectors' first build, and fails if the embedder does."""
    if (vector := await _vector(backend, text)) is None:
        return []
    vectors, queries = await backend.vector_queries(), await backend.queries()
    return await queries.barrier.read(lambda _: vectors.nearest(vector, filters), ends={})


async def near_turns_if_any(backend: Backend, text: str, filters: Filters) -> list[Near]:
    """For recall, which the words alone can serve."""
    try:
        vector = await _prompt_vector(backend, text) if backend.has_vectors else None
        return [] if vector is None else await (await backend.vector_queries()).nearest(vector, filters)
    except (Unavailable, Misconfigured) as error:
        log.warning("recalling by words alone, since history's vectors cannot be searched", error=str(error))
        return []


async def is_understood(backend: Backend, hit: Hit) -> bool:
    sample = f"{hit.interaction.input[:_SAMPLE_CHARS]} {hit.interaction.response[:_SAMPLE_CHARS]}"
    return understands((await backend.history_embedder()).config, sample)


async def _prompt_vector(backend: Backend, text: str) -> list[float] | None:
    """An endpoint that hangs is left alone for a while. A model that runs here may take its time to load."""
    if time.monotonic() > backend.embedder_rests_until:
        config = (await backend.history_embedder()).config
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ENDPOINT_SECONDS if config.url else None):
                return await _vector(backend, text)
        backend.embedder_rests_until = time.monotonic() + _REST_SECONDS
    raise Unavailable(f"the embeddings endpoint did not answer within {_ENDPOINT_SECONDS:g} s")


async def _vector(backend: Backend, text: str) -> list[float] | None:
    """An embedder puts all text in a script that it does not know in much the same place."""
    embedder = await backend.history_embedder()
    return (await embedder.queries([text]))[0] if understands(embedder.config, text) else None
