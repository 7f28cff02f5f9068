"""A model may repeat an earlier answer. It then inherits that answer's sources, and is withheld whenever they are.

Inheritance passes from answer to answer, so on its own it would grow for as long as the conversation does.
It is bounded by what the model is shown: an answer that it never saw cannot be repeated.
"""

from collections.abc import Iterable, Sequence

from turnlog.agents.memory.contents import Memory
from turnlog.agents.retrieval.columns import COLUMNS, full_text_of
from turnlog.agents.retrieval.words import stems
from turnlog.events.domain.model import Source
from turnlog.events.domain.transcript import Interaction

MOST_INHERITED = 64
ANSWERS_HIDDEN = "earlier_answers_hidden"
_HIDDEN_RESPONSE = "(This answer is no longer shown.)"
# An assistant that retrieves many passages a turn still sees this many of its answers.
_LEAST_TURNS = 3


def within_lineage_limit(turns: Sequence[Interaction]) -> list[Interaction]:
    """The same turns. Going back from the latest, answers with sources are hidden once those pass the limit."""
    most_own = max((len(own_sources(turn.sources)) for turn in turns), default=0)
    limit = max(MOST_INHERITED, _LEAST_TURNS * most_own)
    seen: set[tuple[str, str]] = set()
    shown = []
    for turn in reversed(turns):
        seen.update((source.index, source.document_id) for source in turn.sources)
        is_over = bool(turn.sources) and len(seen) > limit
        hidden = {"response": _HIDDEN_RESPONSE, "sources": (), "items": ()}
        shown.append(turn.model_copy(update=hidden) if is_over else turn)
    return shown[::-1]


def lineage_flags(turns: Sequence[Interaction]) -> tuple[str, ...]:
    """The flags for an answer to which `within_lineage_limit` gave these turns."""
    return (ANSWERS_HIDDEN,) if any(turn.response == _HIDDEN_RESPONSE for turn in turns) else ()


def is_inherited(source: Source) -> bool:
    return isinstance(source.attributes, dict) and source.attributes.get("inherited") is True


def own_sources(sources: Iterable[Source]) -> list[Source]:
    return [source for source in sources if not is_inherited(source)]


def with_inherited(own: Sequence[Source], earlier: Iterable[Source]) -> tuple[Source, ...]:
    """Inherited sources come last and hold no text, so citations keep their numbers and no passage is stored twice."""
    others = {(source.index, source.document_id): source for source in earlier}
    for source in own:
        others.pop((source.index, source.document_id), None)
    return (*own, *map(_inherited, others.values()))


def all_sources(turns: Sequence[Interaction]) -> list[Source]:
    return [source for turn in turns for source in turn.sources]


def echoed_sources(
    written: str, given: Iterable[str], turns: Sequence[Interaction], memory: Memory | None = None
) -> list[Source]:
    """The earlier sources whose words reached `written` through an earlier answer or memory, and nothing `given`."""
    derived = [*((turn.response, turn.sources) for turn in turns), *(memory.derived_texts if memory else ())]
    unexplained = stems(written).difference(*map(stems, given))
    return [
        source
        for text, sources in derived
        if sources and (echoed := unexplained & stems(text))
        for source in sources
        if not source.text or echoed & stems(f"{source.title} {full_text_of(source)}")
    ]


def _inherited(source: Source) -> Source:
    noted = source.attributes if isinstance(source.attributes, dict) else {}
    kept = {name: value for name, value in noted.items() if name != COLUMNS}
    return Source(index=source.index, document_id=source.document_id, attributes=kept | {"inherited": True})
