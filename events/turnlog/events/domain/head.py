"""The fold of a conversation's events into its head. It is the only place that works out which questions are open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from turnlog.events.domain import approvals, routes
from turnlog.events.domain import model as m
from turnlog.events.domain.codec import from_microseconds, microseconds
from turnlog.events.domain.index import ROW_BYTES, ROWS_PER_PAGE, EventIndex, Kind, row_of
from turnlog.events.domain.limits import AGENT_NAME
from turnlog.events.domain.memory import MemoryPlaces
from turnlog.events.domain.transcript import Conversation, merged, time_of

_NOT_ACTIVITY = (
    m.StepRecorded | m.InteractionAmended | m.FeedbackGiven | m.CancelRequested | m.BlobStored | m.MemoryEvent
)
_CHANGES_MEMORY = m.MemoryEvent | m.InteractionAmended | m.InteractionRetracted | m.ConversationCleared
_BEGINNINGS = (Kind.INTERACTION, Kind.TRACE)
_RECENT_ACTIVITY = 16
_LONGEST_REASON = 1000


class Cancel(NamedTuple):
    reason: str
    recorded_at: datetime | None
    """None for a copy, whose time says nothing about any agent."""


class OpenQuestion(NamedTuple):
    """A question with no outcome yet. Its text stays in the log, at `number`."""

    event_id: str
    number: int
    agent: str
    traceparent: str
    copied: bool
    deadline_ms: int | None
    cancel: Cancel | None = None
    resumes: tuple[int, ...] = ()
    """The numbers of the paused questions that it carries on from, oldest first."""
    route: routes.Route | None = None
    """Once it has been handed off or delegated. `agent` is then the one that owes the outcome."""
    follows_decision: bool = False
    """The store asked it, for its agent to carry on after an approval was decided."""

    @property
    def legs(self) -> tuple[routes.Leg, ...]:
        """The agents that have it. The last is at work, and each other waits for the next."""
        return self.route.legs if self.route else (routes.Leg(self.agent),)

    def route_so_far(self) -> routes.Route:
        return self.route or routes.Route(self.agent, self.legs)


class Metadata(NamedTuple):
    create_time: datetime
    name: str
    attributes: m.Json
    application: str
    forked_from: str | None


class Head(NamedTuple):
    """All that the rules and the readers must know of a conversation, without the text of any interaction."""

    conversation_id: str
    owner: str = ""
    version: int = 0
    deleted: bool = False
    active_at: datetime | None = None
    """When the writer last recorded anything in it."""
    queue: tuple[OpenQuestion, ...] = ()
    """The open questions, in order. It is the first one's turn."""
    turn_began: datetime | None = None
    granted: frozenset[str] = frozenset()
    """The exclusive steps of the question whose turn it is."""
    pauses: tuple[approvals.Pause, ...] = ()
    """The answers whose approval or reply can still come. A copy is never among them."""
    assignment: routes.Assignment | None = None
    last_agent: str = ""
    """The latest to be asked or given the conversation, people aside. It is the one that they hand back to."""
    cleared_at: int = 0
    """The number of the last clearing. Interactions before it are hidden."""
    metadata: Metadata | None = None
    num_interactions: int = 0
    last_interaction_time: datetime | None = None
    activity: tuple[int, ...] = ()
    """When it began, and its latest times of activity, in microseconds. The last is its `update_time`."""
    groups: tuple[str, ...] = ()
    """The owner's, as of the latest question. They say which staff may reach the conversation."""
    events: EventIndex = EventIndex()
    memory: MemoryPlaces = MemoryPlaces()

    def conversation(self) -> Conversation:
        assert self.metadata, "only a conversation that exists has metadata"
        return Conversation(
            conversation_id=self.conversation_id,
            owner=self.owner,
            version=self.version,
            update_time=from_microseconds(self.activity[-1]),
            last_interaction_time=self.last_interaction_time,
            num_interactions=self.num_interactions,
            assigned_agent=self.assignment and self.assignment.agent,
            **self.metadata._asdict(),
        )

    def is_visible(self, number: int) -> bool:
        """Whether this event begins an interaction or a trace that nothing has hidden."""
        if self.deleted or not self.cleared_at < number <= self.version:
            return False
        kind, _ = self.events.row(number)
        return kind in _BEGINNINGS and not self.events.about(Kind.RETRACTION, {number})

    def visible(self, kind: Kind = Kind.INTERACTION) -> list[int]:
        """The numbers of all the interactions, or all the traces, that nothing has hidden."""
        retracted = self._retracted(self.cleared_at)
        return [number for number in self.events.of_kind(kind, self.cleared_at) if number not in retracted]

    def visible_before(self, before: int | None = None) -> Iterator[int]:
        """The numbers of the visible interactions, newest first. It costs only as much as is taken."""
        top = self.version if before is None else min(self.version, before - 1)
        retracted = self._retracted(self.cleared_at)
        for number in range(top, self.cleared_at, -1):
            if self.events.row(number)[0] == Kind.INTERACTION and number not in retracted:
                yield number

    def events_of(self, numbers: Sequence[int]) -> list[int]:
        """The events that give those of these interactions that are visible: each one's first, and its changes."""
        begun = {n for n in numbers if self.cleared_at < n <= self.version and self.events.row(n)[0] in _BEGINNINGS}
        if begun:
            begun -= self._retracted(min(begun))
        return sorted(begun.union(self.events.about(Kind.CHANGE, begun)))

    def touched_after(self, version: int) -> list[int]:
        """The interactions and traces that later events began, changed or hid, in order."""
        touched = set()
        for number, kind, value in self.events.rows(version):
            if kind in _BEGINNINGS:
                touched.add(number)
            elif kind in (Kind.CHANGE, Kind.RETRACTION):
                touched.add(value)
        if self.cleared_at > version:
            touched.update(self.events.of_kind(Kind.INTERACTION), self.events.of_kind(Kind.TRACE))
        return sorted(touched)

    @property
    def forked_at(self) -> datetime | None:
        """Of a fork: the interactions from before this time are copies."""
        return self.metadata.create_time if self.metadata and self.metadata.forked_from else None

    @property
    def weight(self) -> int:
        """Roughly its bytes in memory, for caches."""
        index = len(self.events.pages) * ROWS_PER_PAGE * ROW_BYTES + len(self.events.last)
        metadata = self.metadata
        described = len(metadata.name) + len(str(metadata.attributes or "")) * 4 if metadata else 0
        return 1500 + index + described + 500 * (len(self.queue) + len(self.pauses)) + 200 * len(self.memory.notes)

    def _retracted(self, after: int) -> set[int]:
        return {self.events.row(number)[1] for number in self.events.of_kind(Kind.RETRACTION, after)}


def advance(head: Head, events: Iterable[m.Event]) -> Head:
    """The head after these events, which follow those that gave `head`."""
    fold = _Fold(head)
    for event in events:
        if isinstance(event, m.ConversationDeleted):
            return Head(head.conversation_id, event.owner, event.number, deleted=True, active_at=event.recorded_at)
        fold.add(event)
    return fold.head()


class _Fold:
    """A head while events are added, so that a long run of them makes one new head and not one each."""

    def __init__(self, before: Head) -> None:
        self._before = before
        self._rows: list[bytes] = []
        self.owner = before.owner
        self.version = before.version
        self.active_at = before.active_at
        self.queue = before.queue
        self.turn_began = before.turn_began
        self.granted = before.granted
        self.pauses = before.pauses
        self.assignment = before.assignment
        self.last_agent = before.last_agent
        self.cleared_at = before.cleared_at
        self.metadata = before.metadata
        self.num_interactions = before.num_interactions
        self.last_interaction_time = before.last_interaction_time
        self.activity = before.activity
        self.groups = before.groups
        self.memory = before.memory
        self._is_last_time_known = True

    def add(self, event: m.Event) -> None:
        time = microseconds(time_of(event))
        self._rows.append(row_of(event.event_id, *self._apply(event, time)))
        self.owner, self.version = event.owner, event.number
        if isinstance(event, _CHANGES_MEMORY):
            self.memory = self.memory.after(event)
        # A fork's copies keep their older times.
        if not (event.copied and self.active_at and event.recorded_at and event.recorded_at < self.active_at):
            self.active_at = event.recorded_at
        if not self.activity or (time > self.activity[-1] and not isinstance(event, _NOT_ACTIVITY)):
            self.activity = (*self.activity[:1], *self.activity[1:][-_RECENT_ACTIVITY:], time)

    def head(self) -> Head:
        head = Head(
            conversation_id=self._before.conversation_id,
            owner=self.owner,
            version=self.version,
            active_at=self.active_at,
            queue=self.queue,
            turn_began=self.turn_began,
            granted=self.granted,
            pauses=self.pauses,
            assignment=self.assignment,
            last_agent=self.last_agent,
            cleared_at=self.cleared_at,
            metadata=self.metadata,
            num_interactions=self.num_interactions,
            last_interaction_time=self.last_interaction_time,
            activity=self.activity,
            groups=self.groups,
            events=self._index(),
            memory=self.memory,
        )
        if self._is_last_time_known:
            return head
        latest = max((head.events.row(number)[1] for number in head.visible()), default=None)
        return head._replace(last_interaction_time=None if latest is None else from_microseconds(latest))

    def _index(self) -> EventIndex:
        return self._before.events.extended(b"".join(self._rows))

    def _apply(self, event: m.Event, time: int) -> tuple[Kind, int]:
        """Gives the event's row in the index."""
        match event:
            case m.InteractionRecorded():
                return (Kind.TRACE, 0) if event.parent_id else self._count(event, time)
            case m.QuestionAsked():
                asked = OpenQuestion(
                    event.event_id, event.number, event.agent, event.traceparent, event.copied, event.deadline_ms
                )
                self.queue, self.turn_began = (*self.queue, asked), self.turn_began or event.recorded_at
                self.groups = event.groups
                self._note_agent(event)
                if self.pauses:
                    self._resume()
                return self._count(event, time)
            case m.Outcome():
                if isinstance(event, m.QuestionAnswered) and event.flags:
                    self._pause(event)
                self.queue, self.granted = self.queue[1:], frozenset()
                if self.pauses and self.queue:
                    self._resume()
                self.turn_began = event.recorded_at if self.queue else None
                return Kind.CHANGE, event.question_number
            case m.StepRecorded():
                self._take_step(event)
                return Kind.STEP, event.question_number
            case m.QuestionHandedOff():
                self._hand_off(event)
                return Kind.CHANGE, event.question_number
            case m.ConversationAssigned():
                self._assign(event)
            case m.CancelRequested():
                return self._request_cancel(event)
            case m.ApprovalDecided():
                number = approvals.number_of(event)
                self.pauses = tuple(each._replace(is_decided=each.number == number) for each in self.pauses)
                return Kind.CHANGE, number
            case m.InteractionAmended() | m.FeedbackGiven():
                return Kind.CHANGE, event.interaction_number
            case m.InteractionRetracted():
                self._uncount(event.interaction_number)
                self.pauses = approvals.without(self.pauses, event.interaction_number)
                return Kind.RETRACTION, event.interaction_number
            case m.BlobStored():
                return Kind.CHUNK, 0
            case m.NoteWritten():
                return Kind.NOTE, 0
            case m.NoteErased():
                return Kind.NOTE_ERASURE, event.note_number
            case m.ConversationCleared():
                self.cleared_at, self.num_interactions, self.last_interaction_time = event.number, 0, None
                self.pauses = ()
            case m.Beginning():
                source = event.source_conversation_id if isinstance(event, m.ConversationForked) else None
                self.metadata = Metadata(time_of(event), event.name, event.attributes, event.application, source)
            case m.ConversationAmended() if self.metadata:
                name = self.metadata.name if event.name is None else event.name
                attributes = merged(self.metadata.attributes, event.attributes)
                self.metadata = self.metadata._replace(name=name, attributes=attributes)
        return Kind.OTHER, 0

    def _count(self, event: m.Event, time: int) -> tuple[Kind, int]:
        self.num_interactions += 1
        occurred_at = time_of(event)
        self.last_interaction_time = max(self.last_interaction_time or occurred_at, occurred_at)
        return Kind.INTERACTION, time

    def _uncount(self, number: int) -> None:
        kind, time = self._index().row(number)
        if kind == Kind.INTERACTION:
            self.num_interactions -= 1
            if from_microseconds(time) == self.last_interaction_time:
                self._is_last_time_known = False

    def _note_agent(self, event: m.QuestionAsked | m.ConversationAssigned) -> None:
        # An imported question may name an agent in any way.
        if event.agent != routes.HUMAN and (not event.copied or AGENT_NAME.fullmatch(event.agent)):
            self.last_agent = event.agent

    def _assign(self, event: m.ConversationAssigned) -> None:
        self.assignment = routes.assigned(self.assignment, event)
        self._note_agent(event)
        # The next message is for the new agent, and no reply to what an earlier one asked.
        if (pause := approvals.awaiting_reply(self.pauses)) and event.agent not in (routes.HUMAN, pause.agent):
            self.pauses = approvals.without(self.pauses, pause.number)

    def _take_step(self, step: m.StepRecorded) -> None:
        asked = self.queue[0]
        if step.exclusive:
            self.granted |= {routes.grant_of(asked.route, step.agent, step)}
        if step.kind in (routes.DELEGATION, routes.DELEGATION_RESULT):
            self.queue = (asked._replace(route=asked.route_so_far().after_step(step)), *self.queue[1:])

    def _hand_off(self, event: m.QuestionHandedOff) -> None:
        place = next(place for place, asked in enumerate(self.queue) if asked.number == event.question_number)
        asked = self.queue[place]
        moved = asked._replace(agent=event.to, route=asked.route_so_far().handed_off(event))
        self.queue = (*self.queue[:place], moved, *self.queue[place + 1 :])
        if not place:
            self.turn_began = event.recorded_at

    def _pause(self, answer: m.QuestionAnswered) -> None:
        # An answer may win the race with a request to cancel, but nothing is to come of it.
        if approvals.is_pause(answer) and not answer.copied and not self.queue[0].cancel:
            self.pauses = approvals.pauses_after(self.pauses, answer, self.queue[0].resumes)

    def _resume(self) -> None:
        """A decision is carried on by the question straight after it, and a wait for a reply by the next turn."""
        first, last = self.queue[0], self.queue[-1]
        if pause := next((each for each in self.pauses if each.is_decided), None):
            self.queue = (*self.queue[:-1], last._replace(resumes=pause.questions, follows_decision=True))
        elif (pause := approvals.awaiting_reply(self.pauses)) is None or first.resumes or first.cancel:
            return
        elif first.agent == pause.agent and not first.copied:
            self.queue = (first._replace(resumes=pause.questions), *self.queue[1:])
        self.pauses = approvals.without(self.pauses, pause.number)

    def _request_cancel(self, event: m.CancelRequested) -> tuple[Kind, int]:
        for place, asked in enumerate(self.queue):
            if asked.event_id == event.question_id:
                cancel = Cancel(event.reason[:_LONGEST_REASON], None if event.copied else event.recorded_at)
                self.queue = (
                    *self.queue[:place],
                    asked._replace(cancel=asked.cancel or cancel),
                    *self.queue[place + 1 :],
                )
                return Kind.CHANGE, asked.number
        # It is for a question that has paused.
        for number in self._index().with_id(event.question_id)[-1:]:
            self.pauses = approvals.without(self.pauses, number)
            return Kind.CHANGE, number
        return Kind.OTHER, 0
