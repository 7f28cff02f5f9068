"""A cluster's topics, and what each of its brokers answers about them."""

import random
import time
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.twin.coordinator import Coordinator
from tests.simulation.twin.partition import PartitionLog, Refusal, size_of
from turnlog.events.kafka.codes import Code, fault
from turnlog.events.kafka.interface import EARLIEST, NO_EPOCH, Leader, Metadata
from turnlog.events.kafka.types import Partition

_DEFAULTS = {
    "cleanup.policy": "delete",
    "retention.ms": "604800000",
    "retention.bytes": "-1",
    "delete.retention.ms": "86400000",
    "max.message.bytes": "1048588",
    "min.insync.replicas": "1",
}


@dataclass
class Topic:
    logs: list
    configs: dict
    known_at: float
    """Brokers learn of a topic a little after it is made."""

    def setting(self, key):
        return self.configs.get(key, _DEFAULTS.get(key))


class _Belief(NamedTuple):
    """What one broker wrongly holds about a partition, for a while after an election."""

    leader: Leader
    end: int
    until: float


class Brokers:
    """The state of a cluster. Its methods answer at once; `Link` adds the network's delays and faults."""

    def __init__(self, size=1, seed=0):
        self.random = random.Random(f"brokers {seed}")
        self.addresses = {node: ("twin", node) for node in range(1, size + 1)}
        self.topics = {}
        self.deleted = set()
        """Every name that somebody has asked to delete."""
        self.groups = {}
        self.coordinator = Coordinator(self.log_of, self._lag)
        self.longest_lag = 0.002
        self.unwritable = {}
        """By topic, the code with which writes fail."""
        self.unreadable = {}
        self.creation_refusal = None
        self.gives_metadata = None
        """If set, every broker describes the cluster as this one sees it."""
        self.holders = ()
        """If set, only these brokers are named as a partition's replicas."""
        self.fenced = set()
        """The brokers that the cluster has given up, and so leaves out of its metadata."""
        self.on_create = lambda topic: None
        self._beliefs = {}

    def _lag(self):
        return self.random.uniform(0, self.longest_lag)

    def log_of(self, where):
        topic = self.topics.get(where.topic)
        return topic.logs[where.number] if topic and where.number < len(topic.logs) else None

    def compact(self):
        for topic in self.topics.values():
            if topic.setting("cleanup.policy") == "compact":
                for log in topic.logs:
                    log.compact(time.time() * 1000 - int(topic.setting("delete.retention.ms")))

    def elect(self, where, *, old_leader_unaware=0.0, new_leader_behind=0.0):
        """Move a partition's leadership. For so many seconds, either broker answers reads short."""
        log, now = self.log_of(where), time.monotonic()
        old = log.leader
        log.leader = Leader(old.node % len(self.addresses) + 1, old.epoch + 1)
        confirmed = log.batches[-min(3, len(log.batches))].first if log.batches else log.end
        self._beliefs[old.node, log] = _Belief(old, log.end, now + old_leader_unaware)
        self._beliefs[log.leader.node, log] = _Belief(log.leader, confirmed, now + new_leader_behind)
        log.wake()

    def _belief(self, node, log):
        belief = self._beliefs.get((node, log))
        return belief if belief and time.monotonic() < belief.until else _Belief(log.leader, log.end, 0)

    def _known_topic(self, name):
        topic = self.topics.get(name)
        return topic if topic and time.monotonic() >= topic.known_at else None

    def _led_by(self, node, where, epoch=NO_EPOCH):
        if not self._known_topic(where.topic) or not (log := self.log_of(where)):
            raise Refusal(Code.UNKNOWN_TOPIC_OR_PARTITION)
        belief = self._belief(node, log)
        if epoch not in (NO_EPOCH, belief.leader.epoch):
            raise Refusal(Code.FENCED_LEADER_EPOCH if epoch < belief.leader.epoch else Code.UNKNOWN_LEADER_EPOCH)
        if belief.leader.node != node:
            raise Refusal(Code.NOT_LEADER_OR_FOLLOWER)
        return log, belief

    def metadata(self, node, names):
        node = self.gives_metadata or node
        found = Metadata({each: at for each, at in self.addresses.items() if each not in self.fenced}, {})
        for name in self.topics if names is None else names:
            if topic := self._known_topic(name):
                found.leaders[name] = [
                    self._belief(node, log).leader._replace(replicas=self.holders or tuple(self.addresses))
                    for log in topic.logs
                ]
            elif names is not None:
                found.leaders[name] = fault(Code.UNKNOWN_TOPIC_OR_PARTITION, name)
        return found

    def fetch(self, node, where, query, committed, is_first):
        log, belief = self._led_by(node, where, query.leader_epoch)
        if code := self.unreadable.get(where.topic):
            raise Refusal(code)
        if belief.leader != log.leader and query.offset > belief.end:
            raise Refusal(Code.OFFSET_OUT_OF_RANGE)
        return log.read(query.offset, query.size, committed=committed, end=belief.end, is_first=is_first)

    def offset(self, node, where, query, settled):
        log, belief = self._led_by(node, where, query.leader_epoch)
        if query.which == EARLIEST:
            return log.start
        if belief.until and belief.leader == log.leader:
            raise Refusal(Code.OFFSET_NOT_AVAILABLE)
        return min(belief.end, log.settled_end) if settled else belief.end

    def produce(self, node, where, batch, transaction):
        log, _ = self._led_by(node, where)
        topic, size = self.topics[where.topic], size_of(batch.records)
        if log.leader.node != node:
            # It would wait in vain for its followers.
            raise Refusal(Code.NOT_LEADER_OR_FOLLOWER)
        if code := self.unwritable.get(where.topic):
            raise Refusal(code)
        if size > int(topic.setting("max.message.bytes")):
            raise Refusal(Code.MESSAGE_TOO_LARGE)
        if topic.setting("cleanup.policy") == "compact" and any(record.key is None for record in batch.records):
            raise Refusal(Code.INVALID_RECORD)
        if transaction:
            self.coordinator.verify(transaction, batch.producer, where)
        if (offset := log.repeat_of(batch)) is not None:
            return offset
        return log.append(batch, size, transactional=bool(transaction))

    def trim(self, node, where, before):
        log, _ = self._led_by(node, where)
        if self.topics[where.topic].setting("cleanup.policy") == "compact":
            raise Refusal(Code.POLICY_VIOLATION)
        log.trim(before)
        return log.start

    def join_transaction(self, name, producer, partitions):
        for where in partitions:
            if not self._known_topic(where.topic) or not self.log_of(where):
                raise fault(Code.UNKNOWN_TOPIC_OR_PARTITION, where.topic)
            if self.unwritable.get(where.topic) == Code.TOPIC_AUTHORIZATION_FAILED:
                raise fault(Code.TOPIC_AUTHORIZATION_FAILED, where.topic)
        self.coordinator.join(name, producer, partitions)

    def create(self, name, spec):
        if name in self.topics:
            raise Refusal(Code.TOPIC_ALREADY_EXISTS)
        if self.creation_refusal:
            raise Refusal(self.creation_refusal)
        self.topics[name] = Topic([], dict(spec.configs), time.monotonic() + self._lag())
        self.grow(name, spec.partitions)
        self.on_create(name)

    def grow(self, name, total):
        logs = self._topic(name).logs
        logs += [PartitionLog(self.random.choice(list(self.addresses))) for _ in range(len(logs), total)]

    def delete(self, name):
        self.deleted.add(name)
        logs = self._topic(name).logs
        del self.topics[name]
        for log in logs:
            log.wake()

    def configs(self, names, keys):
        topics = {name: self.topics[name] for name in names if name in self.topics}
        return {
            name: {key: topic.setting(key) for key in keys or topic.configs if topic.setting(key) is not None}
            for name, topic in topics.items()
        }

    def replace_configs(self, name, configs):
        self._topic(name).configs = dict(configs)

    def _topic(self, name):
        if name not in self.topics:
            raise Refusal(Code.UNKNOWN_TOPIC_OR_PARTITION)
        return self.topics[name]

    def partitions(self):
        return [Partition(name, number) for name, topic in self.topics.items() for number in range(len(topic.logs))]
