"""All that the runner asks of OpenSearch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from turnlog.projector.projections.projection import Document, RefusedDocument


class StoredDocument(NamedTuple):
    version: int
    source: dict[str, Any]


class Tally(NamedTuple):
    """The documents of one conversation in one index, tombstones aside."""

    conversation_id: str | None
    documents: int
    highest_number: int


class Indices(Protocol):
    """A cluster's indices. A call raises `IndexMissing` for one that is not there, and `Unavailable` in an outage."""

    async def aliases(self, wildcards: Sequence[str]) -> dict[str, set[str]]:
        """Each index whose name matches, with its aliases."""

    async def create(self, name: str, body: Mapping[str, Any], tunings: Mapping[str, Any]) -> None:
        """`body` has `mappings` and `aliases`."""

    async def fields(self, index: str) -> set[str]: ...

    async def swap(self, removed: Sequence[str], aliases: Mapping[str, str]) -> None:
        """In one step, remove some indices and point aliases at others. Searches of an alias skip tombstones."""

    async def remove(self, names: Sequence[str]) -> None:
        """Those that exist."""

    async def write(self, aliases: Mapping[str, str], documents: Sequence[Document]) -> list[RefusedDocument]:
        """Through the alias of its kind, store each unless a higher version is there. After an error, any may be."""

    async def get(
        self, index: str, ids: Sequence[str], without: Sequence[str] = ()
    ) -> tuple[str, list[StoredDocument | None]]:
        """The index behind the name, and each document without those fields. It needs no refresh."""

    async def refresh(self, names: Sequence[str]) -> None:
        """Let searches, `some` and `tally` see all that was written."""

    async def some(self, index: str, count: int) -> dict[str, dict[str, Any]]:
        """Any documents, by id."""

    async def tally(self, index: str, after: Tally | None = None, among: Sequence[str] = ()) -> list[Tally]:
        """The next conversations in the order of their ids, or none at the end. `among` limits it to those ids."""

    async def purge(self, index: str, conversation_id: str) -> None:
        """Remove a conversation's documents by search, for when their ids are not known."""
