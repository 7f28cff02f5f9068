"""Reads straight from a conversation's log. They need no index, so they work while OpenSearch is down."""

from collections.abc import AsyncIterator

from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.transcript import Conversation, Interaction, transcribe
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.projector.queries.reads import History
from turnlog.service.app.authorisation import Authorisation


class LogReads(Authorisation):
    """The use cases that read a range of one log."""

    async def events(self, conversation_id: str) -> list[m.Event]:
        """The conversation's whole log, straight from Kafka."""
        return await self.screened_events(await self._log(conversation_id))

    async def event_page(self, conversation_id: str, after: int, limit: int) -> Page[m.Event]:
        log, end = await self._log(conversation_id), after + limit
        return Page(items=await self.screened_events(log[after:end]), next_token=str(end) if end < len(log) else None)

    async def logged_conversation(self, conversation_id: str) -> Conversation:
        conversation = transcribe(await self._log(conversation_id)).conversation
        assert conversation
        return conversation

    async def logged_interaction(self, conversation_id: str, number: int) -> Interaction:
        return (await self.screened([await self._unscreened(conversation_id, number)]))[0]

    async def newest_first(self, conversation_id: str) -> AsyncIterator[Interaction]:
        for item in reversed(await self.screened(transcribe(await self._log(conversation_id)).interactions())):
            yield item

    async def trace(self, interaction_id: str) -> dict[str, m.Json]:
        """A turn's plans and tool calls, with timings and tokens."""
        from turnlog.agents.planner.trace import trace_of

        conversation_id, number = await self.locate(interaction_id)
        item = await self._unscreened(conversation_id, number)
        return trace_of(await self.events(conversation_id), item.event_id)

    async def _unscreened(self, conversation_id: str, number: int) -> Interaction:
        if (found := transcribe(await self._log(conversation_id)).visible.get(number)) is None:
            raise NotFound("not_found", "there is no such interaction")
        return found

    async def _as_of(
        self, conversation_id: str, number: int, size: int, token: str | None, newest_first: bool
    ) -> History:
        events = await self._log(conversation_id)
        check_page_size(size)
        if not 1 <= number <= len(events):
            raise Refused("invalid_field", f"as_of must be between 1 and the conversation's version, {len(events)}")
        transcript, order, sign = transcribe(events[:number]), *(("desc", -1) if newest_first else ("asc", 1))
        items = transcript.interactions()[::sign]
        if token is not None:
            (last,) = read_token(token, order, int)
            items = [item for item in items if item.number * sign > last * sign]
        assert transcript.conversation
        more = make_token(order, items[size - 1].number) if len(items) > size else None
        return History(conversation=transcript.conversation, items=items[:size], next_token=more)
