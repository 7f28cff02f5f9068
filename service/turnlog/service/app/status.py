"""How the store is doing: each role's lag, the open questions, recent rejections and the topics."""

import json
import time
from collections import Counter, defaultdict
from datetime import datetime

from pydantic import Field

from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.names import interaction_id
from turnlog.events.kafka.partitions import Table, read_to_end
from turnlog.events.kafka.types import OffsetExpired, Partition
from turnlog.events.log.dispatch import OpenQuestions
from turnlog.events.log.position import NUDGE_HEADER, read_position
from turnlog.projector.projections.rebuild import RebuildProgress, rebuild_under_way
from turnlog.service.app.backend import Backend

_REJECTIONS_LOOKED_AT = 200
_REJECTIONS_SHOWN = 10


class Lag(Frozen):
    waiting: int = Field(0, description="Records not yet dealt with; an estimate when there are thousands.")
    oldest_seconds: float = 0
    stalled: bool = Field(False, description="Work has waited too long, and nothing moves.")
    problem: str = ""


class AgentLag(Frozen):
    open_questions: int
    oldest_seconds: float
    oldest: str = Field(description="The id of the interaction whose turn came first.")


class Rejection(Frozen, extra="ignore"):
    time: datetime
    conversation_id: str = ""
    code: str
    reason: str


class Status(Frozen):
    prefix: str
    shards: int
    writer: Lag
    projector: Lag
    agents: dict[str, AgentLag]
    open_questions: int = Field(description="Those whose turn has come: at most one for each conversation.")
    live_topics: int
    parked_conversations: int
    rejections: dict[str, int] = Field(description="By code, among the last hundred or so of each shard.")
    latest_rejections: list[Rejection]
    rebuild: RebuildProgress | None


class Monitor:
    """Keep one: it reads only what is new, and remembers whether the roles have moved."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._open = OpenQuestions()
        self._tables: list[Table] = []
        self._moved: dict[Partition, tuple[int, float]] = {}

    async def status(self) -> Status:
        store = await self._backend.open()
        positions = [await read_position(store, shard) for shard in range(store.shards)]
        agents, rejections, projector = await self._agents(), await self._rejections(), await self.projector()
        try:
            rebuild = await rebuild_under_way(self._backend.opensearch, store.topics.prefix)
        except Unavailable:
            rebuild = None
        return Status(
            prefix=store.topics.prefix,
            shards=store.shards,
            writer=await self.writer(),
            projector=projector,
            agents=agents,
            open_questions=len(self._open),
            live_topics=sum(position.live for position in positions),
            parked_conversations=sum(position.parked for position in positions),
            rejections=Counter(rejection.code for rejection in rejections),
            latest_rejections=rejections[:_REJECTIONS_SHOWN],
            rebuild=rebuild,
        )

    async def writer(self) -> Lag:
        store, lags = await self._backend.open(), []
        for where in store.partitions(store.topics.inbox):
            position = await read_position(store, where.number)
            lag = await self._lag(where, position.next)
            lags.append(
                lag.model_copy(update={"waiting": lag.waiting + len(position.waiting), "problem": position.holdup})
            )
        return _total(lags)

    async def projector(self) -> Lag:
        store = await self._backend.open()
        try:
            _, offsets = await (await self._backend.queries()).barrier.progress()
        except Unavailable as error:
            return Lag(stalled=True, problem=str(error))
        return _total([await self._lag(at, offsets[at.number]) for at in store.partitions(store.topics.events)])

    async def _lag(self, where: Partition, offset: int) -> Lag:
        cluster, now = self._backend.store.cluster, time.time()
        before, moved_at = self._moved.get(where, (offset, 0.0))
        self._moved[where] = offset, (moved_at := now if before != offset else moved_at)
        try:
            page = await cluster.fetch(where, offset)
        except OffsetExpired:
            page = await cluster.fetch(where, await cluster.start(where))
        records = [record for record in page.records if record.header(NUDGE_HEADER) is None]
        if not records:
            return Lag()
        age, limit = max(0, now - records[0].timestamp_ms / 1000), self._backend.settings.stall_seconds
        waiting = len(records) + page.end - page.next_offset
        return Lag(waiting=waiting, oldest_seconds=round(age, 1), stalled=min(age, now - moved_at) > limit)

    async def _agents(self) -> dict[str, AgentLag]:
        store, by_agent = self._backend.store, defaultdict(list)
        if not self._tables:
            self._tables = [
                Table(store.cluster, at, self._open.apply) for at in store.partitions(store.topics.questions)
            ]
        for table in self._tables:
            await table.refresh()
        for dispatch in sorted(self._open.values(), key=lambda dispatch: dispatch.since_ms):
            by_agent[dispatch.agent].append(dispatch)
        return {
            agent: AgentLag(
                open_questions=len(waiting),
                oldest_seconds=round(max(0, time.time() - waiting[0].since_ms / 1000), 1),
                oldest=interaction_id(waiting[0].conversation_id, waiting[0].number),
            )
            for agent, waiting in by_agent.items()
        }

    async def _rejections(self) -> list[Rejection]:
        store, found = self._backend.store, []
        for where in store.partitions(store.topics.rejected):
            start, (end,) = await store.cluster.start(where), await store.cluster.ends([where])
            async for page in read_to_end(store.cluster, where, max(start, end - _REJECTIONS_LOOKED_AT)):
                for record in page.records:
                    found.append(Rejection(time=record.time, **json.loads(record.value or b"")))
        return sorted(found, key=lambda rejection: rejection.time, reverse=True)


def _total(lags: list[Lag]) -> Lag:
    return Lag(
        waiting=sum(lag.waiting for lag in lags),
        oldest_seconds=max(lag.oldest_seconds for lag in lags),
        stalled=any(lag.stalled for lag in lags),
        problem=next((lag.problem for lag in lags if lag.problem), ""),
    )
