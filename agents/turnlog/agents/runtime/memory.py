"""What an agent knows of a conversation: its log, read up to the end and cached. Never the lagging indices."""

from __future__ import annotations

from typing import NamedTuple

from rpds import HashTrieMap

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.transcript import Interaction, Transcript, transcribe
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.logs import Logs, decode_log
from turnlog.events.tasks import Recent

_CACHE_BYTES = 96 << 20
_BYTES_PER_EVENT = 1000


class Known(NamedTuple):
    topic: str
    offset: int
    size: int = 0
    transcript: Transcript = Transcript()
    open: HashTrieMap[str, m.QuestionAsked] = HashTrieMap()
    steps: tuple[m.StepRecorded, ...] = ()
    """Of the question whose turn it is."""

    def history(self, question: m.QuestionAsked) -> list[Interaction]:
        return [item for item in self.transcript.interactions() if item.number < question.number]


class Memory:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._known: Recent[str, Known] = Recent(_CACHE_BYTES)

    async def recall(self, dispatch: Dispatch) -> Known:
        """To the log's end, not just the dispatch's version: an earlier attempt's steps and outcome come after it."""
        name = dispatch.conversation_id
        known = self._known.get(name)
        if known is None or known.topic != dispatch.log_topic:
            known = Known(dispatch.log_topic, dispatch.log_start)
        values, offset = await self._logs.topic_values(known.topic, known.offset)
        _, _, size, transcript, open_questions, steps = known
        events = decode_log(name, values, transcript.version)
        transcript = transcribe(events, transcript)
        for event in events:
            match event:
                case m.QuestionAsked():
                    open_questions = open_questions.insert(event.event_id, event)
                case m.Outcome():
                    open_questions, steps = open_questions.discard(event.question_id), ()
                case m.StepRecorded():
                    steps = (*steps, event)
        if transcript.version < dispatch.version:
            raise Unavailable(f"{known.topic} does not show event {dispatch.version} yet")
        size += sum(len(value) + _BYTES_PER_EVENT for value in values)
        known = Known(known.topic, offset, size, transcript, open_questions, steps)
        self._known.put(name, known, size)
        return known
