"""Words and sentences in any script, for searching by keywords and for quoting an answer without a model.

`language` matters only to words in Latin letters, which are otherwise taken for English. Other scripts tell their own.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import snowballstemmer

from turnlog.agents.retrieval.languages import ENGLISH, function_words, language_of

_HAN = "\u3005\u3400-\u9fff\U00020000-\U0003134f"
_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_HANGUL = "\u1100-\u11ff\uac00-\ud7a3"
_SOUTHEAST_ASIAN = "\u0e01-\u0eff\u1000-\u1049\u1050-\u109f\u1780-\u17d3"
_UNSPACED = _HAN + _HIRAGANA + _KATAKANA + _SOUTHEAST_ASIAN
# `\w` leaves out the vowel signs of India's scripts. The two characters in the gap end sentences.
_SPACED_WORD = f"(?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+"
_RUN = re.compile(f"(?P<unspaced>[{_UNSPACED}]+)|{_SPACED_WORD}")
_TERM = re.compile(f"[{_UNSPACED}{_HANGUL}\uff66-\uff9f]|[^\\W_{_UNSPACED}{_HANGUL}\uff66-\uff9f]+")
_ACRONYM = re.compile(r"\b(?!OK)[A-Z]\.?[A-Z]")
# Soft hyphens, joiners, and the vowel points that Hebrew and Arabic mostly go without.
_IGNORED = re.compile("[\u00ad\u200c-\u200f\u2060\u0307\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f]")

# The function words of scripts without spaces. Hiragana after another script is an ending or a particle.
_UNSPACED_GRAMMAR = re.compile(
    f"(?<=[{_HAN}{_KATAKANA}])[{_HIRAGANA}]+|ですか?|ますか?|いくら|いつ|どこ|どの|どう|これ|それ|この|その|[はがをにのか]"
    "|[为為]什[么麼]|什[么麼]|怎[么麼][样樣]?|如何|多[长長][时時][间間]|多[少久]|哪[里裡儿个個些]?|[请請][问問]|可以|需要|是否"
    "|[的了吗嗎呢吧啊是在有和我你您他她它们們这這那何几幾]"
    "|อะไร|อย่างไร|เท่าไหร่|เท่าไร|ที่ไหน|เมื่อไร|ไหม|ครับ|ค่ะ|การ|ของ|และ|กี่"
)
_ONE_SCRIPT = re.compile(f"[{_HAN}]+|[{_HIRAGANA}]+|[{_KATAKANA}]+|[{_SOUTHEAST_ASIAN}]+")

_ARABIC_LETTERS = str.maketrans("أإآىةیک", "ااايهيك")
_ARABIC_AFFIXES = re.compile("^(?:[وف]?[بك]?ال|و?لل)(?=..)|(?<=..)(?:ات|ون|ين|ان|ها|يه|ه|ي)$")
_HEBREW_AFFIXES = re.compile("^ו?[בכלמש]?ה?(?=...)|(?<=...)(?:ים|ות|ה|ת)$")
_KOREAN_PARTICLE = re.compile("(?<=.)(?:에서|으로|[은는이가을를의에도로와과])$")
_LATIN_LETTERS = str.maketrans({"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ı": "i"})
_OTHER_SNOWBALLS = frozenset(("armenian", "greek", "hindi", "russian", "tamil"))
_LATIN_SNOWBALLS = frozenset(snowballstemmer.algorithms()) - _OTHER_SNOWBALLS - {"arabic", "persian"}

SENTENCE_MARKS = "。！？｡।॥؟۔։።፧။។\u037e"
"""Marks that end a sentence whatever follows them."""
_CLOSERS = "」』）”’»"
_SENTENCE_END = re.compile(
    # A full stop, but not that of an initial, a title, a list's number or an abbreviation such as "z. B.".
    r"(?<=[.!?])(?<!\b[A-ZА-Я]\.)(?<!\b[A-Z][rst]\.)(?<!\b\d\.)(?<!\s[a-zа-я]\.)\s+(?=[^a-zß-öø-ÿа-яёα-ω\s])"
    f"|(?<=[{SENTENCE_MARKS}])(?![{SENTENCE_MARKS}{_CLOSERS}])|(?<=[{SENTENCE_MARKS}][{_CLOSERS}])"
    f"|(?<=[{_HAN}{_HIRAGANA}][．!?])"
    # Greek asks with a semicolon, and Thai ends a sentence with a space.
    r"|(?<=[ά-ώ];)\s+|(?<=[\u0e01-\u0e4e]{12}) +(?=[\u0e01-\u0e4e]{6})"
)


def content_words(text: str, language: str = "") -> list[str]:
    """In lower case, without function words. Text without spaces gives its overlapping pairs of characters."""
    skipped = function_words(language)
    words: list[str] = []
    for run in _RUN.finditer(_IGNORED.sub("", unicodedata.normalize("NFKC", text).lower())):
        if run["unspaced"]:
            words += _unspaced_words(run[0])
        elif run[0] not in skipped:
            words.append(run[0])
    return words


def _unspaced_words(run: str) -> Iterator[str]:
    for part in _ONE_SCRIPT.findall(_UNSPACED_GRAMMAR.sub(" ", run)):
        letters: list[str] = []
        for character in part:
            if letters and unicodedata.category(character).startswith("M"):
                letters[-1] += character
            else:
                letters.append(character)
        yield from (first + second for first, second in pairwise(letters))
        if re.match(f"[{_HAN}]", part):  # Each of these can be a word by itself.
            yield from letters


def keywords(text: str) -> list[str]:
    """The words worth searching for, uncut: `user_id` and `3.5` are the index's analyzer's to split, or not."""
    shouted, language = text.isupper(), language_of(text)
    words = [word for word in text.split() if content_words(word, language) or (not shouted and _ACRONYM.search(word))]
    # An analyzer may take "é" as one character and as two for different letters, and files come in both forms.
    return [form for word in words for form in dict.fromkeys(unicodedata.normalize(f, word) for f in ("NFC", "NFD"))]


def most_terms(word: str) -> int:
    """At most how many terms an analyzer of words makes of it."""
    return len(_TERM.findall(word)) + sum(not character.isascii() and not character.isalnum() for character in word)


@lru_cache(maxsize=65536)
def stem(word: str, language: str = "") -> str:
    """What the forms of one of `content_words` have in common."""
    script = "" if word.isascii() else language_of(word)
    match script:
        case "arabic":
            return _ARABIC_AFFIXES.sub("", word.translate(_ARABIC_LETTERS))
        case "hebrew":
            return _HEBREW_AFFIXES.sub("", word)
        case "korean":
            # Most nouns and the roots of most verbs are two syllables long.
            return _KOREAN_PARTICLE.sub("", word)[:2]
        case _ if script in _OTHER_SNOWBALLS:
            return _snowball(word, script)
    if not unicodedata.name(word[0], "").startswith(("LATIN", "DIGIT")):
        return word
    if language == "portuguese":  # Its endings are told by their accents.
        return _without_accents(_snowball(word, language))
    if language in ("czech", "polish"):
        return re.sub("(?<=...)(?:ami|ach|ech|ow|om|em|ou|[aeiouy]+)$", "", _without_accents(word))
    return _snowball(_without_accents(word), language if language in _LATIN_SNOWBALLS else ENGLISH)


def _snowball(word: str, language: str) -> str:
    return str(snowballstemmer.stemmer(language).stemWord(word))


def _without_accents(word: str) -> str:
    parts = unicodedata.normalize("NFD", word.translate(_LATIN_LETTERS))
    return "".join(character for character in parts if not unicodedata.combining(character))


def stems(text: str, language: str = "") -> set[str]:
    return {stem(word, language) for word in content_words(text, language)}


def sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]
