"""A search through a pipeline: rewrite the question, search, answer."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opensearchpy import AsyncOpenSearch

from turnlog.agents.caller import Caller
from turnlog.agents.contract import Answer
from turnlog.agents.generation.messages import latest
from turnlog.agents.models import Model, ModelFailed, Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.indices import OpenIndex
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.search.answers import draft_from, merged
from turnlog.agents.search.extracts import quoted
from turnlog.agents.search.pipelines.body import Inquiry, SearchBody
from turnlog.agents.search.pipelines.definitions import Generation, HitAnswers, Pipeline, Processor
from turnlog.agents.search.pipelines.guarded_search import Found, best_score, guarded_search
from turnlog.agents.search.pipelines.query import GuardedQuery
from turnlog.agents.search.pipelines.validation import invalid
from turnlog.agents.search.steps import Asked, SearchSteps, with_echoes
from turnlog.events.domain.model import Attachment
from turnlog.events.domain.transcript import Interaction

GENERATION = "retrieval_augmented_generation"
_STEERING_TURNS = 2
_LONGEST_QUERY = 1000


@dataclass(frozen=True)
class Searched:
    reply: dict[str, Any]
    answer: Answer | None = None


class PipelineRunner:
    """Runs a caller's `_search`, with or without the processors of a pipeline around it."""

    def __init__(self, opensearch: AsyncOpenSearch, retriever: Retriever, models: Models, templates: Templates) -> None:
        self._opensearch = opensearch
        self._retriever = retriever
        self._models = models
        self._steps = SearchSteps(templates)

    async def search(self, index_name: str, body: SearchBody, caller: Caller) -> Searched:
        """With no pipeline."""
        index, query = await self._guarded(index_name, body, caller)
        return Searched((await self._found(index, body, query, caller)).reply)

    async def run(
        self,
        index_name: str,
        body: SearchBody,
        caller: Caller,
        pipeline: Pipeline,
        inquiry: Inquiry,
        history: Sequence[Interaction],
    ) -> Searched:
        """`history` is the conversation's, oldest first and already screened."""
        began = time.perf_counter()
        index, query = await self._guarded(index_name, body, caller)
        turns = latest([*history, *inquiry.earlier], inquiry.turns)
        asked = Asked(text=inquiry.text, owner=caller.owner, history=turns, images=inquiry.images)
        ext: dict[str, Any] = {}
        steps, answer = Answer(), None
        try:
            async with asyncio.timeout(inquiry.timeout):
                if pipeline.rewrite:
                    steps = await self._rewrite(pipeline.rewrite, asked)
                    applied = bool(steps.rewritten_query) and query.search_for(asked.text, steps.rewritten_query)
                    ext["question_rewrite"] = {
                        "rewritten_query": steps.rewritten_query or asked.text,
                        "applied": applied,
                    }
                found = await self._found(index, body, query, caller, pipeline.hybrid_weights)
                documents = found.documents[: inquiry.context_size]
                if generation := pipeline.generation:
                    hits = _hits(index, documents, generation)
                    answer, ext[GENERATION] = await self._generate(generation, inquiry, asked, hits, steps)
                if each := pipeline.hit_answers:
                    standalone = steps.rewritten_query or asked.text
                    step = await self._steps.hit_answers(
                        self._model(each), _with(each, asked), standalone, _hits(index, documents, each)
                    )
                    ext["question_answering"] = {"answers": step.details["hit_answers"]}
                    answer = answer and merged(answer, Answer(usage=step.usage, timings=step.timings))
        except TimeoutError:
            raise ModelFailed(f"no answer within the timeout of {inquiry.timeout} seconds", "model_timeout") from None
        seconds = time.perf_counter() - began
        reply = found.reply | {"took": round(seconds * 1000), "ext": ext}
        return Searched(reply, answer and merged(answer, Answer(timings={"total": seconds})))

    async def _guarded(self, index_name: str, body: SearchBody, caller: Caller) -> tuple[OpenIndex, GuardedQuery]:
        index = await self._retriever.open(index_name)
        return index, GuardedQuery(body.query, index, index.readers_filter(caller))

    async def _found(
        self, index: OpenIndex, body: SearchBody, query: GuardedQuery, caller: Caller, weights: Sequence[float] = ()
    ) -> Found:
        async def embed(text: str, images: Sequence[Attachment], embedder: str) -> Sequence[float]:
            if embedder and embedder not in self._retriever.embedders:
                raise invalid(f"[neural.model_id] there is no embedder named {embedder[:60]!r}; leave it out")
            return await self._retriever.embed(index, text, images, embedder)

        finished = await query.finished(embed, partial(best_score, self._opensearch, index), weights)
        return await guarded_search(self._opensearch, index, body, finished, caller)

    def _model(self, processor: Processor, *preferred: str) -> Model | None:
        """`llm_model` is a provider's name in OpenSearch, so it counts only where it names one of our models."""
        name = next((name for name in preferred if name in self._models.names), processor.model_id)
        return self._models.get(name) if name else self._models.default

    async def _rewrite(self, processor: Processor, asked: Asked) -> Answer:
        model = self._model(processor)
        step = await self._steps.rewrite(model, _with(processor, asked)) if model else Answer()
        if step.rewritten_query or not asked.history:
            return step
        inputs = [turn.input for turn in asked.history if turn.input.strip()]
        steered = " ".join([asked.text, *reversed(inputs[-_STEERING_TURNS:])])
        return step.model_copy(update={"rewritten_query": steered[:_LONGEST_QUERY]})

    async def _generate(
        self, processor: Generation, inquiry: Inquiry, asked: Asked, hits: list[ScoredPassage], steps: Answer
    ) -> tuple[Answer | None, dict[str, Any]]:
        model = self._model(processor, inquiry.model, processor.llm_model)
        results = Results(hits=tuple(hits), query=steps.rewritten_query or asked.text)
        if model is None:
            answer = merged(await quoted(self._retriever, asked.text, results), steps)
            if steps.usage:  # A model wrote the query, and saw the earlier answers.
                answer = with_echoes(answer, answer.sources, asked)
            return answer, {"answer": answer.text}
        answer = merged(draft_from(results), steps)
        asked = replace(_with(processor, asked), instructions=inquiry.instructions or processor.user_instructions)
        system_prompt = inquiry.system_prompt or processor.system_prompt
        try:
            async with aclosing(self._steps.answer(model, asked, answer, system_prompt=system_prompt)) as pieces:
                async for piece in pieces:
                    answer = piece if isinstance(piece, Answer) else answer
        except ModelFailed as failure:
            if processor.ignore_failure or failure.code == "empty_reply":
                return None, {"error": str(failure)}
            raise
        return answer, {"answer": answer.text}


def _with(processor: Processor, asked: Asked) -> Asked:
    return replace(asked, references=processor.templates)


def _hits(index: OpenIndex, documents: list[dict[str, Any]], processor: HitAnswers) -> list[ScoredPassage]:
    """One passage for each hit, even an empty one, so that a citation [n] means the nth hit."""
    return [index.hit(document, processor.context_field_list) for document in documents]
