"""The projection of history's meaning: a vector for the input of each interaction, and one for its response.

It holds no text, and only nominates: a search reads every hit from the interactions index.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol

from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.transcript import Interaction
from turnlog.projector.projections.projection import (
    HIDDEN,
    TOMBSTONE,
    Change,
    Document,
    Projection,
    RefusedDocument,
    tombstone,
)

_FIELDS = ("input", "response")
_LONGEST_TEXT = 4000
_PROBE = "a"
# With the derived source, some versions of the k-NN plugin fail to read documents back.
_SETTINGS = {"knn": True, "knn.derived_source.enabled": False}


class TextEmbedder(Protocol):
    async def passages(self, texts: Sequence[str]) -> list[list[float]]: ...

    async def queries(self, texts: Sequence[str]) -> list[list[float]]: ...


class VectorProjection(Projection):
    """What search by meaning reads. Each model has indices of its own, as two models' vectors do not compare."""

    name = "meanings"
    version = 1
    model_fields = ("vector",)
    # Other models' indices, and the one that the first release kept without generations.
    relatives = ("meanings-*", r"meanings-[0-9a-f]{8}(-1|(-progress)?-v\d+-\d{6}-[0-9a-f]{6})")

    def __init__(self, embedder: TextEmbedder, model: str) -> None:
        self.embedder = embedder
        self.kind = f"meanings-{hashlib.sha256(model.encode()).hexdigest()[:8]}"
        self.kinds = (self.kind,)
        self.progress_kind = f"{self.kind}-progress"

    def documents(self, change: Change) -> list[Document]:
        documents = []
        for number, item in change.interactions.items():
            if item is None:
                name = interaction_id(change.conversation_id, number)
                documents += [tombstone(self.kind, f"{name}:{field}") for field in _FIELDS]
            elif item.parent_id is None:
                # An input gets other words only with items, so one that has none is embedded once.
                if item.items or not item.input:
                    documents += self._changing(item, "input", item.input)
                elif number > change.since:
                    documents.append(self._document(item, "input", item.input, number))
                documents += self._changing(item, "response", item.response)
        return documents

    def _changing(self, item: Interaction, field: str, text: str) -> list[Document]:
        if text:
            return [self._document(item, field, text, item.version)]
        # An amendment may have emptied it, and another may fill it again.
        emptied = Document(self.kind, f"{item.interaction_id}:{field}", item.version, TOMBSTONE)
        return [emptied] if item.revision > 1 else []

    def _document(self, item: Interaction, field: str, text: str, version: int) -> Document:
        text = text[:_LONGEST_TEXT]
        source = {
            "owner": item.owner,
            "conversation_id": item.conversation_id,
            "interaction_id": item.interaction_id,
            "number": item.number,
            "digest": hashlib.sha256(text.encode()).hexdigest()[:16],
        }
        return Document(self.kind, f"{item.interaction_id}:{field}", version, json.dumps(source).encode(), text)

    async def index_body(self, kind: str) -> dict[str, Any]:
        (probe,) = await self._embed([_PROBE])
        method = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
        fields = {
            **{name: {"type": "keyword"} for name in ("owner", "conversation_id", "interaction_id")},
            HIDDEN: {"type": "boolean"},
            "number": {"type": "long"},
            "digest": {"type": "object", "enabled": False},
            "vector": {"type": "knn_vector", "dimension": len(probe), "method": method},
        }
        return {"settings": _SETTINGS, "mappings": {"dynamic": "strict", "properties": fields}}

    async def complete(self, documents: Sequence[Document]) -> tuple[list[Document], list[RefusedDocument]]:
        whole, refusals = await self._with_vectors([document for document in documents if document.model_input])
        return whole + [document for document in documents if not document.model_input], refusals

    async def _with_vectors(self, documents: list[Document]) -> tuple[list[Document], list[RefusedDocument]]:
        """Halves a batch that fails, so that one text which the embedder will not take holds up no other."""
        try:
            vectors = await self._embed([document.model_input for document in documents]) if documents else []
        except Unavailable as error:
            await self._embed([_PROBE])  # If this fails too, the fault is the embedder's and not a text's.
            if len(documents) == 1:
                return [], [RefusedDocument(documents[0], str(error))]
            half = len(documents) // 2
            first, second = await self._with_vectors(documents[:half]), await self._with_vectors(documents[half:])
            return first[0] + second[0], first[1] + second[1]
        return [_with_vector(*pair) for pair in zip(documents, vectors, strict=True)], []

    async def _embed(self, texts: list[str]) -> list[list[float]]:
        try:
            return await self.embedder.passages(texts)
        except Misconfigured as error:
            # It must not end the process, which also keeps the other projections.
            raise Unavailable(str(error)) from error


def _with_vector(document: Document, vector: list[float]) -> Document:
    return document._replace(source=json.dumps(json.loads(document.source) | {"vector": vector}).encode())
