"""Search over history by meaning as well as by words."""

from turnlog.agents.retrieval.embedders import understands
from turnlog.agents.retrieval.fusion import fuse
from turnlog.events.domain.errors import Refused
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.projector.queries.search import Filters, Hit
from turnlog.service.app.backend import Backend

_DEPTH = 100
_VECTOR_SHARE = 0.65
_SAMPLE_CHARS = 500


async def search_by_meaning(backend: Backend, text: str, filters: Filters, size: int, token: str | None) -> Page[Hit]:
    if not backend.settings.semantic_history or not text.strip():
        raise Refused("invalid_field", "semantic needs text to search for, and the setting semantic_history")
    check_page_size(size)
    (start,) = read_token(token, "meaning", int) if token else (0,)
    queries = await backend.queries()
    by_words = _by_id((await queries.search(text, filters, _DEPTH, None)).items)
    # An embedder puts all text in a script that it does not know in much the same place.
    config = (await backend.history_embedder()).config
    near = await queries.nearest(await backend.vectors(), text, filters, _DEPTH) if understands(config, text) else []
    by_meaning = _by_id([hit for hit in near if understands(config, _sample(hit))])
    hits = by_meaning | by_words
    scores = fuse([(_scores(by_words), 1 - _VECTOR_SHARE), (_scores(by_meaning), _VECTOR_SHARE)], _DEPTH)
    ranked = [hits[name].model_copy(update={"score": score}) for name, score in scores.items()]
    more = make_token("meaning", start + size) if len(ranked) > start + size else None
    return Page(items=ranked[start : start + size], next_token=more)


def _sample(hit: Hit) -> str:
    return f"{hit.interaction.input[:_SAMPLE_CHARS]} {hit.interaction.response[:_SAMPLE_CHARS]}"


def _by_id(hits: list[Hit]) -> dict[str, Hit]:
    return {hit.interaction.interaction_id: hit for hit in hits}


def _scores(hits: dict[str, Hit]) -> dict[str, float]:
    return {name: hit.score or 0.0 for name, hit in hits.items()}
