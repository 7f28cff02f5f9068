"""A model's streamed reply, as the pieces of an agent's answer."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict

from turnlog.agents.contract import Answer
from turnlog.agents.generation.citations import CitationFilter
from turnlog.agents.generation.item_messages import calling_items
from turnlog.agents.generation.structure import structured
from turnlog.agents.models import Model, ModelFailed, Reply, Request, Restart


async def stream_answer(
    model: Model, request: Request, draft: Answer, *, passages: int | None = None, for_client: bool = False
) -> AsyncGenerator[str | Answer, None]:
    """The draft, then text, and last the whole answer. Given a number of `passages`, other citations are dropped.

    With `for_client`, the request's tools and schema are the client's: calls end the answer, and JSON must fit.
    """
    yield draft
    began = time.perf_counter()
    timings: dict[str, float] = {}
    citations = CitationFilter(passages or 0)
    text = streamed = ""
    async with aclosing(model.stream(request)) as pieces:
        async for piece in pieces:
            if isinstance(piece, Restart):
                text, citations = "", CitationFilter(passages or 0)
                continue
            timings.setdefault("first_token", time.perf_counter() - began)
            if isinstance(piece, Reply):
                text += citations.finish()
            else:
                text += piece if passages is None else citations.feed(piece)
            if not text.startswith(streamed):
                # A retry says something else, and fragments cannot be taken back: the answer will replace them.
                yield draft.model_copy(update={"text": text})
            elif text != streamed:
                yield text[len(streamed) :]
                streamed = text
            if isinstance(piece, Reply):
                timings["model"] = time.perf_counter() - began
                if request.messages[-1].images and piece.sent and not piece.sent[-1].images:
                    draft = draft.model_copy(update={"flags": (*draft.flags, "images_not_shown")})
                if for_client and request.tools and piece.tool_calls:
                    draft = draft.model_copy(update={"items": calling_items(text, piece)})
                elif for_client and request.schema is not None and piece.finish_reason != "length":
                    text = structured(text, request.schema)
                yield _finished(draft, text, piece, timings, None if passages is None else citations)


def _finished(
    draft: Answer, text: str, reply: Reply, timings: dict[str, float], citations: CitationFilter | None
) -> Answer:
    if not (text.strip() or draft.items):
        raise ModelFailed(f"the model's reply held no answer (it ended with: {reply.finish_reason})", "empty_reply")
    raised = {
        "prompt_trimmed": reply.cut is not None,
        "cut_off": reply.finish_reason in ("length", "content_filter"),
        "citations_dropped": citations is not None and citations.dropped,
    }
    details = dict(draft.details or {})
    if reply.cut:
        details["cut"] = asdict(reply.cut)
    if citations is not None:
        details["cited"] = sorted(citations.cited)
    # History stays out of the record: an earlier answer may be withheld later, and this copy would not be.
    instructions = [message.text for message in reply.sent if message.role == "system"]
    asked = [message.text for message in reply.sent[-1:]]
    update = {
        "text": text,
        "prompt": "\n\n".join(instructions + asked),
        "model": reply.model,
        "usage": added(draft.usage, reply.usage),
        "timings": draft.timings | timings,
        "flags": (*draft.flags, *(flag for flag, is_raised in raised.items() if is_raised)),
        "details": details,
    }
    return draft.model_copy(update=update)


def added(usage: dict[str, int], more: dict[str, int]) -> dict[str, int]:
    return {name: usage.get(name, 0) + more.get(name, 0) for name in usage | more}
