"""An owner's notes. The index says only where they are, and their text comes from the logs."""

from itertools import accumulate
from typing import Any

from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.model import NoteWritten
from turnlog.events.log.reader import Reader
from turnlog.events.tasks import Recent, all_of
from turnlog.projector.projections.mappings import CONVERSATIONS, NOTES
from turnlog.projector.queries.reads import Queries

_CACHE_BYTES = 16 << 20
_CONVERSATIONS_AT_ONCE = 500
_LOGS_AT_ONCE = 16
_MOST_RECENT_NOTES = 4000


class NoteQueries:
    """A note's event never changes, so each is fetched once. One that is out of use is no longer asked for."""

    def __init__(self, queries: Queries, reader: Reader) -> None:
        self._queries = queries
        self._reader = reader
        self._known: Recent[tuple[str, int], NoteWritten] = Recent(_CACHE_BYTES)

    async def of_owner(self, owner: str, *, only_recent: bool = False) -> list[NoteWritten]:
        """All that are in use. `only_recent` keeps to a bounded number, of the most recently active conversations."""
        body: dict[str, Any] = {
            "size": _CONVERSATIONS_AT_ONCE,
            "_source": ["conversation_id", NOTES],
            "sort": [{"active_at": "desc"}] if only_recent else ["conversation_id"],
            "track_total_hits": False,
            "query": {"bool": {"filter": [{"term": {"owner": owner}}, {"exists": {"field": NOTES}}]}},
        }
        places: dict[str, list[int]] = {}
        while True:
            hits = (await self._queries.raw(CONVERSATIONS, body))["hits"]["hits"]
            places |= {hit["_source"]["conversation_id"]: hit["_source"][NOTES] for hit in hits}
            if only_recent or len(hits) < _CONVERSATIONS_AT_ONCE:
                return await self._at(_first_of(places) if only_recent else places)
            body["search_after"] = hits[-1]["sort"]

    async def _at(self, places: dict[str, list[int]]) -> list[NoteWritten]:
        found: list[NoteWritten] = []
        queue = iter(places.items())

        async def work() -> None:
            for conversation_id, numbers in queue:
                found.extend(await self._in(conversation_id, numbers))

        await all_of(work() for _ in range(min(_LOGS_AT_ONCE, len(places))))
        return found

    async def _in(self, conversation_id: str, numbers: list[int]) -> list[NoteWritten]:
        notes = {number: note for number in numbers if (note := self._known.get((conversation_id, number)))}
        if missing := [number for number in numbers if number not in notes]:
            try:
                events = await self._reader.events(conversation_id, missing)
            except NotFound:  # It has just been deleted.
                return []
            for event in events:
                assert isinstance(event, NoteWritten)
                notes[event.number] = event
                self._known.put((conversation_id, event.number), event, 2000 + 500 * len(event.sources))
        return list(notes.values())


def _first_of(places: dict[str, list[int]]) -> dict[str, list[int]]:
    """Whole conversations, for as long as their notes stay within the bound."""
    totals = accumulate(map(len, places.values()))
    return {name: places[name] for name, total in zip(places, totals, strict=True) if total <= _MOST_RECENT_NOTES}
