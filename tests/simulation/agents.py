"""The simulation's agents: two on turnlog's runtime, and one written as the protocol's page tells an outsider to."""

import asyncio
import json
import random

from turnlog.events.domain import codec
from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.partitions import Table, read_to_end
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.events.log.dispatch import read_dispatch
from turnlog.events.tasks import Outage, Tasks, together

FOREIGN = "foreign"


async def echo(question, history):
    """Its answer says which earlier interactions it was shown."""
    await asyncio.sleep(random.choice((0, 0, 0.05, 0.5)))
    return f"{question.text} after {[each.number for each in history]}"


async def stepper(question, history):
    yield "thinking "
    await question.journal.claim("once", "tool", question.text)
    await question.journal.record(question.attempt_id, "note", question.text)
    yield question.text


AGENTS = {"echo": echo, "stepper": stepper}


async def run_foreign_agent(store, stop):
    """It knows only what a dispatch says, so it can answer only if the topic named there holds the whole log."""
    work, tasks = {}, Tasks()

    def take(record):
        conversation_id, dispatch = read_dispatch(record)
        if earlier := work.pop(conversation_id, None):
            earlier.cancel()
        if dispatch and dispatch.agent == FOREIGN:
            work[conversation_id] = tasks.start(Outage("foreign").outlast(lambda: _answer(store, dispatch)))

    async def follow(where):
        table, outage = Table(store.cluster, where, take), Outage("foreign")
        while True:
            await outage.outlast(table.follow)

    try:
        await together(stop.wait(), *map(follow, store.partitions(store.topics.questions)))
    finally:
        await tasks.cancel()


async def _answer(store, dispatch):
    pages = read_to_end(store.cluster, Partition(dispatch.log_topic or "unnamed"), dispatch.log_start)
    events = [codec.decode_event(record.value) async for page in pages for record in page.records]
    if [event.number for event in events[: dispatch.version]] != list(range(1, dispatch.version + 1)):
        raise Unavailable(f"{dispatch.log_topic} does not hold the log")
    ids = {"conversation_id": dispatch.conversation_id, "question_id": dispatch.question_id}
    answer = json.dumps({"type": "answer", "text": events[dispatch.number - 1].text, **ids})
    inbox = Partition(store.topics.inbox, store.shard_of(dispatch.conversation_id))
    await store.sender.send(inbox, Outgoing(dispatch.conversation_id.encode(), answer.encode()))
