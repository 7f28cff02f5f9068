"""A model may repeat an earlier answer. It then inherits that answer's sources, and is withheld whenever they are."""

from collections.abc import Iterable, Sequence

from turnlog.agents.retrieval.words import stems
from turnlog.events.domain.model import Source
from turnlog.events.domain.transcript import Interaction


def is_inherited(source: Source) -> bool:
    return isinstance(source.attributes, dict) and source.attributes.get("inherited") is True


def with_inherited(own: Sequence[Source], earlier: Iterable[Source]) -> tuple[Source, ...]:
    """Inherited sources come last and hold no text, so citations keep their numbers and no passage is stored twice."""
    others = {(source.index, source.document_id): source for source in earlier}
    for source in own:
        others.pop((source.index, source.document_id), None)
    return (*own, *map(_inherited, others.values()))


def all_sources(turns: Sequence[Interaction]) -> list[Source]:
    return [source for turn in turns for source in turn.sources]


def echoed_sources(written: str, given: Iterable[str], turns: Sequence[Interaction]) -> list[Source]:
    """The earlier sources whose words reached `written` through an earlier answer, and through nothing `given`."""
    unexplained = stems(written).difference(*map(stems, given))
    return [
        source
        for turn in turns
        if turn.sources and (echoed := unexplained & stems(turn.response))
        for source in turn.sources
        if not source.text or echoed & stems(f"{source.title} {source.text}")
    ]


def _inherited(source: Source) -> Source:
    noted = source.attributes if isinstance(source.attributes, dict) else {}
    return Source(index=source.index, document_id=source.document_id, attributes=noted | {"inherited": True})
