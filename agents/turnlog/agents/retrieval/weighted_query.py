"""How earlier turns steer a search when no model rewrites the question."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from turnlog.agents.retrieval.embedders import Vector, unit
from turnlog.agents.retrieval.small_talk import small_talk_reply
from turnlog.agents.retrieval.words import content_words
from turnlog.events.domain.transcript import Interaction

_TURNS, _TURNS_FOR_A_SUBJECT = 4, 10
_DECAY = 0.6
# A question of so few words, such as "running shoes", leans more on those before it.
_FEW_WORDS, _LEANING_IF_FEW = 2, 1.4
_LONGEST = 2000


@dataclass(frozen=True)
class EarlierTurn:
    """An earlier turn that is not a stored interaction."""

    input: str
    response: str = ""


@dataclass(frozen=True)
class WeightedQuery:
    """A question with the questions before it, which count for less the older they are."""

    texts: tuple[tuple[str, float], ...]
    """What to search for, each with its weight. The question comes first."""
    earlier: tuple[str, ...] = ()
    """The questions that may say what this one is about, latest first. They go back further than `texts`."""

    @property
    def question(self) -> str:
        return self.texts[0][0]

    @property
    def context(self) -> str:
        """The earlier questions. Answers stay out of it, because it is recorded and they may be withheld later."""
        return " / ".join(reversed(dict.fromkeys(text for text, _ in self.texts[1:])))

    @property
    def query(self) -> str:
        return f"{self.question} (after: {self.context})" if self.context else self.question

    def about(self, subject: str, weight: float) -> "WeightedQuery":
        """With the subject as its last text. If it is among the texts already, the two weights add up."""
        return replace(self, texts=(*self.texts, (subject, weight)))

    def vector(self, parts: Sequence[Vector]) -> Vector:
        """From a vector for each of `texts`."""
        weights = [weight for _, weight in self.texts]
        return unit([sum(map(operator.mul, column, weights)) for column in zip(*parts, strict=True)])


def weighted_query(question: str, earlier: Sequence[Interaction | EarlierTurn], earlier_weight: float) -> WeightedQuery:
    question = _searchable(question)
    steering = [turn.input for turn in reversed(earlier) if turn.input.strip() and not small_talk_reply(turn.input)]
    asked = [_searchable(text) for text in steering[:_TURNS_FOR_A_SUBJECT]]
    is_short = len(content_words(question)) <= _FEW_WORDS
    last = earlier_weight * (_LEANING_IF_FEW if is_short else 1)
    weighted = [(text, last * _DECAY**age) for age, text in enumerate(asked[:_TURNS])]
    return WeightedQuery(((question, 1.0), *weighted), earlier=tuple(asked))


def _searchable(text: str) -> str:
    """Bounded, and without the lone surrogates that a tokenizer refuses."""
    return text[:_LONGEST].encode(errors="replace").decode()
