"""One process's way to the brokers: the driver's `Transport`, over a network that is slow and loses things."""

import asyncio
import time
from enum import Enum
from functools import partial
from typing import NamedTuple

from tests.simulation.twin.partition import Refusal
from turnlog.events.kafka.codes import fault
from turnlog.events.kafka.types import BrokerFault, KafkaConfig


class Request(NamedTuple):
    kind: str
    """The name of the `Connection`'s method."""
    topics: tuple = ()


class Fate(Enum):
    REQUEST_LOST = "the connection breaks before the broker has the request"
    REPLY_LOST = "the connection breaks after the broker has served the request"
    REQUEST_LATE = "the connection breaks, and the request still arrives, after later ones"


class Link:
    def __init__(self, brokers):
        self.brokers = brokers
        self.before = lambda request: None
        """Called as a request leaves. It may return a `Fate`."""
        self.after = lambda request: None
        """Called once the broker has served it, before the reply leaves."""
        self.delays = {}
        """By kind of request, the further seconds that it takes to be served."""
        self.throttles = {}
        """By kind of request, the pause that its reply asks for."""
        self.drops_idle_after = float("inf")
        self.cut_until = 0.0
        """Until then nothing passes either way, and nobody is told."""
        self.unreachable = set()
        """The brokers that never answer."""

    def config(self, **options):
        bootstrap = ",".join(f"{host}:{port}" for host, port in self.brokers.addresses.values())
        return KafkaConfig(bootstrap, transport=self, **options)

    @property
    def is_cut(self):
        return time.monotonic() < self.cut_until

    def carry(self, deliver, delay=0.0):
        if self.cut_until == float("inf"):
            return
        if delay := delay + max(0.0, self.cut_until - time.monotonic()):
            asyncio.get_running_loop().call_later(delay, deliver)
        else:
            deliver()

    async def connect(self, address):
        return TwinConnection(self, address[1])

    async def join_group(self, group, topic, session, assigned, protocol=""):
        """Each member hears of a change at its own heartbeat, and one that is cut off hears nothing."""
        members, me, ours = self.brokers.groups.setdefault(group, {}), object(), None
        try:
            while True:
                if not self.is_cut:
                    members[me] = time.monotonic() + session
                    for member in [member for member, expiry in members.items() if expiry < time.monotonic()]:
                        del members[member]
                    count = len(self.brokers.topics[topic].logs)
                    share = frozenset(range(list(members).index(me), count, len(members)))
                    if share != ours:
                        assigned(ours := share)
                await asyncio.sleep(min(session / 4, 1.0))
        finally:
            if not self.is_cut:
                members.pop(me, None)


class TwinConnection:
    def __init__(self, link, node):
        self._link = link
        self._brokers = link.brokers
        self._node = node
        self._used_at = self._muted_until = time.monotonic()
        self.is_usable = True
        self.throttle = 0.0

    def close(self):
        self.is_usable = False

    async def _exchange(self, request, serve, hold=lambda result, serve_again: False):
        """A request that has left is served even if its caller is gone. `hold` may put off the reply."""
        link, reply = self._link, asyncio.get_running_loop().create_future()

        def answer(result):
            if not reply.done():
                reply.set_result(result)

        def arrive():
            try:
                result = serve()
            except Refusal as refusal:
                result = fault(refusal.code, request.kind, is_topic=False)
            except BrokerFault as error:
                result = error
            if reply.done() or not hold(result, arrive):
                link.after(request)
                link.carry(partial(answer, broken if fate else result))

        fate = link.before(request)
        broken = fate and BrokerFault("lost the connection to the twin", retriable=True)
        muted = max(0.0, self._muted_until - time.monotonic())
        if fate in (Fate.REQUEST_LOST, Fate.REQUEST_LATE):
            link.carry(partial(answer, broken))
        is_lost = fate is Fate.REQUEST_LOST or self._node in link.unreachable
        if not is_lost and time.monotonic() - self._used_at < link.drops_idle_after:
            lateness = self._brokers.random.choice((0.01, 0.3, 3.0)) if fate is Fate.REQUEST_LATE else 0
            link.carry(
                arrive, self._brokers.random.uniform(2e-4, 2e-3) + muted + lateness + link.delays.get(request.kind, 0)
            )
        result = await reply
        self.throttle = link.throttles.get(request.kind, 0.0)
        self._used_at, self._muted_until = time.monotonic(), time.monotonic() + self.throttle
        if isinstance(result, BrokerFault):
            raise result
        return result

    def _for_each(self, kind, items, serve):
        """A request about several partitions, each of which gets a result or a fault of its own."""

        def serve_all():
            return {where: _or_fault(where.topic, serve, self._node, where, item) for where, item in items.items()}

        return self._exchange(Request(kind, tuple(where.topic for where in items)), serve_all)

    async def _for_each_topic(self, kind, names, serve):
        def serve_all():
            return {name: problem for name in names if (problem := _or_fault(name, serve, name))}

        return await self._exchange(Request(kind, tuple(names)), serve_all)

    async def metadata(self, topics):
        return await self._exchange(Request("metadata"), partial(self._brokers.metadata, self._node, topics))

    async def fetch(self, wanted, wait=0, *, committed=True):
        deadline = time.monotonic() + wait

        def hold(results, serve_again):
            has_news = any(
                isinstance(result, BrokerFault) or result.next_offset > wanted[where].offset
                for where, result in results.items()
            )
            if has_news or time.monotonic() >= deadline:
                return False

            def wake():
                if not timer.cancelled():
                    timer.cancel()
                    serve_again()

            timer = asyncio.get_running_loop().call_at(deadline + 1e-6, wake)
            for where in wanted:
                self._brokers.log_of(where).watchers.append(wake)
            return True

        def serve_all():
            results, is_first = {}, True
            for where, query in wanted.items():
                found = _or_fault(where.topic, self._brokers.fetch, self._node, where, query, committed, is_first)
                results[where] = found
                is_first &= isinstance(found, BrokerFault) or found.next_offset == query.offset
            return results

        return await self._exchange(Request("fetch", tuple(where.topic for where in wanted)), serve_all, hold)

    async def produce(self, batches, transactional_id):
        return await self._for_each("produce", batches, partial(self._brokers.produce, transaction=transactional_id))

    async def offsets(self, wanted, *, settled=False):
        return await self._for_each("offsets", wanted, partial(self._brokers.offset, settled=settled))

    async def delete_records(self, before):
        return await self._for_each("delete_records", before, self._brokers.trim)

    async def coordinator(self, name, *, of_group=False):
        return await self._exchange(Request("coordinator"), lambda: self._brokers.addresses[1])

    async def init_producer(self, transactional_id, timeout):
        serve = partial(self._brokers.coordinator.init_producer, transactional_id, timeout)
        return await self._exchange(Request("init_producer"), serve)

    async def join_transaction(self, name, producer, partitions):
        request = Request("join_transaction", tuple(where.topic for where in partitions))
        await self._exchange(request, partial(self._brokers.join_transaction, name, producer, list(partitions)))

    async def end_transaction(self, name, producer, *, commit):
        serve = partial(self._brokers.coordinator.end, name, producer, commit=commit)
        await self._exchange(Request("end_transaction"), serve)

    async def create_topics(self, topics):
        return await self._for_each_topic(
            "create_topics", topics, lambda name: self._brokers.create(name, topics[name])
        )

    async def delete_topics(self, topics):
        return await self._for_each_topic("delete_topics", topics, self._brokers.delete)

    async def add_partitions(self, topic, total):
        await self._exchange(Request("add_partitions", (topic,)), partial(self._brokers.grow, topic, total))

    async def configs(self, topics, keys):
        return await self._exchange(Request("configs"), partial(self._brokers.configs, list(topics), keys))

    async def replace_configs(self, topic, configs):
        await self._exchange(
            Request("replace_configs", (topic,)), partial(self._brokers.replace_configs, topic, configs)
        )


def _or_fault(topic, serve, *arguments):
    try:
        return serve(*arguments)
    except Refusal as refusal:
        return fault(refusal.code, topic)
