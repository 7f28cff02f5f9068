"""A question whose turn has come, as it stands in the questions topic.

The key is the conversation, so each record replaces the one before, and a null value means that no question is open.
"""

import base64
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import UTC, datetime
from typing import NamedTuple

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import Headers, OffsetExpired, Partition, Record
from turnlog.events.log import segments
from turnlog.events.log.poller import poll
from turnlog.events.log.store import Store
from turnlog.events.tasks import Outage

# Agents written without turnlog go by the header `agent`, and were promised a topic. While there is none, that header
# is empty and this one names the agent.
_AGENT_WITHOUT_TOPIC = "turnlog_agent"
_RECENT = "turnlog_recent"
# Compaction keeps a withdrawal for ten minutes, so a reader that paused for nearly as long starts again.
_LONGEST_PAUSE = 300.0


class Dispatch(NamedTuple):
    conversation_id: str
    question_id: str
    agent: str
    owner: str
    number: int
    version: int
    """The agent must read the log at least this far."""
    log_topic: str
    """Empty while the conversation has no topic."""
    log_start: int
    since_ms: int
    deadline_ms: int
    cancel_requested: bool
    recent: tuple[bytes, ...] = ()
    """The encoded events up to `version`, as many as are small, to spare the agent a fetch. Only as the turn begins."""
    resumes: int = 0
    """The number of the paused question that this one carries on from, if any."""
    leg: int = 0
    """The number of the handoff or the delegation that brought it to this agent, if one did."""
    callers: tuple[int, ...] = ()
    """For a delegate: the legs of the agents that wait for it."""

    @property
    def journal(self) -> tuple[str, str]:
        """What `journal_of` gives for this agent's events."""
        return self.agent, str(self.leg) if self.callers else ""

    @property
    def deadline(self) -> datetime:
        return datetime.fromtimestamp(self.deadline_ms / 1000, UTC)

    def headers(self) -> Headers:
        fields = self._asdict() | {"cancel_requested": "true" if self.cancel_requested else "false"}
        del fields["conversation_id"], fields["recent"]
        fields["callers"] = ",".join(map(str, self.callers))
        for name in ("resumes", "leg", "callers"):
            if not fields[name]:
                del fields[name]
        if not self.log_topic:
            fields |= {"agent": "", _AGENT_WITHOUT_TOPIC: self.agent}
        if self.recent:
            fields[_RECENT] = base64.b64encode(segments.pack(self.recent)).decode()
        return [(name, str(value).encode()) for name, value in fields.items()]


class DispatchChanges(NamedTuple):
    dispatches: dict[str, Dispatch | None]
    """By conversation. None withdraws its question."""
    is_whole: bool
    """These are all the shard's open questions, and replace whatever was known."""


def read_dispatch(record: Record, *, with_recent: bool = False) -> tuple[str, Dispatch | None]:
    """The conversation, and its open question if it has one."""
    conversation_id = (record.key or b"").decode()
    if record.value is None:
        return conversation_id, None
    found = {name: value or b"" for name, value in record.headers}
    recent = found.get(_RECENT) if with_recent else None
    return conversation_id, Dispatch(
        conversation_id=conversation_id,
        question_id=found["question_id"].decode(),
        agent=(found["agent"] or found.get(_AGENT_WITHOUT_TOPIC, b"")).decode(),
        owner=found["owner"].decode(),
        number=int(found["number"]),
        version=int(found["version"]),
        log_topic=found["log_topic"].decode(),
        log_start=int(found["log_start"]),
        since_ms=int(found["since_ms"]),
        deadline_ms=int(found["deadline_ms"]),
        cancel_requested=found["cancel_requested"] == b"true",
        recent=tuple(segments.unpack(base64.b64decode(recent))) if recent else (),
        resumes=int(found.get("resumes", 0)),
        leg=int(found.get("leg", 0)),
        callers=tuple(map(int, found["callers"].split(b","))) if "callers" in found else (),
    )


class OpenQuestions(dict[str, Dispatch]):
    """By conversation. `apply` keeps it in step with a shard of the questions topic."""

    def apply(self, record: Record) -> None:
        conversation_id, dispatch = read_dispatch(record)
        if dispatch:
            self[conversation_id] = dispatch
        else:
            self.pop(conversation_id, None)


async def read_open_questions(store: Store, shard: int) -> tuple[OpenQuestions, int]:
    """All of a shard's, and the offset from which to follow them."""
    where, questions = Partition(store.topics.questions, shard), OpenQuestions()
    offset = await store.cluster.start(where)
    async for fetched in read_to_end(store.cluster, where, offset):
        for record in fetched.records:
            questions.apply(record)
        offset = fetched.next_offset
    return questions, offset


async def follow_dispatches(store: Store, shard: int) -> AsyncGenerator[DispatchChanges]:
    """For ever, waiting out outages. It begins with the whole table, and does so again if it may have missed any."""
    where, outage = Partition(store.topics.questions, shard), Outage("reading questions", shard=shard)
    while True:
        try:
            questions, offset = await read_open_questions(store, shard)
            outage.over()
            yield DispatchChanges(dict(questions), is_whole=True)
            polled_at = time.monotonic()
            async with aclosing(poll(store.cluster, where, offset, None)) as polls:
                async for polled in polls:
                    if polled.is_gap or time.monotonic() - polled_at > _LONGEST_PAUSE:
                        break
                    polled_at = time.monotonic()
                    changes = dict(read_dispatch(record, with_recent=True) for record in polled.records)
                    yield DispatchChanges(changes, is_whole=False)
        except OffsetExpired:
            continue
        except Unavailable as error:
            await outage.wait(error)
