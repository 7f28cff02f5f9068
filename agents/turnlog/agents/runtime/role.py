"""The agents role. Each agent's name is a consumer group, which only shares out the shards.

No offset is committed: the compacted questions topic says which questions are open, and a new owner reads it.
"""

import asyncio
from collections.abc import Mapping
from functools import partial

from turnlog.agents.contract import Agent
from turnlog.agents.retrieval.access import Access
from turnlog.agents.runtime.memory import Memory
from turnlog.agents.runtime.turn import AgentOptions, Runtime, Turn
from turnlog.agents.slots import FairSlots
from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.membership import serve_shards
from turnlog.events.kafka.partitions import Table
from turnlog.events.kafka.types import OffsetExpired, Partition, Record
from turnlog.events.log.dispatch import Dispatch, read_dispatch
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage, Tasks, together


async def run_agents(
    store: Store, agents: Mapping[str, Agent], access: Access, options: AgentOptions, stop: asyncio.Event
) -> None:
    """Until `stop` is set; then the questions under way get `options.drain` seconds to finish."""
    runtime = Runtime(store, Submitter(store), Memory(store.logs), access, options)
    served = {name: (agent, FairSlots(options.concurrency)) for name, agent in agents.items()}
    desks = [_Desk(runtime, served, shard, stop) for shard in range(store.shards)]

    async def own(name: str, shard: int) -> None:
        await desks[shard].serve(name)

    async def serve(name: str) -> None:
        group, topic = store.topics.agent_group(name), store.topics.questions
        config, session = store.cluster.config, options.session_timeout
        await serve_shards(config, group, topic, session, partial(own, name), stop, options.drain)
        finished.add(name)
        if len(finished) < len(agents):
            await asyncio.Event().wait()

    finished: set[str] = set()
    try:
        await together(*map(serve, agents), *(desk.read() for desk in desks))
    finally:
        for desk in desks:
            await desk.tasks.cancel()
        await runtime.submitter.close()


class _Desk:
    """One shard's open questions, read once for all the agents of this process."""

    def __init__(
        self, runtime: Runtime, agents: Mapping[str, tuple[Agent, FairSlots]], shard: int, stop: asyncio.Event
    ) -> None:
        self._runtime = runtime
        self._agents = agents
        self._where = Partition(runtime.store.topics.questions, shard)
        self._stop = stop
        self._ours: dict[str, object] = {}
        """The agents for which the group has given us this shard."""
        self._open: dict[str, Dispatch] = {}
        self._changed: dict[str, None] = {}
        self._is_current = False
        self._turns: dict[str, tuple[Turn, asyncio.Task[None]]] = {}
        self.tasks = Tasks()

    async def read(self) -> None:
        outage = Outage("reading questions", shard=self._where.number)
        while True:
            # After a long outage a compacted withdrawal could be missed, so each one starts afresh.
            self._is_current, self._open = False, {}
            table = Table(self._runtime.store.cluster, self._where, self._apply)
            try:
                await table.refresh()
                self._is_current = True
                self._changed.update(dict.fromkeys(self._turns))
                while True:
                    outage.over()
                    self._reconcile()
                    await table.follow()
            except OffsetExpired:
                continue
            except Unavailable as error:
                await outage.wait(error)

    async def serve(self, agent: str) -> None:
        term = self._ours[agent] = object()
        try:
            self._review()
            await self._stop.wait()
            for turn, task in self._turns.values():
                if turn.is_waiting:
                    task.cancel()
            if mine := [task for turn, task in self._turns.values() if turn.dispatch.agent == agent]:
                await asyncio.wait(mine)
        finally:
            if self._ours.get(agent) is term:
                del self._ours[agent]
                self._review()

    def _apply(self, record: Record) -> None:
        conversation_id, dispatch = read_dispatch(record)
        if dispatch and dispatch.agent in self._agents:
            self._open[conversation_id] = dispatch
            self._changed[conversation_id] = None
        elif self._open.pop(conversation_id, None):
            if conversation_id in self._turns:
                self._changed[conversation_id] = None
            else:
                self._changed.pop(conversation_id, None)

    def _review(self) -> None:
        self._changed.update(dict.fromkeys([*self._open, *self._turns]))
        self._reconcile()

    def _reconcile(self) -> None:
        if not self._is_current:
            return
        changed, self._changed = self._changed, {}
        for conversation_id in changed:
            dispatch = self._open.get(conversation_id)
            if dispatch and dispatch.agent not in self._ours:
                dispatch = None
            if running := self._turns.get(conversation_id):
                turn, task = running
                if dispatch and dispatch.question_id == turn.dispatch.question_id:
                    if dispatch.cancel_requested:
                        turn.request_cancel()
                    continue
                del self._turns[conversation_id]
                # One that has sent its outcome only waits for the receipt.
                if not turn.is_closing:
                    task.cancel()
            if dispatch and not self._stop.is_set():
                turn = Turn(self._runtime, *self._agents[dispatch.agent], dispatch)
                self._turns[conversation_id] = turn, self.tasks.start(turn.run())
