"""Makes a follow-up stand alone without a language model, for the cross-encoder to read. English only. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from turnlog.agents.retrieval.hits import ScoredPassage
from turnlog.agents.retrieval.languages import ENGLISH
from turnlog.agents.retrieval.words import stems

_SUBJECT_WORDS = 3
_PASSAGES, _MOST_CHARACTERS = 10, 5000
# What a word gains from being in all the passages, and from being a name. Being in the last question gains it 1.
_IF_IN_ALL, _IF_A_NAME = 4.0, 2.0
_DECAY = 0.6
_WORD = re.compile(r"\w+")
# Not "IT", and not the start of "they're".
_PRONOUN = re.compile(r"\b(?:[Ii]ts?|[Hh](?:e|im|is|er)|[Ss]he|[Tt]he(?:y|m|ir))\b(?!['’])")


class _Mention(NamedTuple):
    age: int
    position: int
    word: str


def subject_words(question: str, earlier: Sequence[str], hits: Sequence[ScoredPassage]) -> str:
    """The few words of the earlier questions, given latest first, that most likely say what this one is about."""
    asked = stems(question, ENGLISH)
    passages = [stems(f"{hit.title} {hit.text}"[:_MOST_CHARACTERS], ENGLISH) for hit in hits[:_PASSAGES]]
    latest: dict[str, _Mention] = {}
    names = set()
    for age, text in enumerate(earlier):
        for position, word in enumerate(_WORD.findall(text)):
            if stem := min(stems(word, ENGLISH) - asked, default=""):  # A function word has none.
                latest.setdefault(stem, _Mention(age, position, word))
                if position and word[0].isupper():
                    names.add(stem)

    def worth(stem: str) -> float:
        share = sum(stem in passage for passage in passages) / (len(passages) or 1)
        return _IF_IN_ALL * share + _IF_A_NAME * (stem in names) + _DECAY ** latest[stem].age

    best = [latest[stem] for stem in sorted(latest, key=worth, reverse=True)[:_SUBJECT_WORDS]]
    return " ".join(each.word for each in sorted(best, key=lambda each: (-each.age, each.position)))


def completed(question: str, subject: str) -> str:
    """The question with its subject in place of its first pronoun, or else at its end."""
    if pronoun := _PRONOUN.search(question):
        return question[: pronoun.start()] + subject + question[pronoun.end() :]
    return f"{question.rstrip('?. ')} {subject}"
