"""A second opinion on the best hits, from the reranker that the settings name."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from turnlog.agents.retrieval.config import RerankerConfig
from turnlog.agents.retrieval.embedders import passage_text
from turnlog.agents.retrieval.endpoint import post
from turnlog.agents.retrieval.hits import Results
from turnlog.agents.retrieval.onnx import OnnxModel, last_logits
from turnlog.events.domain.errors import Unavailable


class Reranker:
    def __init__(self, config: RerankerConfig) -> None:
        self.config = config
        self._model = None if config.url else OnnxModel(config, _probabilities)

    async def reranked(self, results: Results) -> Results:
        scores = await self.scores(results.query, [passage_text(hit.title, hit.full_text) for hit in results.hits])
        hits = [replace(hit, score=score) for hit, score in zip(results.hits, scores, strict=True)]
        return replace(results, hits=tuple(sorted(hits, key=lambda hit: -hit.score)))

    async def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        if self._model:
            return await self._model.run([(query, text) for text in texts])
        reply = await post(self.config, "rerank", {"query": query, "documents": list(texts)})
        try:
            scores = {item["index"]: float(item["relevance_score"]) for item in reply["results"]}
            return [scores[at] for at in range(len(texts))]
        except (LookupError, TypeError, ValueError) as error:
            raise Unavailable(f"the rerank endpoint of {self.config.model} did not score every passage") from error


def _probabilities(output: Any, mask: Any) -> list[float]:
    return [(1 + math.tanh(logit / 2)) / 2 for logit in last_logits(output, mask)]
