"""The agents role. Each agent's name is a consumer group, which only shares out the shards.

No offset is committed: the compacted questions topic says which questions are open, and a new owner reads it.
"""

import asyncio
from collections.abc import Mapping
from functools import partial

from turnlog.agents.contract import Agent
from turnlog.agents.runtime.history import HistoryCache
from turnlog.agents.runtime.turn import AgentOptions, Runtime, Screen, Turn
from turnlog.agents.slots import FairSlots
from turnlog.agents.spending.budgets import Budgets
from turnlog.events.log.dispatch import Dispatch, follow_dispatches
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.store import Store
from turnlog.events.tasks import Tasks, together


async def run_agents(
    store: Store,
    agents: Mapping[str, Agent],
    access: Screen,
    options: AgentOptions,
    stop: asyncio.Event,
    budgets: Budgets | None = None,
) -> None:
    """Until `stop` is set; then the questions under way get `options.drain` seconds to finish."""
    runtime = Runtime(store, Submitter(store), HistoryCache(store.reader), access, options, budgets)
    served = {name: (agent, FairSlots(options.concurrency)) for name, agent in agents.items()}
    shards = [_ShardTurns(runtime, served, shard, stop) for shard in range(store.shards)]

    async def own(name: str, shard: int) -> None:
        await shards[shard].serve(name)

    async def serve(name: str) -> None:
        await store.serve_agent(name, options.session_timeout, partial(own, name), stop, options.drain)
        finished.add(name)
        if len(finished) < len(agents):
            await asyncio.Event().wait()

    finished: set[str] = set()
    try:
        announcing = store.presence.announce("agents", list(agents))
        await together(*map(serve, agents), *(turns.read() for turns in shards), announcing)
    finally:
        for turns in shards:
            await turns.tasks.cancel()
        await runtime.submitter.close()


class _ShardTurns:
    """Keeps a turn running for each of one shard's open questions that is for an agent of this process."""

    def __init__(
        self, runtime: Runtime, agents: Mapping[str, tuple[Agent, FairSlots]], shard: int, stop: asyncio.Event
    ) -> None:
        self._runtime = runtime
        self._agents = agents
        self._shard = shard
        self._stop = stop
        self._ours: dict[str, object] = {}
        """The agents for which the group has given us this shard."""
        self._open: dict[str, Dispatch] = {}
        self._turns: dict[str, tuple[Turn, asyncio.Task[None]]] = {}
        self.tasks = Tasks()

    async def read(self) -> None:
        async for dispatches, is_whole in follow_dispatches(self._runtime.store, self._shard):
            ours = {name: each if each and each.agent in self._agents else None for name, each in dispatches.items()}
            if is_whole:
                ours = dict.fromkeys([*self._open, *self._turns]) | ours
            for conversation_id, dispatch in ours.items():
                self._open.pop(conversation_id, None)
                if dispatch:
                    # By the time that this shard comes to us, another process may have recorded steps.
                    self._open[conversation_id] = dispatch._replace(recent=())
                self._reconcile(conversation_id, dispatch)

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

    def _review(self) -> None:
        for conversation_id in dict.fromkeys([*self._open, *self._turns]):
            self._reconcile(conversation_id, self._open.get(conversation_id))

    def _reconcile(self, conversation_id: str, dispatch: Dispatch | None) -> None:
        """Stop the turn that the dispatch replaces, and start its own."""
        if dispatch and dispatch.agent not in self._ours:
            dispatch = None
        if running := self._turns.get(conversation_id):
            turn, task = running
            if dispatch and dispatch.question_id == turn.dispatch.question_id:
                if dispatch.cancel_requested:
                    turn.request_cancel()
                return
            del self._turns[conversation_id]
            # One that has sent its outcome only waits for the receipt.
            if not turn.is_closing:
                task.cancel()
        if dispatch and not self._stop.is_set():
            if len(self._turns) > self._runtime.options.concurrency:
                # A backlog waits in Kafka, and not here.
                dispatch = self._open[conversation_id]
            turn = Turn(self._runtime, *self._agents[dispatch.agent], dispatch)
            self._turns[conversation_id] = turn, self.tasks.start(turn.run())
