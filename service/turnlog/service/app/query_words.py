"""The words of a query by which turns are recalled. Pure."""

import re
import unicodedata

from turnlog.agents.retrieval.languages import language_of
from turnlog.agents.retrieval.words import content_words, keywords, most_terms, stem

# Each term becomes six clauses, and OpenSearch takes 1,024 in a query.
_MOST_TERMS = 64
_LONGEST_WORD = 60
# The analyzer always parts words at these. It may keep `user_id`, `3.5` and `O'Neil` whole.
_SEPARATORS = re.compile(r"[-–—/\\@+=&|()\[\]{}<>]+")
_UNSPACED = ("chinese", "japanese", "thai", "lao", "myanmar", "khmer")


def query_words(text: str) -> list[str]:
    """In order and each once, without function words unless it has no others. Of too many, the longest are kept."""
    spaced = _SEPARATORS.sub(" ", unicodedata.normalize("NFC", text))
    distinct: dict[tuple[str, ...], str] = {}
    for word in keywords(spaced) or spaced.split() or [text]:
        for part in _parts(unicodedata.normalize("NFC", word)):
            distinct.setdefault(tuple(map(stem, content_words(part))) or (part.lower(),), part[:_LONGEST_WORD])
    kept, terms = set(), 0
    for word in sorted(distinct.values(), key=len, reverse=True):
        if terms + (more := max(1, most_terms(word))) <= _MOST_TERMS:
            kept.add(word)
            terms += more
    return [word for word in distinct.values() if word in kept]


def _parts(word: str) -> list[str]:
    """The index holds these scripts as pairs of letters, and a whole run of them would match by any one pair."""
    scripts = {language_of(letter) for letter in set(word) if not letter.isascii()}
    if "korean" in scripts:
        return [stem(part) for part in content_words(word)] or [word]
    return (content_words(word) or [word]) if scripts.intersection(_UNSPACED) else [word]
