"""What earlier questions add to a search."""

import pytest

from turnlog.agents.retrieval.weighted_query import EarlierTurn, weighted_query

QUESTION = "Is there a cheap vaccine for it now?"
LAST_FOUR = "turn 4 / turn 3 / turn 2 / turn 1"


def after(turns):
    return weighted_query(QUESTION, [EarlierTurn(f"turn {age}") for age in range(turns, 0, -1)], 0.25)


def test_four_questions_steer_and_six_more_may_be_the_subject():
    assert after(500).query == f"{QUESTION} (after: {LAST_FOUR})"
    assert after(500).earlier == tuple(f"turn {age}" for age in range(1, 11))


@pytest.mark.parametrize(("subject", "context"), [("turn 7", f"turn 7 / {LAST_FOUR}"), ("turn 2", LAST_FOUR)])
def test_the_subject_is_recorded_once_and_in_its_place(subject, context):
    assert after(7).about(subject, 0.3).context == context


def test_a_subject_that_steers_already_has_both_weights():
    asked, earlier = after(1).about("turn 1", 0.3).vector([[1.0, 0.0], [0.0, 1.0], [0.0, 1.0]])
    assert earlier / asked == pytest.approx(0.55)
