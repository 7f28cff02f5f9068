"""The one place where settings become connected parts."""

import asyncio
from contextlib import AsyncExitStack
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from opensearchpy import AsyncOpenSearch

from turnlog.agents.retrieval.access import Access
from turnlog.agents.retrieval.config import NO_EMBEDDER
from turnlog.agents.spending.budgets import Budgets
from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.log.backlog import Backlog
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.live import Live
from turnlog.events.log.store import Store, open_store
from turnlog.events.tasks import Recent
from turnlog.projector.opensearch import connect
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.history import HISTORY
from turnlog.projector.projections.opensearch_indices import OpenSearchIndices
from turnlog.projector.projections.vectors import VectorProjection
from turnlog.projector.queries.notes import NoteQueries
from turnlog.projector.queries.reads import Queries
from turnlog.projector.queries.recall import VectorQueries
from turnlog.service.servers import kafka_config, layout_of, opensearch_config
from turnlog.service.settings import Settings

if TYPE_CHECKING:
    from turnlog.agents.retrieval.embedders import Embedder
    from turnlog.service.app.assistants import Toolkit


class Backend:
    """The store, the indices and the agents' toolkit of one client or process, each opened when it is first needed."""

    store: Store
    submitter: Submitter
    live: Live

    def __init__(self, settings: Settings, *, install: bool = False) -> None:
        self.settings = settings
        self._install = install
        self._stack = AsyncExitStack()
        self._opening: asyncio.Task[None] | None = None
        self._toolkit: Toolkit | None = None
        self._vector_queries: VectorQueries | None = None
        self._is_open = self._is_closed = False
        self.agents_warned_of: set[str] = set()
        self.embedder_rests_until = 0.0
        self.listings_recorded: Recent[tuple[str, str, str], float] = Recent(100_000)

    async def open(self) -> Store:
        if self._is_closed:
            raise Unavailable("the client was closed, or its process is stopping")
        if not self._is_open:
            # Concurrent callers share one try, and so one timeout.
            if self._opening is None or self._opening.done():
                self._opening = asyncio.create_task(self._open())
                self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._opening)
        return self.store

    async def _open(self) -> None:
        opening = open_store(kafka_config(self.settings), layout_of(self.settings), install=self._install)
        store = self.store = await self._stack.enter_async_context(opening)
        self.submitter = Submitter(store)
        self.live = Live(store)
        for close in (self.submitter.close, self.live.close):
            self._stack.push_async_callback(close)
        self._is_open = True

    async def close(self) -> None:
        self._is_closed = True
        if self._opening and self._opening.cancel():
            await asyncio.wait([self._opening])
        await self._stack.aclose()

    @cached_property
    def opensearch(self) -> AsyncOpenSearch:
        opensearch = connect(opensearch_config(self.settings))
        self._stack.push_async_callback(opensearch.close)
        return opensearch

    @cached_property
    def backlog(self) -> Backlog:
        return Backlog(self.store)

    @cached_property
    def access(self) -> Access:
        return Access(self.opensearch, self.settings.prefix, indices=self.settings.indices)

    @cached_property
    def budgets(self) -> Budgets | None:
        """Once the store is open."""
        config = self.settings.budget
        return Budgets(config, self.settings.prices, self.store.spending) if config else None

    @cached_property
    def history(self) -> Generations:
        return Generations(OpenSearchIndices(self.opensearch), self.settings.prefix, HISTORY)

    @cached_property
    def has_vectors(self) -> bool:
        """Whether history is embedded. An assistant's memory asks for that only where an embedder can run."""
        settings = self.settings
        if settings.semantic_history:
            return True
        recalls = any(each.memory and each.memory.recall != "none" for each in settings.assistants.values())
        if not recalls or settings.embedder == NO_EMBEDDER:
            return False
        configured = settings.embedders.get(settings.embedder)
        return bool(configured and configured.url) or find_spec("onnxruntime") is not None

    async def history_embedder(self) -> "Embedder":
        if (embedder := (await self.toolkit()).retriever.embedders.get()) is None:
            raise Misconfigured("semantic_history needs an embedder")
        return embedder

    async def vectors(self) -> VectorProjection:
        embedder = await self.history_embedder()
        return VectorProjection(embedder, embedder.config.model)

    async def projections(self) -> list[Generations]:
        """The indices of every projection that the settings ask for. A new projection is added here."""
        optional = [await self.vectors()] if self.has_vectors else []
        return [self.history, *(Generations(self.history.indices, self.settings.prefix, each) for each in optional)]

    @cached_property
    def _queries(self) -> Queries:
        queries = Queries(self.store, self.opensearch, self.history, self.settings.timeout_seconds)
        self._stack.callback(queries.barrier.close)
        return queries

    async def queries(self) -> Queries:
        await self.open()
        return self._queries

    async def vector_queries(self) -> VectorQueries:
        store, vectors = await self.open(), await self.vectors()
        if self._vector_queries is None:
            generations = Generations(self.history.indices, self.settings.prefix, vectors)
            self._vector_queries = VectorQueries(store, self.opensearch, generations)
            self._stack.callback(self._vector_queries.barrier.close)
        return self._vector_queries

    @cached_property
    def _note_queries(self) -> NoteQueries:
        return NoteQueries(self._queries, self.store.reader)

    async def note_queries(self) -> NoteQueries:
        await self.open()
        return self._note_queries

    async def toolkit(self) -> "Toolkit":
        from turnlog.service.app.assistants import open_toolkit

        store = await self.open()
        if self._toolkit is None:
            self._toolkit = await self._stack.enter_async_context(
                open_toolkit(self.settings, self.opensearch, store.config, self.budgets)
            )
        return self._toolkit
