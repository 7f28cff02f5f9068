"""Storing documents and notes in one generation."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from typing import Any

import structlog

from turnlog.events.domain.errors import Unavailable
from turnlog.projector.projections.generations import Generation, Generations
from turnlog.projector.projections.indices import StoredDocument
from turnlog.projector.projections.progress import HOLE_PREFIX, Progress, note, progress_from
from turnlog.projector.projections.projection import Document, RefusedDocument

_MODEL_INPUTS_AT_ONCE = 256

log = structlog.get_logger("turnlog.projector")


class Indexer:
    """Writes to one generation, so that each document ends up stored or its conversation is noted as a hole."""

    def __init__(self, generations: Generations, generation: Generation, created: asyncio.Event | None = None) -> None:
        """Writes wait for `created`, so that a rebuild can read logs while it makes the indices."""
        self._indices = generations.indices
        self._aliases = {kind: generation.write_alias(kind) for kind in generations.kinds}
        self._created = created
        self._dropped: dict[str, set[str]] = {}
        self.projection = generations.projection
        self.generation = generation
        self.last_documents: dict[str, tuple[str, int]] = {}

    async def adapt_to_older_mapping(self) -> None:
        """A generation with an older mapping is kept current until it is replaced, without the fields that it lacks."""
        for kind in self.projection.kinds if self.generation.version < self.projection.version else ():
            wanted = set((await self.projection.index_body(kind))["mappings"]["properties"])
            if lacking := wanted - await self._indices.fields(self.generation.index(kind)):
                self._dropped[kind] = lacking

    def fitted(self, document: Document) -> Document:
        if not (dropped := self._dropped.get(document.kind)):
            return document
        source = {name: part for name, part in json.loads(document.source).items() if name not in dropped}
        return document._replace(source=json.dumps(source).encode())

    async def write(self, documents: Sequence[Document]) -> list[RefusedDocument]:
        """Gives those that cannot be stored. Waiting for them would hold up every other conversation."""
        if self._dropped:
            documents = [self.fitted(document) for document in documents]
        if not self.projection.model_fields:
            refusals = await self._write(documents)
        else:
            refusals = []
            for first in range(0, len(documents), _MODEL_INPUTS_AT_ONCE):
                whole, refused = await self.projection.complete(documents[first : first + _MODEL_INPUTS_AT_ONCE])
                refusals += refused + await self._write(whole)
        for slug, (document, cause) in {each.document.slug: each for each in refusals}.items():
            await self.note_hole(slug, f"the document {document.id} was refused: {cause}")
        if not refusals:
            self.last_documents |= {document.kind: (document.id, document.version) for document in documents}
        return refusals

    async def purge(self, conversation_id: str) -> None:
        await self._until_created()
        for kind in self.projection.kinds:
            await self._indices.purge(self.generation.index(kind), conversation_id)
        self.last_documents.clear()

    async def get(self, kind: str, ids: Sequence[str]) -> list[StoredDocument | None]:
        return (await self._indices.get(self.generation.index(kind), ids, self.projection.model_fields))[1]

    async def progress(self, shard: int) -> Progress:
        (stored,) = await self.get(self.projection.progress_kind, [str(shard)])
        return progress_from(stored)

    async def mark(self, shard: int, progress: Progress) -> None:
        progress = progress._replace(last_documents=self.last_documents, marked_by=self.projection.version)
        await self._write_note(progress.document(self.projection.progress_kind, shard))

    async def note(self, name: str, value: Mapping[str, Any] | None) -> None:
        await self._write_note(note(self.projection.progress_kind, name, value))

    async def note_hole(self, slug: str, cause: str) -> None:
        """The audit keeps trying to mend the conversation, and `status` shows it meanwhile."""
        log.error("a conversation cannot be indexed", conversation=slug, error=cause)
        await self.note(HOLE_PREFIX + slug, {"cause": cause})

    async def _write_note(self, document: Document) -> None:
        if refusals := await self._write([document]):
            raise Unavailable(f"OpenSearch refused the projector's progress: {refusals[0].cause}")

    async def _write(self, documents: Sequence[Document]) -> list[RefusedDocument]:
        await self._until_created()
        return await self._indices.write(self._aliases, documents) if documents else []

    async def _until_created(self) -> None:
        if self._created:
            await self._created.wait()
