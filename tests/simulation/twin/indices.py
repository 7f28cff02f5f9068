"""The projector's `Indices` in memory. tests/indices_contract.py holds it and OpenSearch to the same behaviour."""

import asyncio
import json
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from turnlog import Unavailable
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.indices import StoredDocument, Tally
from turnlog.projector.projections.projection import HIDDEN, RefusedDocument


@dataclass
class Index:
    fields: set
    aliases: set
    documents: dict = field(default_factory=dict)
    """`StoredDocument`, by id."""
    searchable: dict = field(default_factory=dict)
    """The documents as of the last refresh."""
    is_closed: bool = False


class MemoryIndices:
    def __init__(self):
        self.indices = {}
        self.before_storing = lambda document: None
        """May raise, which leaves the earlier documents of that write stored, or give the cause of a refusal."""

    async def step(self, operation):
        """Before each operation. Replace it to add delays or faults."""
        await asyncio.sleep(0.001)

    def shown(self, name):
        """The sources in an index, by id and without tombstones."""
        documents = self.indices[self._resolve(name)].documents
        return {key: stored.source for key, stored in documents.items() if not stored.source.get(HIDDEN)}

    async def aliases(self, wildcards):
        await self.step("aliases")
        matching = (name for name in self.indices if any(fnmatchcase(name, each) for each in wildcards))
        return {name: set(self.indices[name].aliases) for name in matching}

    async def create(self, name, body, tunings):
        await self.step("create")
        self.indices.setdefault(name, Index(set(body["mappings"]["properties"]), set(body["aliases"])))

    async def fields(self, index):
        await self.step("fields")
        return set(self.indices[self._resolve(index)].fields)

    async def swap(self, removed, aliases):
        await self.step("swap")
        for name in (*removed, *aliases.values()):
            self._resolve(name)
        for name in removed:
            del self.indices[name]
        for alias, name in aliases.items():
            self.indices[name].aliases.add(alias)

    async def remove(self, names):
        await self.step("remove")
        for name in names:
            self.indices.pop(name, None)

    async def write(self, aliases, documents):
        await self.step("write")
        refusals = []
        for document in documents:
            index, source = self._open(aliases[document.kind]), json.loads(document.source or b"{}")
            unknown_field = source.keys() - index.fields and "strict_dynamic_mapping_exception"
            if cause := self.before_storing(document) or unknown_field:
                refusals.append(RefusedDocument(document, cause))
            elif document.version >= index.documents.get(document.id, StoredDocument(0, {})).version:
                index.documents[document.id] = StoredDocument(document.version, source)
                if not document.source:
                    del index.documents[document.id]
        return refusals

    async def get(self, index, ids, without=()):
        await self.step("get")
        found = map(self._open(index).documents.get, ids)
        return self._resolve(index), [
            each
            and StoredDocument(each.version, {key: part for key, part in each.source.items() if key not in without})
            for each in found
        ]

    async def refresh(self, names):
        await self.step("refresh")
        for index in map(self._open, names):
            index.searchable = dict(index.documents)

    async def some(self, index, count):
        await self.step("some")
        return {key: stored.source for key, stored in list(self._open(index).searchable.items())[:count]}

    async def tally(self, index, after=None, among=()):
        await self.step("tally")
        numbers = defaultdict(list)
        for _, source in self._open(index).searchable.values():
            if not source.get(HIDDEN):
                numbers[source["conversation_id"]].append(source.get("number", 0))
        names = (name for name in sorted(numbers) if after is None or name > after.conversation_id)
        return [Tally(name, len(numbers[name]), max(numbers[name])) for name in names if not among or name in among]

    async def purge(self, index, conversation_id):
        await self.step("purge")
        documents = self._open(index).documents
        for key in [key for key, each in documents.items() if each.source.get("conversation_id") == conversation_id]:
            del documents[key]

    def _resolve(self, name):
        for found, index in self.indices.items():
            if name == found or name in index.aliases:
                return found
        raise IndexMissing(f"there is no index {name}")

    def _open(self, name):
        if (index := self.indices[self._resolve(name)]).is_closed:
            raise Unavailable(f"the index {name} is closed")
        return index
