"""The built-in cross-encoder, which orders the passages to be quoted and tells whether any of them answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from turnlog.agents.retrieval.config import BUILT_IN_RERANKER, RerankerConfig
from turnlog.agents.retrieval.follow_ups import completed, subject_words
from turnlog.agents.retrieval.hits import Results
from turnlog.agents.retrieval.onnx import OnnxModel, last_logits
from turnlog.agents.retrieval.relevance import beyond_its_subject, blended, both_ways, excerpt, names_its_subject
from turnlog.agents.retrieval.weighted_query import WeightedQuery
from turnlog.events.domain.errors import Unavailable

_READ_IN_CONTEXT = 5
# Some three seconds of two cores. In a greater burst, a prompt answer is worth more than a better order.
_MOST_WAITING = 16


class CrossEncoder:
    def __init__(self, config: RerankerConfig = BUILT_IN_RERANKER) -> None:
        self.config = config
        self._model = OnnxModel(config, last_logits)
        self._waiting = 0

    @property
    def is_loaded(self) -> bool:
        return self._model.is_loaded

    async def logits(self, query: str, texts: Sequence[str]) -> list[float]:
        return await self._model.run([(query, text) for text in texts])

    async def reranked(self, results: Results, weighted: WeightedQuery, share: float) -> Results:
        """The results in a better order, with their `relevance`. `Unavailable` at once if too many are waiting."""
        if self._waiting >= _MOST_WAITING:
            raise Unavailable(f"{_MOST_WAITING} questions are waiting for the cross-encoder already")
        self._waiting += 1
        try:
            return await self._reranked(results, weighted, share)
        finally:
            self._waiting -= 1

    async def _reranked(self, results: Results, weighted: WeightedQuery, share: float) -> Results:
        # The question alone decides the order, since the earlier ones pull towards what was answered already.
        question = weighted.question
        excerpts = [excerpt(hit, results) for hit in results.hits[: self.config.depth]]
        logits = await self.logits(question, excerpts)
        scores, relevance = blended(results.hits, logits, share), max(logits)
        order = sorted(range(len(scores)), key=lambda at: -scores[at])
        read = [at for at in order if at < len(logits)]
        is_follow_up = weighted.earlier and not names_its_subject(excerpts[read[0]], results)
        if is_follow_up and (subject := subject_words(question, weighted.earlier, results.hits)):
            as_asked = {excerpts[at]: logits[at] for at in read[:_READ_IN_CONTEXT]}
            relevance = await self._relevance_about(subject, question, as_asked)
        hits = tuple(replace(results.hits[at], score=scores[at]) for at in order)
        return replace(results, hits=hits, relevance=relevance)

    async def _relevance_about(self, subject: str, question: str, as_asked: Mapping[str, float]) -> float:
        """`as_asked` holds the best excerpts, each with its logit for the question alone."""
        logits = await self.logits(completed(question, subject), list(as_asked))
        both = {text: both_ways(as_asked[text], logit) for text, logit in zip(as_asked, logits, strict=True)}
        best = max(both, key=both.__getitem__)
        (for_the_subject,) = await self.logits(subject, [best])
        return beyond_its_subject(both[best], for_the_subject)
