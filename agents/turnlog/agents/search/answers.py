"""A search's `Answer`: its draft from the results, and its steps merged into it."""

from collections.abc import Sequence
from dataclasses import replace

from turnlog.agents.contract import Answer
from turnlog.agents.generation.stream import added
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.events.domain.model import Source

# An answer is one event, and an index of the user's own may hold whole books.
_SOURCE_BYTES = 400_000
_LONGEST_TITLE = 300


def draft_from(results: Results) -> Answer:
    """An answer that has its sources and no text yet. A citation [n] will mean the nth hit."""
    return Answer(
        sources=sources_of(results.hits), rewritten_query=results.query, timings=results.timings, flags=results.flags
    )


def sources_of(hits: Sequence[ScoredPassage]) -> tuple[Source, ...]:
    return tuple(_within(hit, _SOURCE_BYTES // len(hits)).as_source() for hit in hits)


def _within(hit: ScoredPassage, size: int) -> ScoredPassage:
    columns = _cut(hit.columns, size // 2)
    text = _cut(hit.text, size - len(columns.encode()))
    return replace(hit, title=hit.title[:_LONGEST_TITLE], text=text, columns=columns)


def _cut(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")


def merged(answer: Answer, step: Answer) -> Answer:
    """The answer, with the usage, timings, flags and details of one more step."""
    before, after = answer.details or {}, step.details or {}
    details = before | after
    if "templates" in details:
        details["templates"] = before.get("templates", []) + after.get("templates", [])
    update = {
        "usage": added(answer.usage, step.usage),
        "timings": answer.timings | step.timings,
        "flags": tuple(dict.fromkeys(answer.flags + step.flags)),
        "details": details or None,
    }
    return answer.model_copy(update=update)
