"""Withholds what was drawn from a document that its reader may no longer read."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opensearchpy import AsyncOpenSearch

from turnlog.agents.caller import DRAWN_FROM_SOURCES, Caller, withheld
from turnlog.agents.retrieval.config import IndexConfig
from turnlog.agents.retrieval.indices import IndexNotOpen, Indices, OpenIndex, removed_index
from turnlog.agents.retrieval.readers import may_read
from turnlog.events.domain.blobs import BLOBS_LABEL
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.items import ITEMS_LABEL
from turnlog.events.domain.model import (
    BlobStored,
    Event,
    InteractionAmended,
    InteractionRecorded,
    NoteWritten,
    QuestionAnswered,
    QuestionCancelled,
    QuestionHandedOff,
    Source,
    StepRecorded,
    SummaryWritten,
)
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.opensearch import translated

# The reasons name no document: its id or title may be the secret.
NO_LONGER_READABLE = "This answer drew on a document that you may no longer read."
REMOVED = "This answer drew on a restricted document that has since been removed."


def removal_id(index: str, document: str) -> str:
    return hashlib.sha256(json.dumps([index, document]).encode()).hexdigest()


class _Cited(NamedTuple):
    """A passage that an answer drew on. A tuple, because a long history hashes thousands of them."""

    index_name: str
    passage: str
    document: str
    """Also the id of the document's first passage, which outlives any new chunking."""
    routing: str
    was_restricted: bool

    @classmethod
    def of(cls, source: Source) -> "_Cited":
        noted = source.attributes if isinstance(source.attributes, dict) else {}
        document, routing = str(noted.get("document") or source.document_id), str(noted.get("routing") or "")
        return cls(source.index, source.document_id, document, routing, noted.get("restricted") is True)


@dataclass(frozen=True)
class _Address:
    index: str
    id: str
    routing: str = ""


class Access:
    """Asks OpenSearch for each source's readers as they are now. If it cannot tell, it raises `Unavailable`."""

    def __init__(
        self, opensearch: AsyncOpenSearch, prefix: str, *, indices: Mapping[str, IndexConfig] | None = None
    ) -> None:
        self._opensearch = opensearch
        self._indices = Indices(opensearch, prefix, indices)
        self._removed = removed_index(prefix)

    async def screen(self, interactions: Sequence[Interaction], caller: Caller) -> list[Interaction]:
        """The same interactions, in order. A withheld one keeps its question and says why."""
        reasons = await self.reasons([item.sources for item in interactions], caller)
        return [withheld(item, reason) if reason else item for item, reason in zip(interactions, reasons, strict=True)]

    async def screen_events(
        self, events: Sequence[Event], caller: Caller, drawn_from: Sequence[Sequence[Source]] = ()
    ) -> list[Event]:
        """The same events. A withheld one is blank, with the reason in `extensions["withheld"]`.

        `drawn_from` gives each event's sources, where they are not just its own.
        """
        reasons = await self.reasons(drawn_from or [getattr(event, "sources", ()) for event in events], caller)
        return [_blanked(event, reason) if reason else event for event, reason in zip(events, reasons, strict=True)]

    async def reason(self, sources: Sequence[Source], caller: Caller) -> str | None:
        """Why something drawn from these sources is withheld, or None if it may be shown."""
        return (await self.reasons([sources], caller))[0]

    async def reasons(self, groups: Sequence[Sequence[Source]], caller: Caller) -> list[str | None]:
        """One request checks them all, and each passage once, however many answers drew on it."""
        cited = [[_Cited.of(source) for source in sources] for sources in groups]
        verdicts = await self._verdicts({each for group in cited for each in group}, caller)
        return [next(filter(None, (verdicts[each] for each in group)), None) for group in cited]

    async def _verdicts(self, cited: set[_Cited], caller: Caller) -> dict[_Cited, str | None]:
        opened = {name: await self._opened(name) for name in {each.index_name for each in cited}}
        places = {each: self._places(each, opened[each.index_name]) for each in cited}
        readers_fields = {index.config.readers_field for index in opened.values() if index} - {""}
        found = await self._get({at for lists in places.values() for ats in lists for at in ats}, readers_fields)
        verdicts: dict[_Cited, str | None] = {}
        for each, (passage, document, removal) in places.items():
            index = opened[each.index_name]
            copies = [found[at] for at in passage if at in found] or [found[at] for at in document if at in found]
            if index and copies:
                readable = all(may_read(caller, index.readers_of(copy)) for copy in copies)
                verdicts[each] = None if readable else NO_LONGER_READABLE
            else:
                verdicts[each] = REMOVED if each.was_restricted or any(at in found for at in removal) else None
        return verdicts

    async def _opened(self, name: str) -> OpenIndex | None:
        try:
            index = await self._indices.open(name)
            # An alias may have moved a moment ago.
            return index if index.concrete == (name,) else await self._indices.open(name, fresh=True)
        except IndexNotOpen:
            return None

    def _places(self, cited: _Cited, index: OpenIndex | None) -> tuple[list[_Address], ...]:
        """Where to look for the passage, for its document, and for a note of its removal."""
        concrete = index.concrete if index else ()
        passage, document = (
            [_Address(name, each, cited.routing) for name in concrete if each]
            for each in (cited.passage, cited.document)
        )
        noted_under = {cited.index_name, *concrete}
        return passage, document, [_Address(self._removed, removal_id(name, cited.document)) for name in noted_under]

    async def _get(self, wanted: Iterable[_Address], fields: set[str]) -> dict[_Address, dict[str, Any]]:
        """A get by id is realtime: it sees a change of readers before any refresh."""
        addresses = list(wanted)
        if not addresses:
            return {}
        docs = [
            {"_index": at.index, "_id": at.id, "_source": sorted(fields) or False}
            | ({"routing": at.routing} if at.routing else {})
            for at in addresses
        ]
        with translated("checking who may read an answer's sources"):
            reply = await self._opensearch.mget(body={"docs": docs})
        found = {}
        for at, doc in zip(addresses, reply["docs"], strict=True):
            if (failure := doc.get("error", {}).get("type")) not in (None, "index_not_found_exception"):
                raise Unavailable(f"OpenSearch could not say who may read a source in {at.index}: {failure}")
            if doc.get("found"):
                found[at] = doc.get("_source", {})
        return found


def _blanked(event: Event, reason: str) -> Event:
    labels = {name: value for name, value in event.extensions.items() if name not in (ITEMS_LABEL, BLOBS_LABEL)}
    update: dict[str, Any] = {"sources": (), "extensions": {**labels, "withheld": reason}}
    match event:
        case QuestionAnswered():
            update |= {**DRAWN_FROM_SOURCES, "text": ""}
        case InteractionRecorded():
            update |= {**DRAWN_FROM_SOURCES, "response": ""}
        case InteractionAmended():
            del update["sources"]
            update["response"] = ""
        case QuestionCancelled() | NoteWritten() | SummaryWritten():
            update["text"] = ""
        case QuestionHandedOff():
            update["note"] = ""
        case StepRecorded():
            update["data"] = None
        case BlobStored():
            update["content"] = b""
    return event.model_copy(update=update)
