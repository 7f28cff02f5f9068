"""What an agent is given with a question: from the conversation's log, through a cache. Never from the indices."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Unavailable
from turnlog.events.domain.head import Head
from turnlog.events.domain.index import Kind
from turnlog.events.domain.names import slug
from turnlog.events.domain.transcript import Interaction, apply
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.ranges import decode
from turnlog.events.log.reader import Reader
from turnlog.events.tasks import Recent

_CACHE_BYTES = 64 << 20
_BYTES_PER_INTERACTION = 2000


class Recalled(NamedTuple):
    asked: m.QuestionAsked
    history: list[Interaction]
    steps: list[m.StepRecorded]
    """Those that earlier attempts at this question recorded, whichever agent's they were."""
    handoffs: tuple[m.QuestionHandedOff, ...] = ()


@dataclass(slots=True)
class _Known:
    """A run of a conversation's interactions, without traces, as they stood at one version."""

    version: int = 0
    interactions: dict[int, Interaction] = field(default_factory=dict)
    reaches_start: bool = True
    reaches_end: bool = True
    size: int = 0


class HistoryCache:
    """Gives each question its history at a cost set by the agent's window, not by the conversation's length."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._known: Recent[str, _Known] = Recent(_CACHE_BYTES)

    async def recall(self, dispatch: Dispatch, window: int | None) -> Recalled | None:
        """With the latest `window` interactions before the question, or all. None if it is no longer this agent's."""
        try:
            return self._from_dispatch(dispatch, window) or await self._from_log(dispatch, window)
        except NotFound as error:
            if error.code == "deleted":
                return None
            # It exists, or it would have no dispatch. A broker that no longer leads has answered short.
            raise Unavailable(f"the catalog does not show {slug(dispatch.conversation_id)} yet") from error

    def _from_dispatch(self, dispatch: Dispatch, window: int | None) -> Recalled | None:
        """With no fetch, if the events that came with it lead on from what is cached."""
        name, before_recent = dispatch.conversation_id, dispatch.version - len(dispatch.recent)
        known = self._known.get(name) or _Known()
        if not (known.reaches_end and before_recent <= known.version < dispatch.number):
            return None
        values = dispatch.recent[known.version - before_recent :]
        events = decode(name, values, known.version)
        asked = events[dispatch.number - known.version - 1]
        assert isinstance(asked, m.QuestionAsked)
        for event in events:
            if not (isinstance(event, m.InteractionRecorded) and event.parent_id):
                apply(known.interactions, event)
        known.version = dispatch.version
        known.size += sum(map(len, values)) + _BYTES_PER_INTERACTION
        history = self._keep(known, asked, window)
        is_enough = known.reaches_start or (window is not None and len(history) >= window)
        return Recalled(asked, history, []) if is_enough else None

    async def _from_log(self, dispatch: Dispatch, window: int | None) -> Recalled | None:
        """To the log's end, not just the dispatch's version: an earlier attempt's steps and outcome come after it."""
        name, number = dispatch.conversation_id, dispatch.number
        head = await self._reader.head(name)
        if head.version < dispatch.version:
            raise Unavailable(f"the log of {slug(name)} does not show event {dispatch.version} yet")
        if not head.queue or head.queue[0].number != number:
            return None
        if all(leg.number != dispatch.leg for leg in head.queue[0].legs):
            return None
        wanted = sorted(islice(head.visible_before(number), window))
        found = self._unchanged(head)
        missing = [each for each in wanted if each not in found]
        found |= {item.number: item for item in (await self._reader.interactions(head, missing) if missing else ())}
        interactions = {each: found[each] for each in wanted}
        own = await self._reader.events(name, [*head.events_of([number]), *head.events.about(Kind.STEP, {number})])
        for event in own:
            apply(interactions, event)
        asked = own[0]
        assert isinstance(asked, m.QuestionAsked)
        known = _Known(
            head.version,
            interactions,
            reaches_start=window is None or len(wanted) < window,
            reaches_end=next(head.visible_before()) == number,
            size=sum(map(_size, interactions.values())),
        )
        steps = [event for event in own if isinstance(event, m.StepRecorded)]
        handoffs = tuple(event for event in own if isinstance(event, m.QuestionHandedOff))
        return Recalled(asked, self._keep(known, asked, window), steps, handoffs)

    def _unchanged(self, head: Head) -> dict[int, Interaction]:
        known = self._known.get(head.conversation_id)
        if known is None or known.version > head.version:
            return {}
        found = dict(known.interactions)
        for number in head.touched_after(known.version):
            found.pop(number, None)
        return found

    def _keep(self, known: _Known, asked: m.QuestionAsked, window: int | None) -> list[Interaction]:
        """Cache as much as the next question can need, and give this one's history."""
        history = list(known.interactions.values())
        while history and history[-1].number >= asked.number:
            history.pop()
        if window is not None and len(history) > window:
            for item in history[: len(history) - window]:
                del known.interactions[item.number]
            history, known.reaches_start = history[len(history) - window :], False
            known.size = sum(map(_size, known.interactions.values()))
        self._known.put(asked.conversation_id, known, known.size)
        return history


def _size(item: Interaction) -> int:
    texts = (item.input, item.prompt, item.response, *(f"{each.text}{each.attributes}" for each in item.sources))
    return _BYTES_PER_INTERACTION + sum(map(len, texts)) + len(str(item.items))
