import pytest

from turnlog.events.domain import limits, submissions
from turnlog.events.domain import model as m
from turnlog.events.domain.usage import USAGE_LABEL, Spend, label_for, spends_of, unaccounted


def answer(**fields):
    return m.QuestionAnswered(conversation_id="c", question_id="q", text="", agent="a", model="m", **fields)


def test_a_label_stands_in_place_of_an_answers_own_usage():
    spends = (Spend(agent="a", model="small", prompt_tokens=1), Spend(agent="b", model="large", prompt_tokens=2))
    assert spends_of(answer(usage={"prompt_tokens": 3}, extensions=label_for(spends))) == spends


@pytest.mark.parametrize("label", ["", "{", "{}", '[{"prompt_tokens": -1}]', '[{"model": "\\ud800"}]', "[" * 9999])
def test_a_label_that_cannot_be_read_is_passed_over(label):
    found = spends_of(answer(usage={"input_tokens": 3, "tool_calls": 9}, extensions={USAGE_LABEL: label}))
    assert found == (Spend(agent="a", model="m", prompt_tokens=3),)


def test_no_count_or_name_is_more_than_the_indices_can_hold():
    (spend,) = spends_of(answer(extensions={USAGE_LABEL: f'[{{"model": "{"m" * 5000}", "model_calls": {10**30}}}]'}))
    assert (len(spend.model), spend.model_calls) == (256, 1 << 40)
    assert spends_of(answer(usage={"prompt_tokens": -5})) == ()


def test_only_what_an_agent_reports_beyond_the_known_calls_is_added():
    known = [Spend(model="small", prompt_tokens=30, completion_tokens=9)]
    assert unaccounted([Spend(prompt_tokens=100, completion_tokens=5)], known) == (Spend(prompt_tokens=70),)


@pytest.mark.parametrize(
    "fields", [{"score": 1.01}, {"score": float("nan")}, {"score": True}, {"comment": "x" * 10_001}]
)
def test_bad_feedback_from_the_inbox_is_refused_by_name(fields):
    given = {"type": "feedback", "conversation_id": "c", "interaction_number": 2, "score": 0} | fields
    with pytest.raises(limits.Invalid, match=next(iter(fields))):
        submissions.from_json(given)
