"""Filling and checking a template."""

import re

import pytest

from turnlog.agents.prompts import Template
from turnlog.agents.search.templates import ANSWER
from turnlog.events.domain.errors import Refused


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
