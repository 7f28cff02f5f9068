"""A store on the brokers' twin, for tests that tell one story. Its roles are started and stopped by hand."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

from tests.simulation.twin.brokers import Brokers
from tests.simulation.twin.link import Link
from turnlog.agents.runtime.role import run_agents
from turnlog.agents.runtime.turn import AgentOptions
from turnlog.events.domain import model as m
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import Partition
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.layout import Layout
from turnlog.events.log.store import open_store
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.role import run_writer


async def until(condition, seconds=120):
    """The condition's first true value, on the virtual clock. It may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.05)


class Install:
    """One shard, so that every conversation is every other's neighbour."""

    def __init__(self):
        self.brokers, self._exit, self._ids = Brokers(), AsyncExitStack(), itertools.count()

    async def __aenter__(self):
        self.store, _ = await self.connect()
        self.submitter = Submitter(self.store)
        self._exit.push_async_callback(self.submitter.close)
        return self

    async def __aexit__(self, *_):
        await self._exit.aclose()

    async def connect(self):
        """A process that knows nothing yet, and its link, whose `fetched` counts its fetches by topic."""
        link = Link(self.brokers)
        link.fetched = Counter()
        link.after = lambda request: link.fetched.update(request.topics if request.kind == "fetch" else ())
        return await self._exit.enter_async_context(open_store(link.config(), Layout("t", 1), install=True)), link

    @asynccontextmanager
    async def _running(self, run):
        (store, link), stop = await self.connect(), asyncio.Event()
        task = asyncio.create_task(run(store, stop))
        try:
            yield link
        finally:
            stop.set()
            await task

    def writer(self, **options):
        return self._running(lambda store, stop: run_writer(store, WriterOptions(session_timeout=2, **options), stop))

    def agents(self, **agents):
        return self._running(lambda store, stop: run_agents(store, agents, None, AgentOptions(drain=1), stop))

    async def submit(self, kind, name, /, **fields):
        return await self.submitter.submit(
            kind(conversation_id=name, **{"event_id": f"e{next(self._ids)}"} | fields), 60
        )

    async def record(self, name, text="said", **fields):
        return await self.submit(m.InteractionRecorded, name, input=text, **fields)

    async def fill(self, name, count, **fields):
        """Interactions whose inputs, and event ids, count from 0. They go in runs of uneven length."""
        numbers = iter(range(count))
        for size in itertools.cycle((1, 40, 3, 120)):
            if not (run := list(itertools.islice(numbers, size))):
                return
            await asyncio.gather(*(self.record(name, str(n), event_id=str(n), **fields) for n in run))

    async def ask(self, name, text, agent):
        async with self.submitter.expecting_outcome(name, question_id := f"q{next(self._ids)}") as outcome:
            await self.submit(m.QuestionAsked, name, text=text, agent=agent, event_id=question_id)
            return await asyncio.wait_for(outcome, 60)

    async def events(self, name):
        return [event async for page in self.store.reader.pages(name) for event in page]

    async def entry(self, name):
        return await self.store.catalog.find(name)

    async def has_topic(self, name):
        return (await self.entry(name)).state == "live"

    def topics(self):
        return {name.removeprefix("t.c.") for name in self.brokers.topics if name.startswith("t.c.")}

    async def records(self, topic):
        where = Partition(f"t.{topic}")
        fetches = read_to_end(self.store.cluster, where, await self.store.cluster.start(where))
        return [record async for fetched in fetches for record in fetched.records]

    async def archived_keys(self):
        """Those that compaction would keep."""
        return {key.decode() for key, value in {r.key: r.value for r in await self.records("archive")}.items() if value}
