"""The citation filter, over three passages."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.agents.generation.citations import CitationFilter, without_citations


def filtered(fragments):
    citations = CitationFilter(3)
    return "".join(map(citations.feed, fragments)) + citations.finish(), sorted(citations.cited), citations.dropped


@pytest.mark.parametrize(
    ("text", "kept", "cited"),
    [
        ("One [1]. Two [4]. Three [99]", "One [1]. Two. Three", [1]),
        ("One [9][2] and two.[1, 7; 3]", "One [2] and two.[1][3]", [1, 2, 3]),
        ("One [1][9], two [2] [8].", "One [1], two [2].", [1, 2]),
        ("It is so. [9] And more.", "It is so. And more.", []),
        ("`a [7]` and\n```\nb [8]\n```\nc [9]", "`a [7]` and\n```\nb [8]\n```\nc", []),
        ("~~~\na [8]\n~~~\n- Soon\n    - in ~5 days [9]", "~~~\na [8]\n~~~\n- Soon\n    - in ~5 days", []),
        ("A stray ` here\nB [9]", "A stray ` here\nB", []),
        ("Five days【1†source】 or six【9†source】.", "Five days[1] or six.", [1]),
        ("Five days [Source 2] or six [doc7], or so【4:0†a.pdf】.", "Five days [2] or six, or so.", [2]),
        ("需要五天【2】。或者六天[9]。", "需要五天[2]。或者六天。", [2]),
    ],
)
def test_a_citation_of_something_not_retrieved_is_dropped(text, kept, cited):
    assert filtered([text]) == filtered(text) == (kept, cited, True)


@pytest.mark.parametrize(
    ("text", "cited"),
    [
        ("a value in [0, 255] [1].", [1]),
        ("Read channels[0], then m[7][8] or f(x)[9].", []),
        ("Der Bereich [1, 100] gilt, die Form [3, 4].", []),
        ("~~~\nprint(a) [8]\n~~~\nSo [1].", [1]),
        ("Write:\n\n    x = y [7]\n\tf(x) [8]\n", []),
        ("Die Antwort lautet [5]. Возьмите список [7].", []),
        ("The list is [1, 2, 3].", []),
        ("The default is [5]. It returns [0]. Set x = [7].", []),
        ("Hit [5] to go on, on pages [10-20].", []),
        ("Done. [0, 255] is the range, and [1] [7, 8] too.", [1]),
        ("[7] Smith\n1. [8]\n- [9]\nSee [4](http://a.test).", []),
        ("Smith [2019] UKSC, [sic], [-1, 1], [1.5, 2], [[4, 5], [6, 7]] and [1", []),
        ("It takes five days [1, 2], as said in [3].", [1, 2, 3]),
    ],
)
def test_what_an_answer_says_is_never_changed(text, cited):
    assert filtered([text]) == filtered(text) == (text, cited, False)


@given(st.lists(st.text("[]【】†19, a.\n`~=\t", max_size=4), max_size=12))
def test_the_result_does_not_depend_on_how_the_text_arrives(fragments):
    assert filtered(fragments) == filtered(["".join(fragments)])


@given(st.text("[]019, a.\n", max_size=30))
def test_nothing_but_numbers_in_brackets_is_ever_removed(text):
    def words(text):
        return re.sub(r"\[[\d, ]*\]| ", "", text)

    assert words(filtered([text])[0]) == words(text)


def test_an_earlier_answer_is_shown_without_its_citations_and_with_its_values():
    text = "Use a[1] in [0, 255] [1], daily [1, 2] and so.[2][3]"
    assert without_citations(text, 3) == "Use a[1] in [0, 255], daily and so."
