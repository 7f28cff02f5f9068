"""The `search` agent: rewrite, retrieve, answer with citations. Without a model, steer, retrieve and quote."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from pydantic import BaseModel, Field, ValidationError

from turnlog.agents.caller import Caller
from turnlog.agents.config import SearchAssistant
from turnlog.agents.contract import Answer, CannotAnswer, Handoff, Question
from turnlog.agents.generation.messages import attachment_flags, images_of, latest, window_for
from turnlog.agents.handoffs.model import with_team
from turnlog.agents.handoffs.team import ALONE, Team
from turnlog.agents.instructions import instructions_for
from turnlog.agents.memory.quotes import quoted_from_memory
from turnlog.agents.models import Models
from turnlog.agents.prompts import Templates
from turnlog.agents.retrieval.config import DEFAULT_INDEX
from turnlog.agents.retrieval.extractive import NO_SUPPORT
from turnlog.agents.retrieval.hits import Results
from turnlog.agents.retrieval.indices import IndexNotOpen
from turnlog.agents.retrieval.retriever import MOST_RESULTS, Retriever
from turnlog.agents.retrieval.small_talk import small_talk_reply
from turnlog.agents.search.answers import draft_from, merged
from turnlog.agents.search.extracts import quoted
from turnlog.agents.search.steps import Asked, SearchSteps, with_echoes
from turnlog.events.domain.errors import Misconfigured, Refused
from turnlog.events.domain.transcript import Interaction

NO_DOCUMENTS = "There are no documents to search yet. Load some with: turnlog ingest PATH --index {index}"


class SearchOptions(BaseModel):
    """What a question's `options` may change. Other keys are left to whoever put them there."""

    num_results: int | None = Field(None, ge=1, le=MOST_RESULTS)
    vector: list[float] | None = None
    per_hit_answers: bool | None = None


class SearchAgent:
    """Answers a question from the documents that its owner may read, in the light of the latest turns."""

    def __init__(
        self,
        config: SearchAssistant,
        retriever: Retriever,
        models: Models,
        templates: Templates,
        default_index: str = DEFAULT_INDEX,
        team: Team = ALONE,
    ) -> None:
        self.window = window_for(config.history)
        self._config = config
        self._retriever = retriever
        self._steps = SearchSteps(templates)
        self._default_index = default_index
        self._model = None if config.extractive else models.get(config.model) if config.model else models.default
        rewriter = models.get(config.rewrite_model) if config.rewrite_model else self._model
        self._rewriter = rewriter if config.rewrite else None
        self._team = team
        if team and self._model is None:
            raise Misconfigured("`handoffs` and `delegates` need a model to choose among them, and this only quotes")

    async def __call__(self, question: Question, history: Sequence[Interaction]) -> AsyncGenerator[str | Answer, None]:
        began = time.perf_counter()
        options = _options(question)
        asked = Asked(
            text=question.text,
            owner=question.owner,
            history=latest(history, self._config.history),
            memory=question.memory,
            images=images_of(question.attachments),
            instructions=instructions_for(self._config.prompt, self._config.instructions, question.prompt),
            references=self._config.templates,
        )
        steps = await self._steps.rewrite(self._rewriter, asked) if self._rewriter else Answer()
        steps = merged(steps, Answer(flags=attachment_flags(question.attachments)))
        try:
            results = await self._search(question, asked, steps.rewritten_query, options)
        except Refused as refusal:
            if isinstance(refusal, IndexNotOpen) and not (question.index or self._config.index):
                no_documents = Answer(text=NO_DOCUMENTS.format(index=self._default_index), flags=(NO_SUPPORT,))
                yield self._quoted_from_memory(asked) or no_documents
                return
            raise CannotAnswer(refusal.reason, refusal.code) from None
        except Misconfigured as error:
            raise CannotAnswer(str(error), "misconfigured") from None

        answer = steps
        async with aclosing(self._answer(question, asked, steps, results)) as pieces:
            async for piece in pieces:
                answer = piece if isinstance(piece, Answer) else answer
                yield piece
        if isinstance(answer, Handoff):
            return
        per_hit = self._config.per_hit_answers if options.per_hit_answers is None else options.per_hit_answers
        if per_hit and answer.sources:
            answer = merged(answer, await self._steps.hit_answers(self._model, asked, results.query, results.hits))
        yield merged(answer, Answer(timings={"total": time.perf_counter() - began}))

    def _quoted_from_memory(self, asked: Asked) -> Answer | None:
        return quoted_from_memory(asked.text, asked.memory, asked.history) if self._config.memory else None

    async def _search(self, question: Question, asked: Asked, rewritten: str, options: SearchOptions) -> Results:
        filters = [
            clause
            for given in (self._config.filter, question.filter)
            if given not in (None, {})
            for clause in (given if isinstance(given, list) else [given])
        ]
        return await self._retriever.search(
            question.index or self._config.index or self._default_index,
            rewritten or question.text,
            caller=Caller(owner=question.owner, groups=question.groups),
            earlier=() if rewritten else asked.history,
            filter=filters or None,
            vector=options.vector,
            images=asked.images,
            size=options.num_results or self._config.num_results,
            for_quoting=self._model is None and not small_talk_reply(question.text),
        )

    async def _answer(
        self, question: Question, asked: Asked, steps: Answer, results: Results
    ) -> AsyncGenerator[str | Answer, None]:
        """Begins with an `Answer` that names the sources, so that readers can be screened before any text."""
        if self._model is None:
            answer = await quoted(self._retriever, steps.rewritten_query or asked.text, results)
            if NO_SUPPORT in answer.flags:
                answer = self._quoted_from_memory(asked) or answer
            answer = merged(answer, steps)
            if steps.rewritten_query:  # The model that wrote it saw the earlier answers.
                answer = with_echoes(answer, answer.sources, asked)
            yield answer
            yield answer.text
            return
        draft = merged(draft_from(results), steps)
        write = partial(self._steps.answer, asked=asked, draft=draft, has_colleagues=bool(self._team))
        async with aclosing(with_team(self._model, self._team, question, write)) as pieces:
            async for piece in pieces:
                yield piece


def _options(question: Question) -> SearchOptions:
    try:
        return SearchOptions.model_validate(question.options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise CannotAnswer(f"options.{problem['loc'][0]}: {problem['msg']}", "invalid_options") from None
