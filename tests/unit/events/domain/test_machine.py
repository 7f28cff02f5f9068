"""Random submissions against the pure rules, checked against what the logs must then look like."""

from datetime import UTC, datetime, timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from turnlog.events.domain import codec, rules
from turnlog.events.domain import model as m
from turnlog.events.domain.forks import ForkCopier
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.transcript import apply

POLICY = rules.Policy(question_deadline=timedelta(seconds=60), max_waiting=5)
NAMES = ("a", "b", "c")
names, picks = st.sampled_from(NAMES), st.integers(0, 20)


def interactions(events):
    found = {}
    for event in events:
        apply(found, event)
    return found


class Conversations(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now, self.count = datetime(2030, 1, 1, tzinfo=UTC), 0
        self.heads = {name: Head(name) for name in NAMES}
        self.logs = {name: [] for name in NAMES}
        self.acknowledged = []

    def submit(self, kind, name, source=None, /, **fields):
        self.count += 1
        event = kind(conversation_id=name, event_id=f"e{self.count}", **fields)
        decision = rules.decide(self.heads[name], event, self.now, POLICY, source=source)
        if source and isinstance(decision, rules.Accepted):
            decision = self.with_copies(decision, source, event.through_number)
        assert not isinstance(decision, rules.Duplicate) or self.heads[name].deleted
        if isinstance(decision, rules.Accepted):
            assert not self.heads[name].deleted
            self.acknowledged.append((event, decision.number))
            self.apply(name, decision)
        return decision

    def apply(self, name, accepted):
        self.heads[name] = accepted.head
        self.logs[name] += [codec.decode(codec.encode(event)) for event in accepted.events]

    def with_copies(self, first, source, through):
        copier, log = ForkCopier(source, first.head, through), self.logs[source.conversation_id]
        copies = [copy for start in range(0, len(log), 3) for copy in copier.copy(log[start : start + 3])]
        last = rules.finish_fork(copier.head, self.now)
        return rules.Accepted([*first.events, *copies, *last.events], 1, last.head)

    def question(self, name, pick):
        asked = [event.event_id for event in self.logs[name] if isinstance(event, m.QuestionAsked)][-4:]
        return asked[pick % len(asked)] if asked else "none"

    @rule(name=names, if_busy=st.sampled_from(["queue", "queue", "reject", "interrupt"]))
    def ask(self, name, if_busy):
        self.submit(m.QuestionAsked, name, text="?", if_busy=if_busy)

    @rule(name=names)
    def record(self, name):
        self.submit(m.InteractionRecorded, name, input="in", response="out")

    @rule(name=names, pick=picks, kind=st.sampled_from([m.QuestionAnswered, m.QuestionCancelled]))
    def answer_any(self, name, pick, kind):
        question, turn = self.question(name, pick), rules.turn(self.heads[name])
        decision = self.submit(kind, name, question_id=question, text="!")
        assert isinstance(decision, rules.Accepted) == (turn is not None and turn.event_id == question)

    @rule(name=names, pick=picks)
    def cancel(self, name, pick):
        self.submit(m.CancelRequested, name, question_id=self.question(name, pick))

    @rule(name=names, pick=picks)
    def claim(self, name, pick):
        self.submit(m.StepRecorded, name, question_id=self.question(name, pick), step_id="s", kind="k", exclusive=True)

    @rule(name=names, pick=picks, kind=st.sampled_from([m.InteractionAmended, m.InteractionRetracted]))
    def change(self, name, pick, kind):
        self.submit(kind, name, interaction_number=pick % 8)

    @rule(name=names, pick=picks)
    def clear_or_delete(self, name, pick):
        self.submit(m.ConversationDeleted if pick == 7 else m.ConversationCleared, name)

    @rule(name=names)
    def intrude(self, name):
        if self.logs[name]:
            assert self.submit(m.QuestionAsked, name, text="?", owner="other").code == "not_owner"

    @rule(name=names, source=names, through=st.none() | picks)
    def fork(self, name, source, through):
        events, head = self.logs[source], None if self.heads[source].deleted else self.heads[source]
        decision = self.submit(m.ConversationForked, name, head, source_conversation_id=source, through_number=through)
        if isinstance(decision, rules.Accepted):
            kept = [item for item in interactions(events).values() if through is None or item.number <= through]
            copies = interactions(self.logs[name]).values()
            assert [(item.event_id, item.response) for item in copies] == [
                (item.event_id, item.response) for item in kept
            ]
            assert rules.turn(decision.head) is None

    @precondition(lambda self: self.acknowledged)
    @rule(pick=picks)
    def retry(self, pick):
        event, number = self.acknowledged[pick % len(self.acknowledged)]
        if not (state := self.heads[event.conversation_id]).deleted:
            assert state.events.with_id(event.event_id) == [number]
            earlier = self.logs[event.conversation_id][number - 1]
            assert rules.decide(state, event, self.now, POLICY, earlier) == rules.Duplicate(number)
            other = event.model_copy(update={"extensions": {"other": "content"}})
            assert rules.decide(state, other, self.now, POLICY, earlier).code == "id_conflict"

    @rule(seconds=st.sampled_from([1, 10, 100]))
    def time_passes(self, seconds):
        self.now += timedelta(seconds=seconds)
        for name in NAMES:
            if expired := rules.expire(self.heads[name], self.now, POLICY):
                self.apply(name, expired)
            assert (rules.due(self.heads[name], POLICY) or self.now + timedelta(1)) > self.now

    @invariant()
    def outcomes_come_once_and_in_the_order_of_the_questions(self):
        for name, log in self.logs.items():
            assert [event.number for event in log] == list(range(1, len(log) + 1))
            assert len({event.event_id for event in log}) == len(log)
            asked = [event.event_id for event in log if isinstance(event, m.QuestionAsked)]
            closed = [event.question_id for event in log if isinstance(event, m.Outcome)]
            assert closed + [item.event_id for item in self.heads[name].queue] == asked
            claimed = [event.question_id for event in log if isinstance(event, m.StepRecorded)]
            assert len(claimed) == len(set(claimed))

    @invariant()
    def what_was_acknowledged_is_in_the_log(self):
        for event, number in self.acknowledged:
            assert self.logs[event.conversation_id][number - 1].event_id == event.event_id

    @invariant()
    def no_conversation_is_idle_since_before_it_began(self):
        for name, log in self.logs.items():
            assert not log or self.heads[name].active_at >= log[0].recorded_at

    def teardown(self):
        for name, log in self.logs.items():
            assert advance(Head(name), log) == self.heads[name]
            if log and not (head := self.heads[name]).deleted:
                shown = interactions(log)
                assert head.visible() == list(shown) == list(head.visible_before())[::-1]
                assert head.num_interactions == len(shown)
                assert head.last_interaction_time == max((item.time for item in shown.values()), default=None)
                assert interactions(log[number - 1] for number in head.events_of(range(len(log) + 2))) == shown


TestConversations = Conversations.TestCase
TestConversations.settings = settings(max_examples=80, stateful_step_count=50)
