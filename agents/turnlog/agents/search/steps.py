"""The steps of conversational search that use a model. The agent and the search pipelines share them."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

import structlog

from turnlog.agents.contract import Answer
from turnlog.agents.generation.citations import without_citations
from turnlog.agents.generation.lineage import all_sources, echoed_sources, lineage_flags, with_inherited
from turnlog.agents.generation.messages import history_messages, system_text
from turnlog.agents.generation.stream import added, stream_answer
from turnlog.agents.memory.contents import Memory
from turnlog.agents.memory.messages import with_memory
from turnlog.agents.models import Message, Model, ModelFailed, Request, complete, parse_json
from turnlog.agents.prompts import Template, Templates
from turnlog.agents.retrieval.columns import full_text_of
from turnlog.agents.retrieval.extractive import NO_SUPPORT, NOTHING_FOUND
from turnlog.agents.retrieval.hits import ScoredPassage
from turnlog.agents.retrieval.small_talk import SMALL_TALK, small_talk_reply
from turnlog.agents.search.answers import merged, sources_of
from turnlog.agents.search.extracts import quoted_from
from turnlog.agents.search.messages import passage, passage_body, query_in, question_message, rewrite_message
from turnlog.agents.search.templates import ROLES
from turnlog.events.domain.model import Attachment, Json, Source
from turnlog.events.domain.transcript import Interaction

log = structlog.get_logger()

_HIT_SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "string"}, "score": {"type": "number"}},
    "required": ["answer", "score"],
    "additionalProperties": False,
}


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A question with the history that the model may see, and the templates chosen for each role."""

    text: str
    owner: str
    history: Sequence[Interaction] = ()
    memory: Memory = field(default_factory=Memory)
    images: Sequence[Attachment] = ()
    instructions: str = ""
    references: Mapping[str, str] = field(default_factory=dict)


class SearchSteps:
    """Asks a model to rewrite a question, to answer it from passages, or to answer from each passage alone."""

    def __init__(self, templates: Templates) -> None:
        self._templates = templates

    async def rewrite(self, model: Model, asked: Asked) -> Answer:
        """`rewritten_query` stands alone. It is empty on a first turn, and if the model gave no query."""
        if not asked.history:
            return Answer()
        began = time.perf_counter()
        template = await self._template("rewrite", asked)
        message = rewrite_message(template, asked.text, asked.history)
        try:
            reply = await complete(model, Request(messages=(message,), owner=asked.owner))
        except ModelFailed as failure:
            log.warning("rewrite_failed", code=failure.code)
            return Answer(flags=("not_rewritten",), timings={"rewrite": time.perf_counter() - began})
        query = "" if reply.finish_reason == "length" else query_in(reply.text)
        return Answer(
            rewritten_query=query,
            usage=reply.usage,
            timings={"rewrite": time.perf_counter() - began},
            flags=() if query else ("not_rewritten",),
            details={"templates": [template.reference]},
        )

    async def answer(
        self, model: Model, asked: Asked, draft: Answer, *, system_prompt: str = "", has_colleagues: bool = False
    ) -> AsyncGenerator[str | Answer, None]:
        """Answers the original words from the draft's sources. A `system_prompt` takes the template's place."""
        if small_talk_reply(asked.text):
            draft = merged(draft, Answer(flags=(SMALL_TALK,)))
        elif not draft.sources:
            draft = merged(draft, Answer(flags=(NO_SUPPORT,)))
            # A follow-up may be a "thank you", or be about an earlier answer: the model can reply to those.
            if not (asked.history or asked.memory or asked.images or has_colleagues):
                yield draft.model_copy(update={"text": NOTHING_FOUND})
                yield NOTHING_FOUND
                return
        draft = merged(draft, Answer(flags=lineage_flags(asked.history)))
        used = [await self._template("answer", asked)]
        if system_prompt:
            system = f"{system_prompt}\n\n{asked.instructions}".strip()
        else:
            used.append(await self._template("system", asked))
            system = system_text(used[-1], asked.instructions)
        query = draft.rewritten_query or asked.text
        question = question_message(used[0], asked.text, query, draft.sources, asked.images)
        messages = (Message("system", system), *history_messages(asked.history), question)
        draft = merged(draft, Answer(details={"templates": [template.reference for template in used]}))
        request = Request(messages=with_memory(messages, asked.memory), owner=asked.owner)
        retrieved = draft.sources
        # Until the text is whole it may turn out to repeat any earlier answer, and it may be cancelled there.
        earlier = [*all_sources(asked.history), *asked.memory.sources]
        draft = draft.model_copy(update={"sources": with_inherited(retrieved, earlier)})
        async with aclosing(stream_answer(model, request, draft, passages=len(retrieved))) as pieces:
            async for piece in pieces:
                if isinstance(piece, Answer) and "cited" in piece.details:
                    piece = _judged(piece, retrieved, asked)
                yield piece

    async def hit_answers(self, model: Model | None, asked: Asked, query: str, hits: Sequence[ScoredPassage]) -> Answer:
        """`details["hit_answers"]` holds each hit's own answer and a score from 0 to 1, in the hits' order."""
        if model is None:
            return Answer(details={"hit_answers": [quoted_from(hit, asked.text) for hit in hits]})
        began = time.perf_counter()
        template = await self._template("hit", asked)
        usage: dict[str, int] = {}

        async def answer_from(source: Source) -> Json:
            text = template.fill(passage=passage(1, source), question=query)
            message = Message("user", text, cuttable=(passage_body(source),))
            try:
                reply = await complete(model, Request(messages=(message,), owner=asked.owner, schema=_HIT_SCHEMA))
                usage.update(added(usage, reply.usage))
                return {"id": source.document_id} | _hit_answer(reply.text)
            except (ModelFailed, ValueError) as failure:
                return {"id": source.document_id, "answer": "", "score": 0.0, "error": str(failure)}

        answers = await asyncio.gather(*map(answer_from, sources_of(hits)))
        return Answer(
            usage=usage,
            timings={"hit_answers": time.perf_counter() - began},
            details={"hit_answers": answers, "templates": [template.reference]},
        )

    async def _template(self, role: str, asked: Asked) -> Template:
        return await self._templates.resolve(ROLES[role], asked.references.get(role, ""))


def _judged(answer: Answer, retrieved: Sequence[Source], asked: Asked) -> Answer:
    """Flags an answer that cites nothing. Of the earlier answers' sources, keeps those that it may have drawn on."""
    if not answer.details["cited"]:
        if SMALL_TALK in answer.flags:
            return answer
        if NOTHING_FOUND.rstrip(".").lower() not in answer.text.lower():
            return merged(answer, Answer(flags=("uncited",)))
        answer = merged(answer, Answer(flags=(NO_SUPPORT,)))
    return with_echoes(answer, retrieved, asked)


def with_echoes(answer: Answer, retrieved: Sequence[Source], asked: Asked) -> Answer:
    """Its sources become those retrieved, and those of the earlier answers that its text or its query repeats."""
    given = [asked.text, NOTHING_FOUND, *(turn.input for turn in (*asked.history, *asked.memory.turns))]
    given += [f"{source.title} {full_text_of(source)}" for source in retrieved]
    echoed = echoed_sources(
        f"{without_citations(answer.text, len(retrieved))} {answer.rewritten_query}", given, asked.history, asked.memory
    )
    return answer.model_copy(update={"sources": with_inherited(retrieved, echoed)})


def _hit_answer(reply: str) -> dict[str, Json]:
    match parse_json(reply):
        case {"answer": str(answer), "score": int(score) | float(score)} if -math.inf < score < math.inf:
            text = without_citations(answer, 1).strip().encode(errors="replace").decode()
            return {"answer": text, "score": float(min(max(score, 0), 1)) if text else 0.0}
    raise ValueError("the reply is not an answer with a score")
