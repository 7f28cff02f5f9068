"""The faults: which there are, in what order they come, and how each is made and mended."""

import asyncio
import itertools
import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from opensearchpy import TransportError

from bench.common import name_on_shard
from bench.faults.checker import topic_of
from bench.faults.cluster import ROLES
from bench.faults.traffic import PATIENCE, patiently
from tests.stack import until
from turnlog import NotFound, Refused

# How many of each in a hundred. A server takes half a minute to start, so it seldom has to.
MIX = {
    "writer": {"kill": 12, "freeze": 6, "restart": 4, "isolate": 4, "lose_replies": 3, "cut_from_broker": 2},
    "projector": {"kill": 7, "freeze": 4, "restart": 3, "isolate": 3, "lose_replies": 2},
    "agents": {"kill": 7, "freeze": 4, "restart": 3, "isolate": 3, "lose_replies": 2},
    "broker": {"kill": 1, "freeze": 2, "restart": 1, "isolate": 3},
    "opensearch": {"kill": 1, "freeze": 2, "restart": 1, "isolate": 2},
    "indices": {"close": 6},
    "topic": {"make_unwritable": 6},
    "owner": {"erase": 6},
}
KINDS = [(target, action) for target, actions in MIX.items() for action in actions]
PARTITIONS = ("isolate", "lose_replies", "cut_from_broker")
_TIMED_KILLS = 3
# A broker is fenced after nine silent seconds.
_BROKER_SESSION = 9


class Fault(NamedTuple):
    target: str
    action: str
    pick: int
    """Chooses among the target's processes."""
    share: float
    """From 0 to 1: how long it lasts."""
    alone: bool
    """Nothing overlaps it, because the recovery is timed."""

    @property
    def lane(self):
        """Faults in different lanes may overlap."""
        return "opensearch" if self.target == "indices" else self.target


def plan(seed, count, kinds):
    """Each kind once before any comes twice, and then as MIX has it."""
    choose = random.Random(seed)
    repeats = [kind for kind in kinds for _ in range(MIX[kind[0]][kind[1]] - 1)]
    one_round = [*choose.sample(kinds, len(kinds)), *choose.sample(repeats, len(repeats))]
    chosen, kills, faults = list(itertools.islice(itertools.cycle(one_round), count)), Counter(), []
    choose.shuffle(chosen)
    for target, action in chosen:
        kills[target] += action == "kill"
        alone = action == "kill" and kills[target] <= _TIMED_KILLS
        faults.append(Fault(target, action, choose.randrange(6), choose.random(), alone))
    return _interleaved(faults)


def _interleaved(faults):
    """Neighbours are in different lanes where possible, so that they can overlap."""
    waiting, ordered = list(faults), []
    while waiting:
        taken = {fault.lane for fault in ordered[-2:]}
        place = next((place for place, fault in enumerate(waiting) if fault.lane not in taken), 0)
        ordered.append(waiting.pop(place))
    return ordered


class Nemesis:
    """Makes one fault at each call of `strike`, which returns once that fault is mended."""

    def __init__(self, stack, processes, traffic, catalog):
        self._stack, self._processes, self._traffic, self._catalog = stack, processes, traffic, catalog
        self._admin = AdminClient({"bootstrap.servers": stack.settings["kafka"], "log_level": 0})
        self.recoveries = defaultdict(list)

    async def strike(self, fault, stage):
        """Whether it was made: there may be no topic to make unwritable."""
        if fault.action == "erase":
            await self._traffic.erase_owner(stage)
            return True
        return await getattr(self, f"_{fault.action}")(fault) is not False

    async def probe(self):
        """Returns once every shard has answered a question and shown it in the indices."""
        client = self._stack.client

        async def one(name):
            answer = await patiently(client.ask, name, "probe", event_id=os.urandom(8).hex(), timeout=30)
            try:
                shown = await patiently(client.interaction, answer.interaction_id)
            except NotFound as error:
                raise AssertionError(f"{answer.interaction_id} was confirmed, but could not be read") from error
            assert shown.status == "answered", f"{answer.interaction_id} was read as {shown.status}"

        await asyncio.gather(*(one(name_on_shard("probe", shard)) for shard in (0, 1)))

    def _victim(self, fault):
        processes = self._processes[fault.target]
        return processes[fault.pick % len(processes)]

    async def _last(self, fault):
        """Often for longer than a session, so that the victim is replaced and comes back as a zombie."""
        session = _BROKER_SESSION if fault.target == "broker" else self._stack.settings["session_timeout_seconds"]
        await asyncio.sleep(session * (0.4 + 1.2 * fault.share))

    async def _kill(self, fault):
        victim, began = self._victim(fault), time.monotonic()
        await victim.end(gently=fault.action == "restart")
        await victim.start()
        await self.probe()
        if fault.alone:
            self.recoveries[fault.target].append(time.monotonic() - began)
        if fault.target not in ROLES:
            await victim.wait_ready()

    _restart = _kill

    async def _freeze(self, fault):
        with _stopped(self._victim(fault).pid):
            await self._last(fault)

    async def _isolate(self, fault):
        async with self._victim(fault).host.isolated():
            await self._last(fault)

    async def _lose_replies(self, fault):
        """Its requests take effect, and it never hears so."""
        await self._unreachable(fault, self._processes["broker"] + self._processes["opensearch"], both_ways=False)

    async def _cut_from_broker(self, fault):
        """It may keep its group and lose its partitions' leader, or the other way round."""
        await self._unreachable(fault, [self._processes["broker"][fault.pick % 3]], both_ways=True)

    async def _unreachable(self, fault, servers, *, both_ways):
        victim = self._victim(fault)
        async with AsyncExitStack() as cuts:
            for server in servers:
                await cuts.enter_async_context(server.host.unable_to_reach(victim.host))
                if both_ways:
                    await cuts.enter_async_context(victim.host.unable_to_reach(server.host))
            await self._last(fault)

    async def _close(self, fault):
        indices, prefix = self._stack.opensearch.indices, self._stack.prefix

        async def succeeds(call, **options):
            with suppress(TransportError):
                return (await call(request_timeout=60, **options))["acknowledged"]

        await until(lambda: succeeds(indices.close, index=f"{prefix}-conversations,{prefix}-interactions"), PATIENCE)
        await self._last(fault)
        await until(lambda: succeeds(indices.open, index=f"{prefix}-*", expand_wildcards="all"), PATIENCE)
        await self.probe()

    async def _make_unwritable(self, _):
        """A question comes that its topic will not take. It may be refused, but nobody else may have to wait."""
        # The one that is chosen may have been parked since the catalog was last seen.
        while name := await self._live_conversation():
            topic = topic_of(self._stack.prefix, name, self._catalog.entries[name])
            if await self._limit_messages(topic, AlterConfigOpType.SET):
                break
        else:
            return False
        with suppress(Refused):
            await self._traffic.send(name, os.urandom(3000).hex(" ", 4) + " ")
        await self.probe()
        await self._limit_messages(topic, AlterConfigOpType.DELETE)
        await self._traffic.send(name)
        await self._traffic.wait(name)
        return True

    async def _live_conversation(self):
        finished = self._traffic.finished
        for _ in range(100):
            for name in reversed(finished[-2000:]):
                if self._catalog.state(name) == "live":
                    finished.remove(name)
                    return name
            await asyncio.sleep(0.2)
        return None

    async def _limit_messages(self, topic, operation):
        """False if the topic has gone."""
        entry = ConfigEntry("max.message.bytes", "1000", incremental_operation=operation)
        async with asyncio.timeout(PATIENCE):
            while True:
                resource = ConfigResource("topic", topic, incremental_configs=[entry])
                (change,) = self._admin.incremental_alter_configs([resource], request_timeout=10).values()
                try:
                    await asyncio.wrap_future(change)
                    return True
                except KafkaException as error:
                    if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                        return False
                    await asyncio.sleep(0.5)


@contextmanager
def _stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
