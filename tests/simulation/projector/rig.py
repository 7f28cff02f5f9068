"""The real writer and projector on the stand-ins for Kafka and OpenSearch, for tests that set each fault themselves."""

import asyncio
import functools
import inspect
import itertools
from contextlib import AsyncExitStack, asynccontextmanager

from tests.simulation.clock import simulate
from tests.simulation.twin.brokers import Brokers
from tests.simulation.twin.indices import MemoryIndices
from tests.simulation.twin.link import Link
from tests.stack import until
from turnlog.events.domain import model as m
from turnlog.events.kafka.types import Partition
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.layout import Layout
from turnlog.events.log.store import open_store
from turnlog.events.tasks import stop_all
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.role import run_writer
from turnlog.projector.projections.audit import index_health
from turnlog.projector.projections.barrier import Barrier
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.history import HISTORY
from turnlog.projector.projections.role import run_projector
from turnlog.projector.projections.verification import Verification

PREFIX = "sim"


class Rig:
    def __init__(self):
        self.brokers, self.memory = Brokers(), MemoryIndices()
        self.history = Generations(self.memory, PREFIX, HISTORY)
        self.projections = [self.history]
        self.exit = AsyncExitStack()
        self._ids = itertools.count()

    def open(self, **options):
        return open_store(Link(self.brokers).config(), Layout(PREFIX, 1), **options)

    async def start(self):
        self.store = await self.exit.enter_async_context(self.open(install=True))
        self._submitter = Submitter(self.store)
        self.exit.push_async_callback(self._submitter.close)
        await self.exit.enter_async_context(
            self._role(lambda store: run_writer(store, WriterOptions(), asyncio.Event()))
        )

    def projector(self):
        """A new process, which remembers nothing."""
        return self._role(lambda store: run_projector(store, self.projections, 2, asyncio.Event()))

    @asynccontextmanager
    async def _role(self, main):
        async with self.open() as store:
            task = asyncio.create_task(main(store))
            try:
                yield store
                assert not task.done(), task.exception()
            finally:
                await stop_all([task])

    async def submit(self, kind, name, **fields):
        event = kind(conversation_id=name, event_id=f"e{next(self._ids)}", owner="ann", **fields)
        receipt = await self._submitter.submit(event, 60)
        assert receipt.status != "refused", receipt.reason
        return receipt

    async def record(self, name, *texts):
        await asyncio.gather(*(self.submit(m.InteractionRecorded, name, input=text) for text in texts))

    async def caught_up(self, generations=None, seconds=60):
        barrier = Barrier(self.store, generations or self.history, seconds)
        try:
            await barrier.read(lambda live: asyncio.sleep(0))
        finally:
            barrier.close()

    def inputs(self, name):
        found = self.memory.shown(f"{PREFIX}-interactions").values()
        return [
            each["input"] for each in sorted(found, key=lambda each: each["number"]) if each["conversation_id"] == name
        ]

    async def index(self, kind):
        return self.memory.indices[(await self.history.live()).index(kind)]

    def events_topic(self):
        return self.brokers.log_of(Partition(self.store.topics.events, 0))

    async def topic_of(self, name):
        async def is_made():
            return (await self.store.catalog.find(name)).state == "live"

        await until(is_made)
        return self.store.topics.conversation(name, (await self.store.catalog.find(name)).generation)

    async def health(self):
        for generations in self.projections:
            await generations.refresh(await generations.live(), generations.projection.progress_kind)
        return await index_health(self.projections)

    async def until_unindexed(self, count):
        async def is_so():
            return (await self.health()).unindexed == count

        await until(is_so, 600)

    async def differences(self):
        return [
            (each.kind, each.subject) async for each in Verification(self.store, self.projections, 60).differences()
        ]


def rigged(test):
    """Runs a test on the virtual clock, with a started `Rig` as its first argument."""

    async def main(**fixtures):
        rig = Rig()
        async with rig.exit:
            await rig.start()
            await test(rig, **fixtures)

    @functools.wraps(test)
    def run(**fixtures):
        simulate(main(**fixtures))

    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run
