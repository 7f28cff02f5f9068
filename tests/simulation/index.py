"""The projector's indices in a run: the way to them, which can fail, and what they must hold in the end."""

import asyncio
import json
import time

from tests.simulation import clock
from tests.simulation.twin.indices import MemoryIndices
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.transcript import apply
from turnlog.projector.opensearch import IndexMissing
from turnlog.projector.projections.generations import public_alias
from turnlog.projector.projections.history import conversation_from, interaction_from
from turnlog.projector.projections.mappings import CONVERSATIONS, INTERACTIONS


class RemoteIndices(MemoryIndices):
    """Behind the same network as Kafka: a process that is cut off does not reach them."""

    def __init__(self, world):
        super().__init__()
        self._world = world
        self.loses_reply = lambda: False

    async def step(self, operation):
        await asyncio.sleep(self._world.brokers.random.uniform(0.001, 0.01))
        if (process := clock.owner.get()) and process.link.is_cut:
            await asyncio.sleep(min(10, process.link.cut_until - time.monotonic()))
        if process and process.link.is_cut:
            raise Unavailable("OpenSearch did not answer")
        self._world.note(f"indices: {operation}")

    async def write(self, aliases, documents):
        # The audit would mend this, and so hide whatever caused it.
        for note in (each for each in documents if b"differed from its log" in each.source):
            if note.id not in self.shown(aliases[note.kind]) and "stale reads" not in self._world.excuses:
                self._world.broken.append(f"rebuildable: the audit found a hole that nobody had noted: {note.id}")
        refusals = await super().write(aliases, documents)
        if self.loses_reply():
            raise Unavailable("lost the connection to OpenSearch")
        return refusals

    def differences(self, prefix, logs):
        """Between the live indices and a plain fold of the logs."""
        conversations, interactions = {}, {}
        for name, events in logs.items():
            conversations[name], visible = advance(Head(name), events).conversation(), {}
            for event in events:
                apply(visible, event)
            interactions |= {(name, number): interaction for number, interaction in visible.items()}
        try:
            shown = {kind: self.shown(public_alias(prefix, kind)).values() for kind in (CONVERSATIONS, INTERACTIONS)}
        except IndexMissing:
            yield "rebuildable: there are no indices"
            return
        found = {each.conversation_id: each for each in map(conversation_from, shown[CONVERSATIONS])}
        found |= {(each.conversation_id, each.number): each for each in map(interaction_from, shown[INTERACTIONS])}
        expected = conversations | interactions
        for key in {**expected, **found}:
            if found.get(key) != expected.get(key):
                yield f"rebuildable: for {key} the index has {found.get(key)!r}, and the log {expected.get(key)!r}"

    def dump(self):
        return json.dumps([index.documents for index in self.indices.values()]).encode()
