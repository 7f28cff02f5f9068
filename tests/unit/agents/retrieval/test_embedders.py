"""An embedding endpoint with a window, on a stand-in that refuses as vLLM (400) and llama.cpp (500) do."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from turnlog.agents.retrieval import endpoint
from turnlog.agents.retrieval.config import EmbedderConfig
from turnlog.agents.retrieval.embedders import EndpointEmbedder
from turnlog.events.domain.errors import Misconfigured, Unavailable


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(endpoint, "_PAUSES", (0.001, 0.001))


@asynccontextmanager
async def embedder(window, status, requests):
    """A vector's second number is the length of its text, in units of the first."""

    async def handle(request):
        requests.append(texts := (await request.json())["input"])
        if max(map(len, texts)) > window:
            return web.Response(status=status)
        return web.json_response({"data": [{"embedding": [1, len(text)]} for text in texts]})

    app = web.Application()
    app.router.add_post("/embeddings", handle)
    async with TestServer(app) as server:
        yield EndpointEmbedder(EmbedderConfig(model="m", url=str(server.make_url("/")), batch_size=3))


@pytest.mark.parametrize("status", [400, 413, 500])
async def test_a_text_past_the_window_is_embedded_by_its_start_and_the_others_whole(status):
    async with embedder(900, status, []) as model:
        vectors = await model.passages(["a" * 10, "b" * 500_000, "c" * 900, "d" * 20])
    first, long, *rest = (round(length / one) for one, length in vectors)
    assert (first, rest) == (10, [900, 20])
    assert 600 <= long <= 900


@pytest.mark.parametrize(("status", "error"), [(400, Misconfigured), (500, Unavailable), (503, Unavailable)])
async def test_an_endpoint_that_refuses_everything_is_reported_after_a_few_requests(status, error):
    requests = []
    async with embedder(0, status, requests) as model:
        with pytest.raises(error, match=str(status)):
            await model.passages(["a" * 5000] * 30)
    assert len(requests) <= 4
