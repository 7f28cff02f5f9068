"""The rules of pauses, with no servers."""

from datetime import UTC, datetime, timedelta

import pytest

from turnlog.events.domain import approvals, rules, submissions
from turnlog.events.domain import model as m
from turnlog.events.domain.forks import ForkCopier
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.transcript import apply
from turnlog.events.log import snapshots

REQUEST = {"calls": [{"tool": "refund", "arguments": {"order": "W1"}}]}


class Log:
    def __init__(self, name="c"):
        self.head, self.events, self.now = Head(name), [], datetime(2030, 1, 1, tzinfo=UTC)

    def submit(self, kind, source=None, /, **fields):
        """Gives a refusal's code, or else the event's number."""
        event = kind(conversation_id=self.head.conversation_id, event_id=f"e{self.head.version}", **fields)
        decision = rules.decide(self.head, event, self.now, rules.Policy(default_owner="ann"), source=source)
        if isinstance(decision, rules.Refusal):
            return decision.code
        self.events += decision.events
        # A head may be stored after any event, even between a decision and its question.
        for added in decision.events:
            self.head = snapshots.decode(snapshots.encode(snapshots.Snapshot(advance(self.head, [added])))).head
        assert self.head == decision.head
        return decision.number

    def ask(self, agent="shop", **fields):
        return self.submit(m.QuestionAsked, text="?", agent=agent, **fields)

    def answer(self, *flags, pause=None):
        details = None if pause is None else {"pause": pause}
        fields = {"question_id": self.head.queue[0].event_id, "flags": flags, "details": details}
        return self.submit(m.QuestionAnswered, text=".", **fields)

    def pause(self, **request):
        number = self.ask()
        self.answer("awaiting_approval", pause=REQUEST | request)
        return number

    def decide(self, number, actor="sam", **fields):
        approval_id = f"{self.head.conversation_id}.{number}"
        return self.submit(m.ApprovalDecided, approval_id=approval_id, decision="approve", actor=actor, **fields)

    def cancel(self, number):
        return self.submit(m.CancelRequested, question_id=self.events[number - 1].event_id)

    def approval(self, number):
        found = {}
        for event in self.events:
            apply(found, event)
        return found[number].approval


def test_a_pause_holds_no_turn_and_its_decision_queues_behind_what_was_asked_meanwhile():
    log = Log()
    paused = log.pause()
    assert (log.head.queue, rules.due(log.head, rules.Policy())) == ((), None)
    meanwhile = log.ask("other", groups=("eu",))
    log.now += timedelta(days=400)
    decided = log.decide(paused)
    queue = [(each.number, each.agent, each.resumes) for each in log.head.queue]
    assert queue == [(meanwhile, "other", ()), (decided + 1, "shop", (paused,))]
    assert (log.events[-1].text, log.events[-1].groups) == ("", ("eu",))
    state = log.approval(paused)
    assert (state.status, state.decided_by, state.resumed_as) == ("approved", "sam", f"c.{decided + 1}")
    assert (log.decide(paused, "sue"), log.cancel(paused)) == ("already_closed", "already_closed")


def test_a_question_that_pauses_again_resumes_all_its_earlier_ones():
    log = Log()
    first = log.pause()
    second = log.decide(first) + 1
    log.answer("awaiting_input", pause={})
    log.ask("")
    assert (log.head.queue[0].agent, log.head.queue[0].resumes, log.head.pauses) == ("shop", (first, second), ())


def test_the_log_must_be_able_to_say_who_decided():
    log = Log()
    for_staff, for_customer = log.pause(), log.pause(decider="customer")
    assert (log.decide(for_staff, ""), log.decide(for_customer, "sam")) == ("missing_field", "forbidden")
    log.decide(for_customer, "")
    assert log.approval(for_customer).decided_by == "ann"


def test_an_approval_expires_with_no_event():
    log = Log()
    early, late = log.pause(expires_in=60), log.pause(expires_in=61)
    log.now += timedelta(seconds=60)
    assert [log.approval(each).status_at(log.now) for each in (early, late)] == ["expired", "pending"]
    assert (log.decide(early), log.decide(late)) == ("expired", 6)


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (lambda log, number: log.cancel(number), "already_closed"),
        (lambda log, number: log.submit(m.InteractionRetracted, interaction_number=number), "not_found"),
        (lambda log, number: log.submit(m.ConversationCleared), "not_found"),
        (lambda log, number: log.submit(m.ConversationDeleted), "deleted"),
    ],
)
def test_what_is_cancelled_hidden_or_deleted_cannot_be_decided(end, code):
    log = Log()
    end(log, paused := log.pause())
    assert (log.decide(paused), log.head.pauses) == (code, ())


def test_a_pause_that_wins_the_race_with_a_cancel_awaits_nothing():
    log = Log()
    log.cancel(asked := log.ask())
    log.answer("awaiting_approval", pause=REQUEST)
    assert (log.approval(asked).status, log.decide(asked)) == ("cancelled", "already_closed")


def test_a_fork_keeps_who_decided_and_can_decide_nothing():
    source, fork = Log(), Log("f")
    source.submit(m.InteractionRetracted, interaction_number=source.submit(m.InteractionRecorded))
    source.decide(source.pause())
    source.answer("awaiting_approval", pause=REQUEST)
    fork.submit(m.ConversationForked, source.head, source_conversation_id="c")
    copier = ForkCopier(source.head, fork.head, None)
    fork.events, fork.head = fork.events + copier.copy(source.events), copier.head
    assert [(fork.approval(n).status, fork.approval(n).decided_by) for n in (2, 5)] == [
        ("approved", "sam"),
        ("copied", None),
    ]
    assert fork.decide(5) == "already_closed"


def test_a_decision_that_calls_itself_a_copy_or_names_another_conversation_decides_nothing():
    log = Log()
    paused = log.pause()
    assert log.decide(paused, copied=True) == "invalid_field"
    assert log.submit(m.ApprovalDecided, approval_id=f"d.{paused}", decision="approve", actor="sam") == "not_found"


def test_the_next_turn_is_the_reply_unless_it_is_another_agents():
    log = Log()
    first, _ = log.ask(), log.ask()
    log.answer("awaiting_input", pause={})
    assert log.head.queue[0].resumes == (first,)
    log.answer("awaiting_input", pause={})
    log.ask("other")
    log.answer()
    log.ask()
    assert log.head.queue[0].resumes == ()


def test_a_decisions_question_is_not_taken_for_the_reply_to_another():
    log = Log()
    paused, asking = log.pause(), log.ask()
    log.answer("awaiting_input", pause={})
    log.decide(paused)
    log.ask()
    log.answer()
    assert log.head.queue[0].resumes == (asking,)


@pytest.mark.parametrize("flag", ["awaiting_approval", "awaiting_input"])
def test_a_flag_alone_is_a_label_as_it_was_released(flag):
    log = Log()
    asked = log.ask()
    log.answer(flag)
    assert (log.head.pauses, log.approval(asked)) == ((), None)


def test_pending_approvals_are_bounded_and_expired_ones_make_room(monkeypatch):
    monkeypatch.setattr(approvals, "MOST_PENDING", 2)
    log = Log()
    log.pause(expires_in=1), log.pause(), log.ask()
    assert log.answer("awaiting_approval", pause=REQUEST) == "too_many_pauses"
    log.now += timedelta(seconds=1)
    assert log.answer("awaiting_approval", pause=REQUEST) == 7


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": "decision", "approval_id": "c.2", "decision": "yes"}, "decision must be approve or reject"),
        ({"type": "decision", "decision": "approve"}, "approval_id is missing"),
        ({"type": "decision", "approval_id": "c.2", "decision": "reject", "reason": "x" * 2001}, "reason is longer"),
        ({"details": {"pause": {}}}, "details.pause.calls: Field required"),
        ({"details": {"pause": REQUEST | {"decider": "boss"}}}, "details.pause.decider"),
        ({"details": {"pause": REQUEST | {"expires_in": 1e30}}}, "details.pause.expires_in"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(fields, cause):
    answer = {"type": "answer", "question_id": "q", "text": ".", "flags": ["awaiting_approval"]}
    with pytest.raises(submissions.limits.Invalid, match=cause):
        submissions.from_json({"conversation_id": "c"} | (fields if "type" in fields else answer | fields))
