from datetime import UTC, datetime

from turnlog.events.domain import items
from turnlog.events.domain import model as m
from turnlog.events.domain.transcript import begun_by
from turnlog.projector.projections.changes import weight


def test_a_short_question_weighs_what_the_history_that_it_carries_does():
    carried = items.label_for([items.message("assistant", "x" * 100_000), items.message("user", "And?")])
    at = {"conversation_id": "c", "number": 2, "occurred_at": datetime(2030, 1, 1, tzinfo=UTC)}
    assert weight(begun_by(m.QuestionAsked(**at, text="And?", extensions=carried))) > 100_000
