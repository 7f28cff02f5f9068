"""What a question is given when it carries on from paused ones: their words, their steps, and how each wait ended."""

from collections.abc import Sequence
from typing import NamedTuple

from turnlog.agents.pauses import Resumed
from turnlog.events.domain import approvals
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.index import Kind
from turnlog.events.domain.items import carried_by
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.reader import Reader

# A later question is who is asking now. All else is as it was first asked, so that the agent takes the same path.
_AS_FIRST_ASKED = ("text", "prompt", "attributes", "index", "filter", "options", "extensions")


class Resumption(NamedTuple):
    asked: m.QuestionAsked
    resumed: Sequence[Resumed] = ()
    steps: Sequence[m.StepRecorded] = ()
    handoffs: tuple[m.QuestionHandedOff, ...] = ()
    numbers: frozenset[int] = frozenset()
    """Of the interactions that are part of this question, and so not of its history."""


async def read_resumption(reader: Reader, dispatch: Dispatch, asked: m.QuestionAsked) -> Resumption | None:
    """None if the question is no longer open."""
    name = dispatch.conversation_id
    try:
        head = await reader.head(name)
        if not head.queue or head.queue[0].number != asked.number:
            return None
        earlier = set(head.queue[0].resumes)
        # A decision is the event before the question that it causes.
        decisions = [number - 1 for number in (*earlier, asked.number)]
        later = (head.events.about(kind, earlier) for kind in (Kind.STEP, Kind.CHANGE))
        events = await reader.events(name, earlier.union(decisions, *later))
    except NotFound:
        return None
    by_number = {event.number: event for event in events}
    questions = [event for event in events if isinstance(event, m.QuestionAsked) and event.number in earlier]
    answers = {event.question_number: event for event in events if isinstance(event, m.QuestionAnswered)}
    resumed = []
    for question, following in zip(questions, [*questions[1:], asked], strict=True):
        answer = answers[question.number]
        ended_by = by_number[following.number - 1] if approvals.request_of(answer) else following
        assert isinstance(ended_by, m.ApprovalDecided | m.QuestionAsked)
        resumed.append(Resumed(answer, ended_by))
    # Another agent's waits are history to this one. Its own steps count wherever the question has been since.
    own = [place for place, each in enumerate(questions) if answers[each.number].agent == dispatch.agent]
    return Resumption(
        asked=as_first_asked([*questions, asked], own[0] if own else len(questions)),
        resumed=[resumed[place] for place in own],
        steps=[event for event in events if isinstance(event, m.StepRecorded)],
        handoffs=tuple(event for event in events if isinstance(event, m.QuestionHandedOff)),
        numbers=frozenset(questions[place].number for place in own),
    )


def as_first_asked(questions: Sequence[m.QuestionAsked], first: int = 0) -> m.QuestionAsked:
    """The last of them, with the words of the one at `first` or, if the store asked that, of the one before it."""
    while first and not (questions[first].text or questions[first].attachments or carried_by(questions[first])):
        first -= 1
    update = {name: getattr(questions[first], name) for name in _AS_FIRST_ASKED}
    update["attachments"] = tuple(each for question in questions[first:] for each in question.attachments)
    return questions[-1].model_copy(update=update)
