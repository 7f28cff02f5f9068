"""How the store is doing: each role's lag, the open questions, recent rejections and the topics."""

import time
from collections import Counter
from contextlib import suppress

from pydantic import Field

from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.routes import HUMAN
from turnlog.events.log.backlog import Rejection, WriterShard
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.presence import Announcement, agents_of
from turnlog.projector.projections.audit import IndexHealth, index_health
from turnlog.projector.projections.rebuild import RebuildProgress, rebuild_under_way
from turnlog.service.app.backend import Backend
from turnlog.service.app.liveness import AgentState, Lag, RoleWatch, agent_state

_REJECTIONS_SHOWN = 10


class AgentLag(Frozen):
    open_questions: int = Field(description="Those that wait for their turn included.")
    oldest_seconds: float
    oldest: str = Field(description="The id of the interaction whose turn came first, if any has.")
    unserved: bool = Field(False, description="No live process is known to serve it. One outside turnlog never is.")
    state: AgentState = Field(
        "unknown",
        description="`unknown_name` is mistyped, or runs outside turnlog. `unknown`: announcements cannot be read.",
    )


class Status(Frozen):
    prefix: str
    shards: int
    writer: Lag
    projector: Lag
    processes: dict[str, int] = Field(description="By role, those that say that they are alive.")
    agents: dict[str, AgentLag] = Field(description="Those with open questions.")
    live_agents: list[str] = Field(description="Those that a live process serves.")
    open_questions: int = Field(description="Those that wait for their turn included.")
    live_topics: int
    parked_conversations: int
    rejections: dict[str, int] = Field(description="By code, among the last hundred or so of each shard.")
    latest_rejections: list[Rejection]
    rebuild: RebuildProgress | None
    indices: IndexHealth


class Monitor:
    """Reports on the store's roles. Keep one: it reads only what is new, and remembers whether they have moved."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._writer = RoleWatch(backend.settings.stall_seconds)
        self._projector = RoleWatch(backend.settings.stall_seconds)
        self._familiar_agents = {"echo", "search", *backend.settings.assistants}

    async def status(self) -> Status:
        store = await self._backend.open()
        shards, rejections = await self._writer_shards(), await self._backend.backlog.rejections()
        alive = await store.presence.alive()
        agents = await self._agents(await self.live_agents())
        rebuild, indices = None, IndexHealth()
        # The projector's lag says so when OpenSearch cannot be reached.
        with suppress(Unavailable):
            projections = await self._backend.projections()
            rebuild = next(filter(None, [await rebuild_under_way(each) for each in projections]), None)
            indices = await index_health(projections)
        return Status(
            prefix=store.prefix,
            shards=store.shards,
            writer=await self._writer_lag(shards),
            projector=await self.projector(),
            processes=Counter(each.role for each in alive),
            agents=agents,
            live_agents=sorted(agents_of(alive)),
            open_questions=sum(agent.open_questions for agent in agents.values()),
            live_topics=sum(shard.live_topics for shard in shards),
            parked_conversations=sum(shard.parked_conversations for shard in shards),
            rejections=Counter(rejection.code for rejection in rejections),
            latest_rejections=rejections[:_REJECTIONS_SHOWN],
            rebuild=rebuild,
            indices=indices,
        )

    async def live_agents(self) -> frozenset[str] | None:
        """Those that a live process serves, or None if that cannot be known."""
        presence = (await self._backend.open()).presence
        served = agents_of(await presence.alive(most_seconds_old=1))
        self._familiar_agents |= served
        return served if presence.is_readable else None

    async def writer(self) -> Lag:
        return await self._writer_lag(await self._writer_shards())

    async def projector(self) -> Lag:
        queries, processes = await self._backend.queries(), await self._processes("projector")
        try:
            _, positions = await queries.barrier.progress()
        except Unavailable as error:
            return Lag(stalled=True, down=processes == [], problem=str(error))
        shards = [await self._backend.backlog.projection(shard, position) for shard, position in enumerate(positions)]
        return self._projector.look(shards, processes, time.monotonic())

    async def _writer_shards(self) -> list[WriterShard]:
        store = await self._backend.open()
        return [await self._backend.backlog.writer(shard) for shard in range(store.shards)]

    async def _writer_lag(self, shards: list[WriterShard]) -> Lag:
        processes = await self._processes("writer")
        lag = self._writer.look([shard.waiting for shard in shards], processes, time.monotonic())
        holdup = next((shard.holdup for shard in shards if shard.holdup), "")
        return lag.model_copy(update={"problem": lag.problem or holdup})

    async def _processes(self, role: str) -> list[Announcement] | None:
        presence = self._backend.store.presence
        alive = await presence.alive()
        return [each for each in alive if each.role == role] if presence.is_readable else None

    async def _agents(self, served: frozenset[str] | None) -> dict[str, AgentLag]:
        counts, oldest = await self._backend.backlog.open_questions(), dict[str, Dispatch]()
        for dispatch in await self._backend.backlog.dispatches():
            oldest.setdefault(dispatch.agent, dispatch)
        agents = {}
        for name, count in counts.items():
            first = oldest.get(name)
            agents[name] = AgentLag(
                open_questions=count,
                oldest_seconds=round(max(0, time.time() - first.since_ms / 1000), 1) if first else 0,
                oldest=interaction_id(first.conversation_id, first.number) if first else "",
                unserved=served is not None and name not in served and name != HUMAN,
                state=agent_state(name, served, self._familiar_agents),
            )
        return agents
