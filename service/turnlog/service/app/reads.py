"""The client's reads. Each shows every write that was confirmed before it began."""

from datetime import datetime

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Event
from turnlog.events.domain.transcript import Conversation, Interaction, transcribe
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.projector.queries.reads import History
from turnlog.projector.queries.search import Filters, Hit
from turnlog.service.app.authorisation import Base


class Reads(Base):
    async def events(self, conversation_id: str) -> list[Event]:
        """The conversation's whole log, straight from Kafka."""
        return await self._screened_events(await self._log(conversation_id))

    async def conversation(self, conversation_id: str) -> Conversation:
        return await (await self._backend.queries()).conversation(conversation_id, self._owner)

    async def conversations(self, *, max_results: int = 100, next_token: str | None = None) -> Page[Conversation]:
        """Most recently active first."""
        return await (await self._backend.queries()).conversations(self._owner, max_results, next_token)

    async def interaction(self, interaction_id: str) -> Interaction:
        found = await (await self._backend.queries()).interaction(interaction_id, self._owner)
        return (await self._screened([found]))[0]

    async def history(
        self,
        conversation_id: str,
        *,
        max_results: int = 100,
        next_token: str | None = None,
        newest_first: bool = False,
        as_of: int | None = None,
    ) -> History:
        """A page of its interactions. With `as_of`, as they stood just after the event of that number."""
        if as_of is None:
            queries = await self._backend.queries()
            page = await queries.history(
                conversation_id, self._owner, max_results, next_token, newest_first=newest_first
            )
        else:
            page = _as_of(await self._log(conversation_id), as_of, max_results, next_token, newest_first)
        return page.model_copy(update={"items": await self._screened(page.items)})

    async def search(
        self,
        text: str = "",
        *,
        conversation_id: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        flag: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        semantic: bool = False,
        max_results: int = 20,
        next_token: str | None = None,
    ) -> Page[Hit]:
        """Interactions that hold these words, best first; with no text, newest first. Never query syntax."""
        filters = Filters(self._owner, conversation_id, agent, status, flag, since, until)
        queries = await self._backend.queries()

        async def read(size: int, token: str | None) -> tuple[list[Hit], str | None]:
            if semantic:
                from turnlog.service.history_vectors import search_by_meaning

                page = await search_by_meaning(self._backend, text, filters, size, token)
            else:
                page = await queries.search(text, filters, size, token)
            shown = await self._screened([hit.interaction for hit in page.items])
            hits = (_screened_hit(hit, item, text) for hit, item in zip(page.items, shown, strict=True))
            return list(filter(None, hits)), page.next_token

        hits, next_token = await read(max_results, next_token)
        # A short page, or a token that leads to nothing, would tell of a hit that was dropped.
        while next_token and len(hits) < max_results:
            more, next_token = await read(max_results - len(hits), next_token)
            hits += more
        ahead, is_more = next_token, not (self._owner and text)
        while ahead and not is_more:
            more, ahead = await read(5, ahead)
            is_more = bool(more)
        return Page(items=hits, next_token=next_token if is_more else None)


def _screened_hit(hit: Hit, shown: Interaction, text: str) -> Hit | None:
    """That a withheld response matched would give its words away, so such a hit needs a match in its input."""
    if not shown.withheld:
        return hit
    highlights = tuple(highlight for highlight in hit.highlights if highlight.field == "input")
    return Hit(interaction=shown, highlights=highlights) if highlights or not text else None


def _as_of(events: list[Event], number: int, size: int, token: str | None, newest_first: bool) -> History:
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
