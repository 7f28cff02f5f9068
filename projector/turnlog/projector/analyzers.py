"""How OpenSearch splits text of any language into terms, for history and for documents. It needs no plugin.

A text field is indexed twice. The field itself holds one stem for each word: the stemmers of different scripts leave
each other's words alone, so they run in a chain, and Latin letters are taken for English. Its subfield `forms` holds
looser terms, which count for less: the stems that the other languages written in Latin letters would give, and single
Chinese and Japanese characters.
"""

import unicodedata
from collections.abc import Iterable
from typing import Any

FORMS = "forms"
FORMS_WEIGHT = 0.3

_FORMS_FIELD = {
    "type": "text",
    "analyzer": "turnlog_foreign_forms",
    "search_analyzer": "turnlog_forms",
    # A loose match scores alike in every text, so that no short one with 海上 outranks a long one with 上海.
    "norms": False,
    "index_options": "docs",
}
TEXT: dict[str, Any] = {"type": "text", "analyzer": "turnlog_words", "fields": {FORMS: _FORMS_FIELD}}
"""The mapping of a text field, in an index whose settings hold `analysis()`."""

# Each language that an index may name, with OpenSearch's name for the stemmer that suits it.
_LATIN_STEMMERS = {
    **{name: f"light_{name}" for name in ("french", "german", "italian", "portuguese", "spanish")},
    **{name: name for name in ("basque", "catalan", "czech", "danish", "dutch", "english", "estonian", "finnish")},
    **{name: name for name in ("galician", "hungarian", "indonesian", "irish", "latvian", "lithuanian")},
    **{name: name for name in ("norwegian", "romanian", "swedish", "turkish")},
}
_OTHER_STEMMERS = ("arabic", "armenian", "bengali", "greek", "hindi", "russian")
_WITHOUT_STEMMER = ("chinese", "hebrew", "japanese", "korean", "persian", "polish", "thai", "ukrainian", "vietnamese")
LANGUAGES = tuple(sorted((*_LATIN_STEMMERS, *_OTHER_STEMMERS, "bulgarian", *_WITHOUT_STEMMER)))

# Tried side by side on every word of the `forms` subfield. Czech's also serves Polish and Slovak.
_FORMS_LANGUAGES = (
    *("czech", "dutch", "finnish", "french", "german", "hungarian", "italian"),
    *("norwegian", "portuguese", "romanian", "spanish", "swedish", "turkish"),
)

# An English sentence is kept out of `forms`, where German's stemmer would make "care" a form of "car".
_ENGLISH_WORDS = "the|and|you|your|with|that|this|what|which|how|from|have|it|not|there|they|would|should"
_ENGLISH_SENTENCE = rf"(?i)(?<![^.!?\n])[\x00-\u024f\u2000-\u206f&&[^.!?\n]]*?\b(?:{_ENGLISH_WORDS})\b[ -~&&[^.!?]]*"
# Thai, Lao, Burmese and Khmer have no spaces and no built-in dictionary, so each pair of letters is a term.
_UNSPACED_LETTER = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff&&\p{L}]\p{M}*"
# Accents typed as separate characters, Hebrew's vowel points, soft hyphens and invisible joiners.
_MARKS = r"[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u00ad\u200c-\u200f\u2060\ufeff]"
_HEBREW_PREFIXES = r"^\u05d5?[\u05d1\u05db\u05dc\u05de\u05e9]?\u05d4?(?=[\u05d0-\u05ea]{3})"


def searched(fields: Iterable[str]) -> list[str]:
    """The `fields` of a `multi_match` of type `most_fields` over these `TEXT` fields."""
    return [path for name in fields for path in (name, f"{name}.{FORMS}^{FORMS_WEIGHT}")]


def analysis(language: str = "", *, stop_words: bool = False) -> dict[str, Any]:
    """An index's `analysis` setting. With `stop_words`, the commonest words of its language cannot be searched for."""
    latin = language if language in _LATIN_STEMMERS else "english"
    cyrillic = "bulgarian" if language == "bulgarian" else "russian"
    stemmers = {name: name for name in _OTHER_STEMMERS} | {"russian": cyrillic}
    stemmers |= {name: _LATIN_STEMMERS[name] for name in (latin, *_FORMS_LANGUAGES)}
    filters: dict[str, Any] = {
        **{f"stem_{name}": {"type": "stemmer", "language": stemmer} for name, stemmer in stemmers.items()},
        # Greek's lower case also drops its accents, and treats other scripts as the plain filter does.
        "lower_case": {"type": "lowercase", "language": "greek"},
        "possessives": {"type": "stemmer", "language": "possessive_english"},
        "elisions": {"type": "elision", "articles": ["c", "d", "j", "l", "m", "n", "qu", "dell", "all", "nell", "un"]},
        "stop_words": {"type": "stop", "stopwords": f"_{latin}_" if stop_words else "_none_"},
        "hebrew_prefixes": {"type": "pattern_replace", "pattern": _HEBREW_PREFIXES, "replacement": ""},
        "every_stem": {"type": "multiplexer", "filters": [*map(_branch, _FORMS_LANGUAGES), "hebrew_prefixes"]},
    }
    char_filters = {
        "plain_letters": {"type": "mapping", "mappings": _plain_letters()},
        "no_marks": _replacement(_MARKS, ""),
        "no_english": _replacement(_ENGLISH_SENTENCE, ""),
        "letter_pairs": _replacement(f"({_UNSPACED_LETTER})(?=({_UNSPACED_LETTER}))", "$1$2 "),
    }
    spelling = ["cjk_width", "possessives", "lower_case", "decimal_digit", "elisions"]
    scripts = ["arabic_normalization", "persian_normalization", "indic_normalization", "hindi_normalization"]
    scripts += [f"stem_{name}" for name in _OTHER_STEMMERS]
    # English has no accents of its own, so they go first: "cafés" then ends as "cafes" does.
    latin_stem = ["asciifolding", "stem_english"] if latin == "english" else [f"stem_{latin}", "asciifolding"]
    words = [*spelling, "stop_words", *scripts, *latin_stem, "cjk_bigram"]
    forms = [*spelling, "stop", "every_stem", "asciifolding", "remove_duplicates"]
    letters = ["plain_letters", "no_marks"]
    analyzers = {
        "turnlog_words": _analyzer([*letters, "letter_pairs"], words),
        "turnlog_forms": _analyzer(letters, forms),
        "turnlog_foreign_forms": _analyzer(["no_english", *letters], forms),
    }
    return {"char_filter": char_filters, "filter": filters, "analyzer": analyzers}


def _branch(language: str) -> str:
    before = {"czech": "asciifolding", "german": "german_normalization", "turkish": "apostrophe"}.get(language)
    return f"{before}, stem_{language}" if before else f"stem_{language}"


def _analyzer(char_filters: list[str], filters: list[str]) -> dict[str, Any]:
    return {"type": "custom", "char_filter": char_filters, "tokenizer": "standard", "filter": filters}


def _replacement(pattern: str, replacement: str) -> dict[str, str]:
    return {"type": "pattern_replace", "pattern": pattern, "replacement": replacement}


def _plain_letters() -> list[str]:
    """The part of Unicode's normalisation that no built-in filter does."""
    arabic_shapes = map(chr, (*range(0xFB50, 0xFBB2), *range(0xFBFC, 0xFC00), 0xFDF2, *range(0xFE80, 0xFEFD)))
    rules = [f"{shape}=>{unicodedata.normalize('NFKC', shape)}" for shape in arabic_shapes]
    # Cyrillic, Arabic and kana letters that macOS stores as a base and a mark.
    for letter in map(chr, (0x419, 0x439, 0x407, 0x457, *range(0x622, 0x627), *range(0x304C, 0x30FB))):
        if (parts := unicodedata.normalize("NFD", letter)) != letter:
            rules.append(f"{parts}=>{letter}")
    return [*rules, "ё=>е", "Ё=>Е", "\u2019=>'"]
