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
        self._turns: dict[str, dict[int, tuple[Turn, asyncio.Task[None]]]] = {}
        """By conversation and leg. There are several only while one waits for a delegate."""
        self.tasks = Tasks()

    async def read(self) -> None:
        async for dispatches, is_whole in follow_dispatches(self._runtime.store, self._shard):
            ours = {name: each if each and self._concerns_us(each) else None for name, each in dispatches.items()}
            if is_whole:
                ours = dict.fromkeys([*self._open, *self._turns]) | ours
            for conversation_id, dispatch in ours.items():
                self._open.pop(conversation_id, None)
                if dispatch:
                    # By the time that this shard comes to us, another process may have recorded steps.
                    self._open[conversation_id] = dispatch._replace(recent=())
                self._reconcile(conversation_id, dispatch)

    def _concerns_us(self, dispatch: Dispatch) -> bool:
        return dispatch.agent in self._agents or bool(dispatch.callers)

    async def serve(self, agent: str) -> None:
        term = self._ours[agent] = object()
        try:
            self._review()
            await self._stop.wait()
            running = [each for turns in self._turns.values() for each in turns.values()]
            for turn, task in running:
                if turn.is_waiting:
                    task.cancel()
            if mine := [task for turn, task in running if turn.dispatch.agent == agent]:
                await asyncio.wait(mine)
        finally:
            if self._ours.get(agent) is term:
                del self._ours[agent]
                self._review()

    def _review(self) -> None:
        for conversation_id in dict.fromkeys([*self._open, *self._turns]):
            self._reconcile(conversation_id, self._open.get(conversation_id))

    def _reconcile(self, conversation_id: str, dispatch: Dispatch | None) -> None:
        """Stop the turns that the dispatch replaces, and start its own. An agent that waits for a delegate goes on."""
        turns = self._turns.pop(conversation_id, {})
        for leg, (turn, task) in list(turns.items()):
            if dispatch and turn.dispatch.agent in self._ours and _goes_on(turn.dispatch, dispatch):
                if dispatch.cancel_requested:
                    turn.request_cancel()
                continue
            del turns[leg]
            # One that has sent its outcome only waits for the receipt.
            if not turn.is_closing:
                task.cancel()
        if dispatch and dispatch.agent in self._ours and dispatch.leg not in turns and not self._stop.is_set():
            if len(self._turns) > self._runtime.options.concurrency:
                # A backlog waits in Kafka, and not here.
                dispatch = self._open[conversation_id]
            turn = Turn(self._runtime, *self._agents[dispatch.agent], dispatch)
            turns[dispatch.leg] = turn, self.tasks.start(turn.run())
        if turns:
            self._turns[conversation_id] = turns


def _goes_on(running: Dispatch, latest: Dispatch) -> bool:
    return running.question_id == latest.question_id and running.leg in (latest.leg, *latest.callers)
