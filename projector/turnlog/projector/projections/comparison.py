"""Comparing documents with what the logs give, while both are being written. `verify` and the audit share it."""

import json
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import NamedTuple

from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.head import Head
from turnlog.events.domain.names import slug
from turnlog.events.log.store import Store
from turnlog.projector.projections.barrier import Barrier
from turnlog.projector.projections.changes import read_changes
from turnlog.projector.projections.generations import Generation, Generations
from turnlog.projector.projections.indexer import Indexer
from turnlog.projector.projections.indices import StoredDocument
from turnlog.projector.projections.projection import HIDDEN, TOMBSTONE, Change, Document


class Mismatch(NamedTuple):
    expected: Document
    stored: StoredDocument | None
    kind: str
    """missing, unexpected or different."""
    detail: str


def mismatch(expected: Document, stored: StoredDocument | None) -> Mismatch | None:
    """A tombstone and no document at all are alike."""
    index, is_shown = f"the {expected.kind} index", stored is not None and not stored.source.get(HIDDEN)
    if expected.source == TOMBSTONE:
        return Mismatch(expected, stored, "unexpected", f"it is in {index}, but not the log") if is_shown else None
    if stored is None or not is_shown:
        return Mismatch(expected, stored, "missing", f"it is in the log, but not {index}")
    if (ours := json.loads(expected.source)) == (theirs := stored.source):
        return None
    fields = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    return Mismatch(expected, stored, "different", f"{index} differs from the log in {', '.join(fields)}")


class Comparison:
    """Finds the documents of one projection that differ from the logs, leaving out those that are merely newer."""

    def __init__(self, store: Store, generations: Generations, timeout: float) -> None:
        self._store = store
        self._generations = generations
        self._indexer: Indexer | None = None
        self.barrier = Barrier(store, generations, timeout)

    async def indexer(self, generation: Generation) -> Indexer:
        if self._indexer is None or self._indexer.generation != generation:
            indexer = Indexer(self._generations, generation)
            await indexer.adapt_to_older_mapping()
            self._indexer = indexer
        return self._indexer

    async def expected(self, head: Head, numbers: Sequence[int]) -> AsyncGenerator[list[Document]]:
        """In parts: the documents of the interactions that these events may have begun, and the conversation's own."""
        project = self._generations.projection.documents
        async with aclosing(read_changes(self._store.reader, head, numbers)) as changes:
            async for change in changes:
                yield project(change)
        yield project(Change(head.conversation_id, {}, head))

    async def mismatches(self, shard: int, heads: Sequence[Head], expected: Sequence[Document]) -> list[Mismatch]:
        """`expected` is what the logs gave at these heads."""

        async def compare(generation: Generation) -> list[Mismatch | None]:
            indexer = await self.indexer(generation)
            by_kind: defaultdict[str, list[Document]] = defaultdict(list)
            for document in expected:
                by_kind[document.kind].append(indexer.fitted(document))
            found: list[Mismatch | None] = []
            for kind, documents in by_kind.items():
                found += map(mismatch, documents, await indexer.get(kind, [document.id for document in documents]))
            return found

        found = list(filter(None, await self.barrier.read(compare, shard=shard))) if expected else []
        return await self._not_overtaken(found, {slug(head.conversation_id): head for head in heads}) if found else []

    async def _not_overtaken(self, found: list[Mismatch], heads: Mapping[str, Head]) -> list[Mismatch]:
        """The index was read after the heads, so it may show later events. The logs are read again to tell."""
        lasting = []
        for name in dict.fromkeys(each.expected.slug for each in found):
            head, own = heads[name], [each for each in found if each.expected.slug == name]
            try:
                if not head.deleted and (await self._store.reader.head(head.conversation_id)).version > head.version:
                    own = [each for each in own if each.stored is None or each.stored.version <= head.version]
            except NotFound:
                continue
            lasting += own
        return lasting
