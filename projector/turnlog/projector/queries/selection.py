"""Choosing interactions by their score and attributes, alike in a search and among those read from a log. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Json
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.projections.history import LONGEST_TERM, attribute_terms, indexed_terms

Attributes = Mapping[str, Json] | Sequence[str]
"""As an object, or as terms such as `user.plan=pro`."""

_MOST_ATTRIBUTES = 50


@dataclass(frozen=True)
class Selection:
    """With either bound on the score, only interactions that have feedback. Both bounds are included."""

    min_score: float | None = None
    max_score: float | None = None
    terms: tuple[str, ...] = ()

    @classmethod
    def of(cls, min_score: float | None, max_score: float | None, attributes: Attributes | None) -> Self:
        for name, score in (("min_score", min_score), ("max_score", max_score)):
            if score is not None and not -1 <= score <= 1:
                raise Refused("invalid_field", f"{name} must be between -1 and 1")
        if min_score is not None and max_score is not None and min_score > max_score:
            raise Refused("invalid_field", "min_score is above max_score")
        if isinstance(attributes, Mapping):
            attributes = list(attribute_terms(dict(attributes)))
        terms = (attributes,) if isinstance(attributes, str) else tuple(attributes or ())
        if len(terms) > _MOST_ATTRIBUTES:
            raise Refused("invalid_field", f"attribute may be given at most {_MOST_ATTRIBUTES} times")
        if not all("=" in term and len(term) <= LONGEST_TERM for term in terms):
            raise Refused("invalid_field", f"attribute must be KEY=VALUE, in at most {LONGEST_TERM:,} characters")
        return cls(min_score, max_score, terms)

    @property
    def is_everything(self) -> bool:
        return self == Selection()

    def clauses(self) -> list[dict[str, Any]]:
        bounds = {name: at for name, at in (("gte", self.min_score), ("lte", self.max_score)) if at is not None}
        scored = [{"range": {"feedback.score": bounds}}] if bounds else []
        return [*scored, *({"term": {"attribute_terms": term}} for term in self.terms)]

    def matches(self, item: Interaction) -> bool:
        if (self.min_score, self.max_score) != (None, None):
            low, high = (
                -1 if self.min_score is None else self.min_score,
                1 if self.max_score is None else self.max_score,
            )
            if item.feedback is None or not low <= item.feedback.score <= high:
                return False
        return not self.terms or set(self.terms) <= set(indexed_terms(item.attributes))
