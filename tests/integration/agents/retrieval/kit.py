"""What the tests of documents and of retrieval share: fixtures, and an endpoint that stands in for two models."""

import json
import zlib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opensearchpy import AsyncOpenSearch

from turnlog.agents.retrieval.config import EmbedderConfig
from turnlog.agents.retrieval.embedders import Embedders
from turnlog.agents.retrieval.words import stems

DIMENSION = 1009
SYNONYMS = {"automobil": "car", "physician": "doctor"}


def vector_of(text):
    """A bag of words that knows two synonyms."""
    vector = [0.01] + [0.0] * (DIMENSION - 1)
    for word in stems(text):
        vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % DIMENSION] += 1
    return vector


class FakeModels:
    """`/embeddings`, and a `/rerank` that prefers short passages. `statuses` are answered first, one a request."""

    def __init__(self):
        self.requests, self.statuses, self.url = [], [], ""

    @property
    def config(self):
        return EmbedderConfig(model="bag", url=self.url, key="sesame", images=True)

    @property
    def settings(self):
        return {"embedders": {"bag": self.config}, "embedder": "bag"}

    @property
    def embedders(self):
        return Embedders({"bag": self.config}, "bag")

    async def handle(self, request):
        body = await request.json()
        self.requests.append(body | {"authorization": request.headers.get("Authorization")})
        if self.statuses and (status := self.statuses.pop(0)) != 200:
            return web.Response(status=status)
        if request.match_info["path"] == "rerank":
            scores = [{"index": at, "relevance_score": 1 / len(text)} for at, text in enumerate(body["documents"])]
            return web.json_response({"results": scores})
        texts = body.get("input") or ["car"]  # Every image shows a car.
        return web.json_response(
            {"data": [{"index": at, "embedding": vector_of(t)} for at, t in enumerate(texts)][::-1]}
        )


@pytest.fixture(scope="session")
async def fake_models():
    models, app = FakeModels(), web.Application()
    app.router.add_post("/v1/{path}", models.handle)
    async with TestServer(app) as server:
        models.url = str(server.make_url("/v1"))
        yield models


@pytest.fixture
def models(fake_models):
    yield fake_models
    fake_models.requests.clear()
    fake_models.statuses.clear()


@pytest.fixture(scope="session")
async def cluster(servers):
    async with AsyncOpenSearch(servers.opensearch, timeout=60) as client:
        yield client


def write_records(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
