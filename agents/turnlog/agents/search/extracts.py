"""The answers that `search` and the pipelines give without a language model, by quoting."""

import time

from turnlog.agents.contract import Answer
from turnlog.agents.retrieval import extractive
from turnlog.agents.retrieval.extractive import NO_SUPPORT, NOTHING_FOUND
from turnlog.agents.retrieval.hits import Results, ScoredPassage
from turnlog.agents.retrieval.languages import language_of
from turnlog.agents.retrieval.retriever import Retriever
from turnlog.agents.retrieval.small_talk import SMALL_TALK, small_talk_reply
from turnlog.agents.retrieval.tuning import Tuning
from turnlog.agents.search.answers import draft_from, merged
from turnlog.events.domain.model import Json


async def quoted(retriever: Retriever, question: str, results: Results) -> Answer:
    """The sentences that best answer the question, each with its citation, or that nothing was found."""
    if reply := small_talk_reply(question):
        return Answer(text=reply, flags=(SMALL_TALK,))
    began = time.perf_counter()
    sentences = extractive.candidates(question, results)
    closeness = await retriever.closeness(results, extractive.worth_embedding(sentences))
    draft = merged(draft_from(results), Answer(timings={"quoting": time.perf_counter() - began}))
    if not (sentences and extractive.is_supported(question, results, closeness, retriever.tuning)):
        return merged(draft.model_copy(update={"text": NOTHING_FOUND, "sources": ()}), Answer(flags=(NO_SUPPORT,)))
    chosen = extractive.best_sentences(sentences, results, closeness, retriever.tuning)
    return draft.model_copy(update={"text": extractive.cited(chosen)})


def quoted_from(hit: ScoredPassage, question: str) -> dict[str, Json]:
    """One hit's own answer. The score is the share of the question's words that the hit holds."""
    alone = Results(hits=(hit,), query=question, language=language_of(hit.text))
    if not extractive.is_supported(question, alone, {}, Tuning()):
        return {"id": hit.id, "answer": "", "score": 0.0}
    chosen = extractive.best_sentences(extractive.candidates(question, alone), alone, {}, Tuning())
    text = " ".join(each.text for each in chosen)
    return {"id": hit.id, "answer": text, "score": extractive.words_held(question, alone) if text else 0.0}
