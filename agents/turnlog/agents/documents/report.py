"""What a run of `ingest` did, and the advice that follows from what it saw."""

from collections import Counter
from dataclasses import dataclass, field

from turnlog.agents.retrieval.config import MULTILINGUAL_EMBEDDER, EmbedderConfig
from turnlog.agents.retrieval.languages import ENGLISH

_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class Problem:
    """A file or a record that did not go in."""

    file: str
    reason: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.reason}"


@dataclass
class Report:
    """`added`, `updated`, `unchanged`, `removed` and `embedded` count passages."""

    index: str
    files: int = 0
    documents: int = 0
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    embedded: int = 0
    problems: list[Problem] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def passages(self) -> int:
        return self.added + self.updated + self.unchanged


def language_advice(
    seen: Counter[str], index: str, *, embedder: EmbedderConfig | None, reads_any_language: bool
) -> list[str]:
    """`seen` counts passages by their language."""
    advice = []
    if not reads_any_language and (others := _others(seen, (ENGLISH,))):
        advice.append(
            f"{others}, and {index} was made when every text was taken for English. "
            "To find words in all their forms, ingest into a new index."
        )
    if embedder and embedder.languages and (others := _others(seen, embedder.languages)):
        advice.append(
            f"{others}, which {embedder.model} does not understand, so they are found by keywords only. "
            f"To find them by meaning, ingest into a new index with --embedder {MULTILINGUAL_EMBEDDER}."
        )
    return advice


def _others(seen: Counter[str], known: tuple[str, ...]) -> str:
    """Says how much is in other languages than these. Empty if that is little."""
    others = Counter({language: count for language, count in seen.items() if language not in ("", *known)})
    if others.total() <= _NOTABLE_SHARE * seen.total():
        return ""
    names = ", ".join(language.title() for language, _ in others.most_common(3))
    return f"About {others.total() / seen.total():.0%} of the passages seem to be in another language ({names})"
