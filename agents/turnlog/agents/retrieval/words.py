"""Words and sentences, for searching by keywords and for quoting an answer without a model."""

import re
import unicodedata
from functools import lru_cache

import snowballstemmer

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|(?:[^\\W_{_UNSPACED}]|[\u0900-\u0dff])+")
_ACRONYM = re.compile(r"\b(?!OK)[A-Z]\.?[A-Z]")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][rst]\.)(?<!\b\d\.)\s+(?=[^a-z\s])|(?<=[。！？])")

_FUNCTION_WORDS = """
    a about again all also am an and any anything are as at be because been being both but by can could d did didn do
    does doesn doing don each else explain for from get give had has have having he hello her here hers hi him his how
    i if in into is isn it its just know let like ll m many may me mean meant might more much must my need no not of oh
    ok okay on one or other our please re s she should so some such t tell than thank thanks that the their them then
    there these they this those to too us ve very want was we well were what when where whether which while who whom
    whose why will with would yes you your
"""
_SKIPPED = frozenset(_FUNCTION_WORDS.split())


def content_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(unicodedata.normalize("NFC", text).lower()) if word not in _SKIPPED]


def keywords(text: str) -> list[str]:
    """The words worth searching for, uncut: `user_id` and `3.5` are the index's analyzer's to split, or not."""
    shouted = text.isupper()
    words = [word for word in text.split() if content_words(word) or (not shouted and _ACRONYM.search(word))]
    # An analyzer takes "é" as one character and as two for different letters, and files come in both forms.
    return [form for word in words for form in dict.fromkeys(unicodedata.normalize(f, word) for f in ("NFC", "NFD"))]


def most_terms(word: str) -> int:
    """At most how many terms an analyzer of words makes of it."""
    return len(_WORD.findall(word)) + sum(not character.isascii() and not character.isalnum() for character in word)


@lru_cache(maxsize=65536)
def stem(word: str) -> str:
    return str(snowballstemmer.stemmer("english").stemWord(word))


def stems(text: str) -> set[str]:
    return {stem(word) for word in content_words(text)}


def sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]
