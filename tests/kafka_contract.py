"""What the driver relies on a cluster for. A real broker and the simulation's twin both have to pass.

A subclass gives two fixtures: `config`, the way to the cluster, and `name`, a prefix for this test's topics.
"""

import asyncio
from contextlib import closing

import pytest

from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.interface import LATEST, FetchQuery, OffsetQuery, RecordBatch
from turnlog.events.kafka.membership import hold_membership
from turnlog.events.kafka.partitions import last_record, read_to_end
from turnlog.events.kafka.producer import Sender, Transactions
from turnlog.events.kafka.types import BrokerFault, Fenced, OffsetExpired, Outgoing, Partition, TopicMissing, TopicSpec
from turnlog.events.tasks import stop_all


def records(*values):
    return [Outgoing(value[:1], value) for value in values]


async def read(cluster, where, offset=0):
    pages = read_to_end(cluster, where, offset)
    return [(record.offset, record.value) async for page in pages for record in page.records]


async def commit(holder, outbox):
    offsets = await holder.send(outbox)
    await holder.commit()
    return offsets


async def eventually(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.01)


class KafkaContract:
    @pytest.fixture
    async def cluster(self, config):
        with closing(Cluster(config)) as made:
            yield made

    @pytest.fixture
    def topic(self, cluster, name):
        async def create(suffix="a", partitions=1, **configs):
            settings = {key.replace("_", "."): value for key, value in configs.items()}
            assert await Admin(cluster).create(f"{name}.{suffix}", TopicSpec(partitions, 1, settings))
            await cluster.ends([where := Partition(f"{name}.{suffix}")])
            return where

        return create

    async def test_records_come_back_as_they_were_sent_and_in_order(self, cluster, topic):
        where, sender = await topic(), Sender(cluster)
        sent = [
            Outgoing(b"k", b"one", [("h", b"1"), ("none", None)]),
            Outgoing(None, b"", []),
            Outgoing(b"k", None, []),
        ]
        assert await asyncio.gather(*(sender.send(where, record) for record in sent)) == [0, 1, 2]
        fetched = await cluster.fetch(where, 1)
        assert (fetched.next_offset, fetched.end, [record.offset for record in fetched.records]) == (3, 3, [1, 2])
        assert [Outgoing(*record[2:]) for record in (await cluster.fetch(where, 0)).records] == sent

    async def test_a_fetch_stops_at_its_size_but_never_inside_the_first_batch(self, cluster, topic):
        where = await topic()
        for value in (b"a" * 500, b"b" * 500, b"c" * 500):
            await cluster.produce({where: RecordBatch(records(value))}, None)
        assert [(await cluster.fetch(where, 0, size=size)).next_offset for size in (1, 1300, 5000)] == [1, 2, 3]

    async def test_of_partitions_fetched_together_only_one_gives_a_batch_past_its_size(self, cluster, topic):
        both = [await topic("a"), await topic("b")]
        await cluster.produce(dict.fromkeys(both, RecordBatch(records(b"a" * 500))), None)
        fetched = await asyncio.gather(*(cluster.fetch(where, 0, size=100) for where in both))
        assert sorted(each.next_offset for each in fetched) == [0, 1]

    async def test_a_poll_waits_for_the_next_record_or_comes_back_empty(self, cluster, topic):
        where = await topic()
        assert await cluster.poll(where, 0, 0.02) == ([], 0, 0)
        fetched, _ = await asyncio.gather(cluster.poll(where, 0, 50), Sender(cluster).send(where, *records(b"a")))
        assert [record.value for record in fetched.records] == [b"a"]

    async def test_an_open_transaction_hides_all_after_it_and_its_marker_takes_an_offset(self, cluster, topic, name):
        first, second = await topic("a"), await topic("b")
        holder = await Transactions.open(cluster, name)
        assert await holder.send({first: records(b"1", b"2"), second: records(b"3")}) == {first: [0, 1], second: [0]}
        await Sender(cluster).send(first, *records(b"plain"))
        assert await cluster.fetch(first, 0) == ([], 0, 3)
        assert (await cluster.settled_end(first), await cluster.ends([first])) == (0, [3])
        await holder.commit()
        assert await commit(holder, {first: records(b"4")}) == {first: [4]}
        assert await read(cluster, first) == [(0, b"1"), (1, b"2"), (2, b"plain"), (4, b"4")]
        assert await read(cluster, second) == [(0, b"3")]

    async def test_an_aborted_transaction_shows_only_as_a_first_key_and_its_holder_goes_on(self, cluster, topic, name):
        where = await topic()
        holder = await Transactions.open(cluster, name)
        assert await cluster.first_key(where) is None
        await holder.send({where: records(b"undone")})
        assert await cluster.first_key(where) == b"u"
        await holder.abort()
        await commit(holder, {where: records(b"kept")})
        assert await read(cluster, where) == [(2, b"kept")]
        assert (await cluster.first_key(where), (await last_record(cluster, where)).value) == (b"u", b"kept")

    @pytest.mark.parametrize("step", ["send", "commit", "abort"])
    async def test_a_new_holder_undoes_and_fences_the_old_one(self, cluster, topic, name, step):
        where = await topic()
        old = await Transactions.open(cluster, name)
        await old.send({where: records(b"old")})
        new = await Transactions.open(cluster, name)
        with pytest.raises(Fenced) as fenced:
            await (old.send({where: records(b"late")}) if step == "send" else getattr(old, step)())
        assert fenced.value.topic == ""
        await commit(new, {where: records(b"new")})
        assert await read(cluster, where) == [(2, b"new")]

    async def test_a_batch_for_a_partition_outside_the_transaction_is_refused(self, cluster, topic, name):
        where = await topic()
        await Transactions.open(cluster, name)
        coordinator = await cluster.anywhere(lambda c: c.coordinator(name))
        producer = await cluster.retrying(lambda: cluster.at(coordinator, lambda c: c.init_producer(name, 30)))
        with pytest.raises(Fenced):
            await cluster.produce({where: RecordBatch(records(b"stray"), producer, 0)}, name)

    async def test_a_topic_that_is_missing_or_refuses_a_batch_is_named_and_the_rest_go_on(self, cluster, topic, name):
        good, small, missing = await topic("a"), await topic("b", max_message_bytes="1000"), Partition(f"{name}.c")
        holder = await Transactions.open(cluster, name)
        for bad, code in ((small, Code.MESSAGE_TOO_LARGE), (missing, Code.UNKNOWN_TOPIC_OR_PARTITION)):
            with pytest.raises(BrokerFault) as refusal:
                await holder.send({good: records(b"undone"), bad: records(b"x" * 2000)}, patience=0.1)
            assert (refusal.value.topic, refusal.value.code) == (bad.topic, code)
            await holder.abort()
        await commit(holder, {good: records(b"kept"), small: records(b"x" * 800)})
        assert [value for _, value in await read(cluster, good)] == [b"kept"]
        assert len(await read(cluster, small)) == 1

    async def test_a_transaction_commits_though_one_of_its_topics_was_deleted(self, cluster, topic, name):
        stays, goes = await topic("a"), await topic("b")
        holder = await Transactions.open(cluster, name)
        await holder.send({stays: records(b"1"), goes: records(b"2")})
        await Admin(cluster).delete([goes.topic])
        await holder.commit()
        await commit(holder, {stays: records(b"3")})
        assert await read(cluster, stays) == [(0, b"1"), (2, b"3")]

    async def test_a_repeated_batch_is_written_once_and_a_gap_in_the_sequence_is_refused(self, cluster, topic):
        where = await topic()
        producer = await cluster.anywhere(lambda c: c.init_producer(None, 0))
        first, second = RecordBatch(records(b"1", b"2"), producer, 0), RecordBatch(records(b"3"), producer, 2)
        offsets = [(await cluster.produce({where: batch}, None))[where] for batch in (first, first, second, first)]
        assert offsets == [0, 0, 2, 0]
        await Admin(cluster).trim(where, 3)
        assert await cluster.produce({where: second}, None) == {where: 2}
        with pytest.raises(BrokerFault) as refusal:
            await cluster.produce({where: second._replace(sequence=7)}, None)
        assert (refusal.value.code, await cluster.ends([where])) == (Code.OUT_OF_ORDER_SEQUENCE_NUMBER, [3])

    async def test_offsets_before_a_trim_or_past_the_end_have_expired(self, cluster, topic):
        where = await topic()
        await cluster.produce({where: RecordBatch(records(b"1", b"2", b"3"))}, None)
        await Admin(cluster).trim(where, 2)
        assert (await cluster.start(where), await read(cluster, where, 2)) == (2, [(2, b"3")])
        for offset in (1, 4):
            with pytest.raises(OffsetExpired):
                await cluster.fetch(where, offset)

    async def test_a_read_that_names_an_epoch_the_leader_has_not_reached_is_refused(self, cluster, topic):
        where = await topic()
        found = await cluster.metadata([where.topic])
        (leader,) = found.leaders[where.topic]
        address, ahead = found.brokers[leader.node], leader.epoch + 1
        fetched = await cluster.at(address, lambda c: c.fetch({where: FetchQuery(0, 1000, ahead)}))
        ended = await cluster.at(address, lambda c: c.offsets({where: OffsetQuery(LATEST, ahead)}))
        assert (leader.epoch, fetched[where].code, ended[where].code) == (0, *[Code.UNKNOWN_LEADER_EPOCH] * 2)

    async def test_a_topic_is_made_once_and_is_empty_when_made_again(self, cluster, topic):
        where, admin = await topic(partitions=2), Admin(cluster)
        await Sender(cluster).send(where, *records(b"old"))
        assert not await admin.create(where.topic, TopicSpec(1, 1, {}))
        assert await admin.partition_counts([where.topic, where.topic + "x"]) == {where.topic: 2}
        await admin.delete([where.topic, where.topic + "x"])

        async def is_gone():
            return not await admin.partition_counts([where.topic])

        await eventually(is_gone)
        with pytest.raises(TopicMissing):
            await cluster.fetch(where, 0, patience=0)
        assert await read(cluster, await topic()) == []

    async def test_changing_one_setting_keeps_the_others(self, cluster, topic):
        (name, _), admin = await topic(retention_ms="-1"), Admin(cluster)
        assert await admin.ensure_configs({name: {"max.message.bytes": "2000"}}) == [name]
        wanted = {"retention.ms": "-1", "max.message.bytes": "2000", "cleanup.policy": "delete"}

        async def is_in_force():
            return await admin.configs([name, name + "x"], wanted) == {name: wanted}

        await eventually(is_in_force)

    async def test_a_compacted_topic_refuses_a_record_without_a_key(self, cluster, topic):
        where = await topic(cleanup_policy="compact")
        await Sender(cluster).send(where, Outgoing(b"", None))
        with pytest.raises(BrokerFault) as refusal:
            await Sender(cluster).send(where, Outgoing(None, b"value"))
        assert not refusal.value.retriable

    async def test_a_group_shares_out_the_partitions_and_takes_back_a_leavers(self, config, topic, name):
        where, held = await topic(partitions=2), {}

        def join(member):
            membership = hold_membership(config, name, where.topic, 2, lambda ours: held.update({member: ours}))
            return asyncio.create_task(membership)

        async def are_shared():
            return sorted(map(sorted, held.values())) == [[0], [1]]

        async def second_has_both():
            return held["second"] == {0, 1}

        members = [join("first"), join("second")]
        try:
            await eventually(are_shared)
            await stop_all(members[:1])
            await eventually(second_has_both)
        finally:
            await stop_all(members)
