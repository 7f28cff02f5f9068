"""Words broken at the end of a line. "reim-bursement" loses its hyphen and "long-term" keeps it. Pure.

With no dictionary that is sometimes a guess, so the other spelling is kept too, for search alone.
"""

import re
from collections.abc import Iterator

_LETTERS = r"[^\W\d_]"
_BROKEN = re.compile(rf"(?<!{_LETTERS})({_LETTERS}{{1,40}}+)([-\u2010\u00ad]) *\n{{1,2}}({_LETTERS}++)")
_WORD = re.compile(rf"{_LETTERS}+")
_COMPOUND = re.compile(rf"(?<!{_LETTERS})(?=({_LETTERS}++-{_LETTERS}++))")

# The usual halves of English compounds.
_FIRST_HALVES = """
    all anti best cost cross double eight first five four free full half high large last long low nine non off old one
    open part real same second self seven short single six small third three twenty thirty forty fifty two user well
"""
_SECOND_HALVES = """
    and based day driven end free friendly hour in level like line made month of off old on only oriented out owned
    party quality related scale site specific term the time to up week wide year
"""
_HALVES = frozenset(_FIRST_HALVES.split()), frozenset(_SECOND_HALVES.split())

Spellings = tuple[tuple[str, str], ...]
"""Pairs of a word as the text has it, and as it might be meant."""


def rejoined(pages: list[str]) -> Iterator[tuple[str, Spellings]]:
    """Each page with its broken words made whole. How the document spells a word elsewhere decides."""
    vocabulary: set[str] = set()
    for page in pages:
        unbroken = _BROKEN.sub(" ", page).lower()
        vocabulary.update(_WORD.findall(unbroken), _COMPOUND.findall(unbroken))
    for page in pages:
        yield _page_rejoined(page, vocabulary)


def _page_rejoined(page: str, vocabulary: set[str]) -> tuple[str, Spellings]:
    spellings: dict[str, str] = {}

    def whole(found: re.Match[str]) -> str:
        first, hyphen, second = found.groups()
        joined, hyphenated = first + second, f"{first}-{second}"
        in_a_compound = page[found.start() - 1 : found.start()] == "-" or page.startswith("-", found.end())
        keeps = hyphen != "\u00ad" and _keeps_hyphen(first, second, in_a_compound, vocabulary)
        chosen, other = (hyphenated, joined) if keeps else (joined, hyphenated)
        spellings[chosen] = other
        return chosen

    return _BROKEN.sub(whole, page).replace("\u00ad", ""), tuple(spellings.items())


def _keeps_hyphen(first: str, second: str, in_a_compound: bool, vocabulary: set[str]) -> bool:
    starts_a_name = second[0].isupper() and not (first + second).isupper()
    first, second = first.lower(), second.lower()
    if f"{first}-{second}" in vocabulary:
        return True
    if first + second in vocabulary:
        return False
    are_words = min(len(first), len(second)) > 2 and {first, second} <= vocabulary
    return starts_a_name or in_a_compound or are_words or len(first) == 1 or first in _HALVES[0] or second in _HALVES[1]
