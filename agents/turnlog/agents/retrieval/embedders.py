"""Text, and where an endpoint takes them images, as vectors of length one."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from turnlog.agents.retrieval.config import BUILT_IN_EMBEDDERS, DEFAULT_EMBEDDER, NO_EMBEDDER, EmbedderConfig
from turnlog.agents.retrieval.endpoint import InputRefused, ServerError, post
from turnlog.agents.retrieval.languages import language_of
from turnlog.agents.retrieval.onnx import OnnxModel
from turnlog.events.domain.blobs import data_url
from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.domain.model import Attachment

Vector = list[float]

_LINK_TARGET = re.compile(r"\]\([^()\s]{1,500}\)")
# Past the window of any embedding model, and well within what an endpoint takes in a request.
_LONGEST_TEXT = 100_000
_SHORTEST_CUT = 32


class Embedder(Protocol):
    """Turns passages and queries into vectors that can be compared. A text past its window is embedded by its start."""

    @property
    def config(self) -> EmbedderConfig: ...

    async def passages(self, texts: Sequence[str]) -> list[Vector]: ...

    async def queries(self, texts: Sequence[str]) -> list[Vector]: ...

    async def with_images(self, text: str, images: Sequence[Attachment]) -> Vector:
        """Only where `config.images` is set."""


def unit(vector: Sequence[float]) -> Vector:
    length = math.hypot(*vector) or 1.0
    return [value / length for value in vector]


def understands(config: EmbedderConfig, text: str, presumed: str = "") -> bool:
    """To a model that does not know their language, all texts look alike, and so seem close in meaning.

    `presumed` is the language of a text that does not tell its own.
    """
    return not config.languages or (language_of(text) or presumed) in ("", *config.languages)


def passage_text(title: str, text: str) -> str:
    """What is embedded for a passage. Link targets go: they say little and use up a small model's window."""
    whole = text if text.lstrip().startswith(title) else f"{title}\n{text}"
    return " ".join(_LINK_TARGET.sub("]", whole).split())


class OnnxEmbedder:
    """An embedding model that runs in this process."""

    def __init__(self, config: EmbedderConfig) -> None:
        self.config = config
        self._model = OnnxModel(config, self._pooled)

    async def passages(self, texts: Sequence[str]) -> list[Vector]:
        return await self._model.run([self.config.passage_prefix + text for text in texts])

    async def queries(self, texts: Sequence[str]) -> list[Vector]:
        return await self._model.run([self.config.query_prefix + text for text in texts])

    async def with_images(self, text: str, images: Sequence[Attachment]) -> Vector:
        raise Misconfigured("only an embedder with a url can embed images")

    def _pooled(self, output: Any, mask: Any) -> list[Vector]:
        if output.ndim == 3:
            output = output[:, 0] if self.config.pooling == "first" else (output * mask[:, :, None]).sum(axis=1)
        return [unit(row) for row in output.tolist()]


class EndpointEmbedder:
    """An OpenAI-compatible `/embeddings`. Images go as chat `messages`, which is how vLLM takes them."""

    def __init__(self, config: EmbedderConfig) -> None:
        self.config = config

    async def passages(self, texts: Sequence[str]) -> list[Vector]:
        return await self._texts([self.config.passage_prefix + text for text in texts])

    async def queries(self, texts: Sequence[str]) -> list[Vector]:
        return await self._texts([self.config.query_prefix + text for text in texts])

    async def with_images(self, text: str, images: Sequence[Attachment]) -> Vector:
        urls = [image.url or data_url(image.media_type, image.data) for image in images]
        parts: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        parts.append({"type": "text", "text": self.config.query_prefix + text})
        return (await self._request({"messages": [{"role": "user", "content": parts}]}, 1))[0]

    async def _texts(self, texts: list[str]) -> list[Vector]:
        vectors: list[Vector] = []
        for start in range(0, len(texts), self.config.batch_size):
            # Endpoints refuse an empty string.
            batch = [text[:_LONGEST_TEXT] or " " for text in texts[start : start + self.config.batch_size]]
            try:
                vectors += await self._request({"input": batch}, len(batch))
            except (InputRefused, ServerError):
                # Endpoints share no error for "too long". If one word fails as well, the length was not the cause.
                await self._request({"input": ["word"]}, 1, retry=False)
                vectors += [await self._shortened(text) for text in batch]
        return vectors

    async def _shortened(self, text: str) -> Vector:
        """The vector of as much of the text as the endpoint takes, to within a third."""
        while True:
            try:
                return (await self._request({"input": [text]}, 1, retry=False))[0]
            except (InputRefused, ServerError):
                if len(text) <= _SHORTEST_CUT:
                    raise
                text = text[: len(text) * 2 // 3]

    async def _request(self, body: dict[str, Any], count: int, *, retry: bool = True) -> list[Vector]:
        reply = await post(self.config, "embeddings", {**body, "encoding_format": "float"}, retry_errors=retry)
        try:
            vectors = [unit(item["embedding"]) for item in sorted(reply["data"], key=lambda item: item.get("index", 0))]
        except (KeyError, TypeError, AttributeError):
            vectors = []
        if len(vectors) != count or not all(any(v) and math.isfinite(sum(v)) for v in vectors):
            raise Unavailable(f"the embeddings endpoint of {self.config.model} did not give one vector for each text")
        return vectors


class Embedders:
    """The install's embedders by name. Each is made once, and loads its model on first use."""

    def __init__(self, configs: Mapping[str, EmbedderConfig] | None = None, default: str = DEFAULT_EMBEDDER) -> None:
        self.default = default
        self._configs = {**BUILT_IN_EMBEDDERS, **(configs or {})}
        self._made: dict[str, Embedder] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._configs

    def get(self, name: str = "") -> Embedder | None:
        """None for the name "none"."""
        name = name or self.default
        if name == NO_EMBEDDER:
            return None
        if name not in self._configs:
            known = ", ".join([*sorted(self._configs), NO_EMBEDDER])
            raise Misconfigured(f"no embedder is named {name!r}; the choices are {known}")
        if name not in self._made:
            config = self._configs[name]
            self._made[name] = EndpointEmbedder(config) if config.url else OnnxEmbedder(config)
        return self._made[name]
