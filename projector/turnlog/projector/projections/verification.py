"""Compares the logs with the indices, and checks for topic settings that would lose history."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.model import Event, Frozen
from turnlog.events.domain.names import slug
from turnlog.events.log.catalog import DELETED, LIVE, Entry
from turnlog.events.log.layout import KEEP_FOREVER
from turnlog.events.log.store import Store
from turnlog.projector.opensearch import search
from turnlog.projector.projections.barrier import Barrier
from turnlog.projector.projections.generations import Generation, Generations
from turnlog.projector.projections.history import TOMBSTONE, View, project
from turnlog.projector.projections.mappings import CONVERSATIONS, INTERACTIONS, VISIBLE

Sources = dict[tuple[str, str], dict[str, Any]]
Log = tuple[Entry, Sequence[Event]]

_BOTH = (CONVERSATIONS, INTERACTIONS)
_GROUP_EVENTS = 2000
_GROUP_CONVERSATIONS = 200
_RECHECKS = 3


class Difference(Frozen):
    kind: str
    """missing, unexpected, different, unreadable_log, topic_setting or indices."""
    subject: str
    detail: str


class Verification:
    """Safe while the store is written to: what differs is looked at again, and reported only if it still does."""

    def __init__(self, store: Store, opensearch: AsyncOpenSearch, timeout: float) -> None:
        self._store = store
        self._opensearch = opensearch
        self._timeout = timeout
        self._barrier = Barrier(store, opensearch, timeout)
        self.conversations = self.events = 0

    async def differences(self) -> AsyncGenerator[Difference]:
        store = self._store
        for difference in await risky_topic_settings(store):
            yield difference
        try:
            if not await self._has_indices():
                yield Difference(kind="indices", subject=store.topics.prefix, detail="the indices are missing")
                return
            for shard in range(store.shards):
                async for difference in self._shard(shard):
                    yield difference
            async for difference in self._strangers():
                yield difference
        finally:
            self._barrier.close()

    async def _has_indices(self) -> bool:
        """A store that has only just started is given time to finish its first ones."""
        prefix, deadline = self._store.topics.prefix, time.monotonic() + self._timeout
        generations = Generations(self._opensearch, prefix)
        while await generations.live() is None:
            if not await generations.all() or time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.1)
        return True

    async def _shard(self, shard: int) -> AsyncIterator[Difference]:
        group: list[Log] = []
        size = 0
        async with aclosing(self._store.logs.read_many((await self._store.catalog.shard(shard)).entries())) as logs:
            async for entry, events in logs:
                self.conversations += entry.state != DELETED
                if isinstance(events, UnreadableLog):
                    yield Difference(kind="unreadable_log", subject=slug(entry.conversation_id), detail=str(events))
                    continue
                self.events += len(events)
                group.append((entry, events))
                if (size := size + len(events)) >= _GROUP_EVENTS or len(group) >= _GROUP_CONVERSATIONS:
                    for difference in await self._compare(group, shard):
                        yield difference
                    group, size = [], 0
        for difference in await self._compare(group, shard):
            yield difference

    async def _compare(self, group: list[Log], shard: int) -> list[Difference]:
        indexed = await self._indexed([entry.conversation_id for entry, _ in group], shard)
        found: list[Difference] = []
        for entry, events in group:
            if any(_differences(_expected(events), indexed.get(entry.conversation_id, {}))):
                found += await self._recheck(entry, events, shard)
        return found

    async def _recheck(self, entry: Entry, events: Sequence[Event], shard: int) -> list[Difference]:
        """A document must be what the log gave at some point between the reads on either side of it."""
        name, suspects = entry.conversation_id, None
        for _ in range(_RECHECKS):
            indexed = (await self._indexed([name], shard)).get(name, {})
            _, later = await self._store.logs.read_entry(await self._store.catalog.find(name) or entry)
            before = {(d.kind, d.subject): d for d in _differences(_expected(events), indexed)}
            if len(later) != len(events):
                for version in {len(later), *(source.get("version", 0) for source in indexed.values())}:
                    if version > len(events) or not later:
                        still = {d.subject for d in _differences(_expected(later[:version]), indexed)}
                        before = {key: d for key, d in before.items() if d.subject in still}
            suspects = before if suspects is None else {key: d for key, d in before.items() if key in suspects}
            if not suspects or len(later) == len(events):
                break
            events = later
        return list((suspects or {}).values())

    async def _indexed(self, conversation_ids: list[str], shard: int) -> dict[str, Sources]:
        async def read(generation: Generation) -> dict[str, Sources]:
            found: dict[str, Sources] = {}
            for kind in _BOTH:
                order = ["conversation_id", "number"] if kind == INTERACTIONS else ["conversation_id"]
                body = {"size": 1000, "sort": order, "query": {"terms": {"conversation_id": conversation_ids}}}
                while hits := (await search(self._opensearch, generation.index(kind), body))["hits"]["hits"]:
                    for hit in hits:
                        found.setdefault(hit["_source"]["conversation_id"], {})[kind, hit["_id"]] = hit["_source"]
                    body["search_after"] = hits[-1]["sort"]
            return found

        return await self._barrier.read(read, shard=shard, searching=_BOTH) if conversation_ids else {}

    async def _strangers(self) -> AsyncIterator[Difference]:
        """Documents of conversations that the catalog has never heard of."""
        for kind in _BOTH:
            source = {"id": {"terms": {"field": "conversation_id", "missing_bucket": True}}}
            page: dict[str, Any] = {"size": 1000, "sources": [source]}
            while buckets := await self._buckets(kind, page):
                catalogs = [await self._store.catalog.shard(shard) for shard in range(self._store.shards)]
                for bucket in buckets:
                    name = bucket["key"]["id"] or ""
                    if catalogs[self._store.shard_of(name)].get(name) is None:
                        detail = f"the {kind} index has {bucket['doc_count']} documents of it, but it has no log"
                        yield Difference(kind="unexpected", subject=slug(name), detail=detail)
                page["after"] = buckets[-1]["key"]

    async def _buckets(self, kind: str, page: dict[str, Any]) -> list[dict[str, Any]]:
        body = {"size": 0, "query": VISIBLE, "aggs": {"ids": {"composite": page}}}
        reply = await self._barrier.read(lambda live: search(self._opensearch, live.index(kind), body), searching=_BOTH)
        return list(reply["aggregations"]["ids"]["buckets"])


async def risky_topic_settings(store: Store) -> list[Difference]:
    topics = store.topics
    wanted = {topics.inbox: KEEP_FOREVER}
    for name in (topics.catalog, topics.archive, topics.positions, topics.questions, topics.config):
        wanted[name] = {"cleanup.policy": "compact"}
    for shard in range(store.shards):
        for entry in (await store.catalog.shard(shard)).entries():
            if entry.state == LIVE:
                wanted[topics.conversation(entry.conversation_id, entry.generation)] = KEEP_FOREVER
    safe = {"unclean.leader.election.enable": "false"}
    names, found = list(wanted), []
    for first in range(0, len(names), 500):
        for topic, configs in (await store.admin.configs(names[first : first + 500], KEEP_FOREVER | safe)).items():
            found += [
                Difference(kind="topic_setting", subject=topic, detail=f"{key} is {configs[key]}, not {value}")
                for key, value in (wanted[topic] | safe).items()
                if configs.get(key, value) != value
            ]
    return found


def _expected(events: Sequence[Event]) -> Sources:
    documents = project(View(), events)[1]
    return {(each.kind, each.id): json.loads(each.source) for each in documents if each.source != TOMBSTONE}


def _differences(expected: Sources, indexed: Sources) -> Iterator[Difference]:
    for kind, subject in sorted(expected.keys() | indexed.keys()):
        ours, theirs = expected.get((kind, subject)), indexed.get((kind, subject))
        if theirs is None:
            yield Difference(kind="missing", subject=subject, detail=f"it is in the log, but not the {kind} index")
        elif ours is None:
            yield Difference(kind="unexpected", subject=subject, detail=f"it is in the {kind} index, but not the log")
        elif fields := sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name)):
            detail = f"the {kind} index differs from the log in {', '.join(fields)}"
            yield Difference(kind="different", subject=subject, detail=detail)
