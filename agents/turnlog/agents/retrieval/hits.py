"""What a search gives back."""

from dataclasses import dataclass, field
from typing import Any

from turnlog.agents.retrieval.columns import COLUMNS, with_columns
from turnlog.events.domain.model import Json, Source


def value_at(source: Json, path: str) -> Json:
    """The value at a dotted path, through objects, lists of objects and keys that hold dots. None if absent."""
    if isinstance(source, list):
        found = [value for item in source if (value := value_at(item, path)) is not None]
    elif isinstance(source, dict):
        below = [value_at(inner, path[len(key) + 1 :]) for key, inner in source.items() if path.startswith(f"{key}.")]
        found = [value for value in (source.get(path), *below) if value is not None]
    else:
        return None
    if len(found) < 2:
        return found[0] if found else None
    return [leaf for value in found for leaf in (value if isinstance(value, list) else [value])]


def text_at(source: Json, *paths: str) -> str:
    """The text of those of the fields that are there, one a line."""
    return "\n".join(text for path in paths if (text := _as_text(value_at(source, path))))


def _as_text(value: Json) -> str:
    if isinstance(value, list | dict):
        return "\n".join(filter(None, map(_as_text, value.values() if isinstance(value, dict) else value)))
    return "" if value is None else str(value)


@dataclass(frozen=True, kw_only=True)
class ScoredPassage:
    """A passage that a search found."""

    index: str
    id: str
    score: float
    title: str
    text: str
    columns: str = ""
    """A record's other fields, as one line."""
    source: dict[str, Any] = field(default_factory=dict)
    """The document's `_source`, without its vector and turnlog's bookkeeping."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """What `Access` needs in order to find the document again."""
    similarity: float | None = None
    """The cosine between the query and the passage, where it is known."""

    @property
    def full_text(self) -> str:
        """What a model or a quotation may use."""
        return with_columns(self.text, self.columns)

    def as_source(self) -> Source:
        noted = self.provenance | ({COLUMNS: self.columns} if self.columns else {})
        return Source(
            index=self.index,
            document_id=self.id,
            title=self.title,
            text=self.text,
            score=self.score,
            attributes=noted or None,
        )


@dataclass(frozen=True, kw_only=True)
class Results:
    """The passages that a search found, best first, and what it learnt on the way."""

    hits: tuple[ScoredPassage, ...]
    query: str
    """What was in effect searched for: the question, and the earlier questions that steered it."""
    flags: tuple[str, ...] = ()
    """`keywords_only` if no vectors took part; `not_reranked` if the reranker failed."""
    timings: dict[str, float] = field(default_factory=dict)
    """Seconds."""
    rarity: dict[str, float] = field(default_factory=dict)
    """For each stem of the question, from 0 (in every passage that the caller may read) to 1 (in none)."""
    context: str = ""
    """The earlier questions that steered the search."""
    language: str = ""
    """Of the best hits, for comparing their words with the question's. Empty if unknown."""
    searched: int = 0
    """How many passages the caller may read, where that is known."""
    vector: tuple[float, ...] = ()
    """What the index's embedder made of the query, if it took part."""
    relevance: float | None = None
    """How surely the best passage answers, on the scale of the built-in cross-encoder's logits, if that took part."""

    @property
    def sources(self) -> tuple[Source, ...]:
        return tuple(hit.as_source() for hit in self.hits)
