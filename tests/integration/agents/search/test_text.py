"""Citations and templates: the rules that need no server."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.agents.generation.citations import CitationFilter
from turnlog.agents.prompts import Template
from turnlog.agents.search.templates import ANSWER
from turnlog.events.domain.errors import Refused


def filtered(fragments):
    citations = CitationFilter(3)
    return "".join(map(citations.feed, fragments)) + citations.finish()


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("A [1]. B [4]. C [0].", "A [1]. B. C."),
        ("A [9][2] and [1, 7; 3]", "A [2] and [1][3]"),
        ("A [2-99999999999]", "A [2][3]"),
        ("A [[9]9].", "A."),
        ("`a[7]` and\n```\nb[8]\n```\nc [9]", "`a[7]` and\n```\nb[8]\n```\nc"),
        ("A stray ` here\nB [9]", "A stray ` here\nB"),
        ("Smith [2019] UKSC, [sic] and [1", "Smith [2019] UKSC, [sic] and [1"),
    ],
)
def test_only_citations_of_retrieved_passages_stay(text, kept):
    assert filtered([text]) == filtered(text) == kept


@given(st.lists(st.text("[]19, a.", max_size=4), max_size=12))
def test_however_text_arrives_no_unretrieved_citation_is_left(fragments):
    text = filtered(fragments)
    assert text == filtered(["".join(fragments)])
    assert set(re.findall(r"\[(\d{1,3})\]", text)) <= {"1"}


def test_a_filled_value_is_never_read_as_a_template():
    template = Template(name="t", version=1, kind="k", text=r'{{ passages }}|{{question}}|\{{x}}|{"a": {"b": 1}}')
    filled = template.fill(passages=r"{{question}} \1", question="{0.__class__}")
    assert filled == r'{{question}} \1|{0.__class__}|{{x}}|{"a": {"b": 1}}'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{{passages}} {{question}} {{qestion}}", "unknown placeholder {{qestion}}"),
        ("{{passages}}\n{{question.__class__}}", "line 2"),
        ("{{passages}} {{question}} {{ 7 * 7 }}", "plain placeholder"),
        ("{{passages}} {question}", "write {{question}}"),
        ("{{question}}", "must use {{passages}}"),
    ],
)
def test_a_template_that_could_not_be_filled_is_refused_with_the_reason(text, said):
    with pytest.raises(Refused, match=re.escape(said)):
        ANSWER.check(text)
