"""Reads straight from a conversation's log. They need no index, so they work while OpenSearch is down."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.head import Head
from turnlog.events.domain.transcript import Conversation, Interaction, apply
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.projector.queries.reads import History
from turnlog.service.app.authorisation import Authorisation

_PAGE_BYTES = 2 << 20
# An interaction's size is unknown until it is read, so a long run of them is read in steps.
_INTERACTIONS_AT_ONCE = 16


class LogReads(Authorisation):
    """The use cases that read a range of one log."""

    async def events(self, conversation_id: str) -> list[m.Event]:
        """The conversation's whole log, straight from Kafka."""
        await self.require_conversation(conversation_id)
        pages = self.backend.store.reader.pages(conversation_id)
        return [event async for page in pages for event in await self.screened_events(page)]

    async def interactions(self, conversation_id: str) -> list[Interaction]:
        """All that are visible, without traces, in one pass over the log, unless that would read through blobs."""
        await self.require_conversation(conversation_id)
        visible: dict[int, Interaction] = {}
        async for page in self.backend.store.reader.pages(conversation_id):
            if any(isinstance(event, m.BlobStored) for event in page):
                head = await self.head(conversation_id)
                return await self.screened(await self.backend.store.reader.interactions(head, head.visible()))
            for event in page:
                apply(visible, event)
        return await self.screened([item for item in visible.values() if item.parent_id is None])

    async def event_page(self, conversation_id: str, after: int, limit: int) -> Page[m.Event]:
        """At most `limit` events past a number, and fewer if they are large. The token is the last one's number."""
        head = await self.head(conversation_id)
        if after >= head.version:
            return Page(items=[])
        events = await self.backend.store.reader.read(conversation_id, after, limit, _PAGE_BYTES)
        last = after + len(events)
        return Page(items=await self.screened_events(events), next_token=str(last) if last < head.version else None)

    async def event_range(
        self, conversation_id: str, through: int | None, *, newest_first: bool
    ) -> AsyncIterator[m.Event]:
        """The events up to a number, or all, read only as they are taken."""
        head, reader = await self.head(conversation_id), self.backend.store.reader
        numbers = range(1, head.version + 1)[:through]
        for step in _steps(reversed(numbers) if newest_first else iter(numbers), 64):
            events = await self.screened_events(await reader.events(conversation_id, step))
            for event in reversed(events) if newest_first else events:
                yield event

    async def logged_conversation(self, conversation_id: str) -> Conversation:
        return (await self.head(conversation_id)).conversation()

    async def logged_interaction(self, conversation_id: str, number: int) -> Interaction:
        return (await self.screened([await self._unscreened(await self.head(conversation_id), number)]))[0]

    async def newest_first(self, conversation_id: str) -> AsyncIterator[Interaction]:
        """Its interactions from the last one back, read only as they are taken."""
        head = await self.head(conversation_id)
        for step in _steps(head.visible_before(), _INTERACTIONS_AT_ONCE):
            for item in reversed(await self.screened(await self.backend.store.reader.interactions(head, step))):
                yield item

    async def trace(self, interaction_id: str) -> dict[str, m.Json]:
        """A turn's plans and tool calls, with timings and tokens."""
        from turnlog.agents.planner.trace import trace_of

        conversation_id, number = await self.locate(interaction_id)
        if not (await self.head(conversation_id)).is_visible(number):
            raise NotFound("not_found", "there is no such interaction")
        events = await self.backend.store.reader.events_about(conversation_id, number)
        return trace_of(await self.screened_events(events), events[0].event_id)

    async def _unscreened(self, head: Head, number: int) -> Interaction:
        if not (found := await self.backend.store.reader.interactions(head, [number])):
            raise NotFound("not_found", "there is no such interaction")
        return found[0]

    async def _stored(self, head: Head, event_id: str | None) -> m.Event | None:
        numbers = head.events.with_id(event_id) if event_id else []
        events = await self.backend.store.reader.events(head.conversation_id, numbers) if numbers else []
        return next((event for event in events if event.event_id == event_id), None)

    async def _logged_history(
        self, conversation_id: str, version: int | None, size: int, token: str | None, newest_first: bool
    ) -> History:
        check_page_size(size)
        head, order = await self._head_at(conversation_id, version), "desc" if newest_first else "asc"
        last: int | None = None if token is None else read_token(token, order, int)[0]
        if newest_first:
            numbers = list(islice(head.visible_before(last), size + 1))
        else:
            numbers = [number for number in head.visible() if last is None or number > last][: size + 1]
        items = await self._as_many_as_fit(head, numbers[:size])
        more = make_token(order, items[-1].number) if len(items) < len(numbers) else None
        return History(conversation=head.conversation(), items=items, next_token=more)

    async def _as_many_as_fit(self, head: Head, numbers: list[int]) -> list[Interaction]:
        """The first of these interactions that make a page, in the order given."""
        items, size = list[Interaction](), 0
        for step in _steps(iter(numbers), _INTERACTIONS_AT_ONCE):
            found = {item.number: item for item in await self.backend.store.reader.interactions(head, step)}
            for number in step:
                items.append(found[number])
                size += len(found[number].model_dump_json())
                if size > 2 * _PAGE_BYTES:
                    return items
        return items

    async def _head_at(self, conversation_id: str, version: int | None) -> Head:
        latest = await self.head(conversation_id)
        if version is None or version == latest.version:
            return latest
        if not 1 <= version <= latest.version:
            raise Refused("invalid_field", f"as_of must be between 1 and the conversation's version, {latest.version}")
        return await self.backend.store.reader.head_at(conversation_id, version)


def _steps(numbers: Iterator[int], size: int) -> Iterator[list[int]]:
    while step := list(islice(numbers, size)):
        yield step
