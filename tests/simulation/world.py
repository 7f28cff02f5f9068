"""A whole install in one event loop: the real roles, each as a process that can crash, on stand-ins for servers."""

import asyncio
import contextvars
import hashlib
import time
import traceback
from dataclasses import dataclass

from tests.simulation import clock
from tests.simulation.agents import AGENTS, run_foreign_agent
from tests.simulation.index import RemoteIndices
from tests.simulation.twin.brokers import Brokers
from tests.simulation.twin.link import Link
from turnlog.agents.runtime.role import run_agents
from turnlog.agents.runtime.turn import AgentOptions
from turnlog.events.domain.errors import Unavailable
from turnlog.events.log.layout import Layout
from turnlog.events.log.store import open_store
from turnlog.events.writer.options import WriterOptions
from turnlog.events.writer.role import run_writer
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.history import HISTORY
from turnlog.projector.projections.role import run_projector

PREFIX = "sim"
SESSION = 2.0
FOREVER = float("inf")
_CHANGES = ("init_producer", "join_transaction", "produce", "end_transaction", "create_topics", "delete_topics")


@dataclass(frozen=True)
class Shape:
    """How an install is set up."""

    shards: int = 1
    brokers: int = 1
    writers: int = 1
    live_topics: int | None = 3


class Process:
    """One run of a role, from its start to its end."""

    def __init__(self, role, link):
        self.role = role
        self.link = link
        self.tasks = {}
        self.stop = asyncio.Event()
        self.has_crashed = False

    def crash(self):
        """Its cleanup code still runs, but reaches nobody."""
        self.has_crashed, self.link.cut_until = True, FOREVER
        for task in list(self.tasks):
            task.cancel()

    def cut_off(self, seconds):
        """It goes on believing that its shards are its own."""
        self.link.cut_until = max(self.link.cut_until, time.monotonic() + seconds)


class World:
    """Starts the roles, starts them again when they end, and keeps a trace of every request."""

    def __init__(self, shape, seed):
        self.shape = shape
        self.brokers = Brokers(shape.brokers, seed)
        self.brokers.on_create = self._count_topics
        self.indices = RemoteIndices(self)
        self.layout = Layout(PREFIX, shape.shards)
        self.processes = []
        self.broken = []
        """The promises that were seen broken."""
        self.excuses = set()
        """What the faults of this run make legitimate, such as "unreadable" for a log that cannot be read."""
        self.trace = []
        self.faults = []
        self.steps = 0
        """How many requests that change something the writers have sent."""
        self.traps = {}
        """By step: a function of the process and the request, which may return a `Fate`."""
        self._background = []
        self._context = contextvars.copy_context()

    def note(self, text):
        self.trace.append(f"{time.monotonic() - 1000:10.6f} {text}")

    def note_fault(self, fault):
        self.faults.append(fault.__name__)
        self.note(f"FAULT {fault.__name__}")

    def fingerprint(self):
        logs = [(where, self.brokers.log_of(where).batches) for where in self.brokers.partitions()]
        return hashlib.sha256(repr((self.trace, logs)).encode()).hexdigest()

    def spawn(self, work):
        """A task that belongs to no process."""
        self._background.append(task := asyncio.create_task(work, context=self._context.copy()))
        return task

    def new_process(self, role):
        process = Process(role, Link(self.brokers))
        name = f"{role} {len(self.processes)}"

        def before(request):
            is_step = role == "writer" and request.kind in _CHANGES and request.topics != (f"{PREFIX}.presence",)
            self.steps += is_step
            self.note(f"{name}: {request.kind} {' '.join(request.topics)}" + (f" (step {self.steps})" * is_step))
            if is_step and (trap := self.traps.pop(self.steps, None)):
                self.note_fault(trap)
                return trap(process, request)
            return None

        process.link.before = before
        self.processes.append(process)
        return process

    def running(self, *roles):
        return [each for each in self.processes if each.role in roles and not each.has_crashed]

    def store(self, process, **options):
        return open_store(process.link.config(), self.layout, **options)

    async def start(self):
        async with self.store(self.new_process("installer"), install=True):
            pass
        for _ in range(self.shape.writers):
            self.keep_running("writer", self._writer)
        self.keep_running("agents", self._agents)
        self.keep_running("projector", self._projector)
        self.keep_running("foreign", run_foreign_agent)

    def keep_running(self, role, main):
        self.spawn(self._supervise(role, main))

    async def close(self):
        for task in self._background:
            task.cancel()
        for process in self.processes:
            process.crash()
        for task in self._background:
            if task.done() and not task.cancelled():
                task.result()

    async def _supervise(self, role, main):
        while True:
            process, context = self.new_process(role), contextvars.copy_context()
            context.run(clock.owner.set, process)
            task = asyncio.create_task(self._run(process, main), context=context)
            await asyncio.wait([task])
            if not process.has_crashed and not process.stop.is_set():
                error = asyncio.CancelledError() if task.cancelled() else task.exception()
                self.broken.append(f"no stalls: the {role} role ended: {''.join(traceback.format_exception(error))}")
            process.crash()
            await asyncio.sleep(0.5)

    async def _run(self, process, main):
        """As `turnlog run` does, it waits for Kafka before the role begins."""
        is_open = False
        while not is_open:
            try:
                async with self.store(process) as store:
                    is_open = True
                    await main(store, process.stop)
            except Unavailable:
                if is_open:
                    raise
                await asyncio.sleep(0.5)

    async def _writer(self, store, stop):
        await run_writer(store, WriterOptions(live_topics=self.shape.live_topics, session_timeout=SESSION), stop)

    async def _agents(self, store, stop):
        await run_agents(store, AGENTS, None, AgentOptions(session_timeout=SESSION, drain=1), stop)

    async def _projector(self, store, stop):
        await run_projector(store, [Generations(self.indices, PREFIX, HISTORY)], SESSION, stop)

    def conversation_topics(self):
        return [name for name in self.brokers.topics if name.startswith(f"{PREFIX}.c.")]

    def _count_topics(self, made):
        # Kafka cannot fence a request to make a topic, so a late one can bring back, empty, one that was given up.
        topics = [name for name in self.conversation_topics() if name not in self.brokers.deleted]
        if self.shape.live_topics is not None and len(topics) > self.shape.live_topics:
            self.broken.append(f"live_topics is {self.shape.live_topics}, and {made} makes {len(topics)}: {topics}")
