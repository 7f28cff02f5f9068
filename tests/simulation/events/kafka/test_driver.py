"""The driver in the corners that a real broker cannot be put in on demand. The cluster is the twin."""

import asyncio
import time

import pytest

from tests.kafka_contract import commit, read, records
from tests.simulation.clock import simulated
from tests.simulation.twin.brokers import Brokers
from tests.simulation.twin.link import Fate, Link, TwinConnection
from turnlog.events.domain.errors import Misconfigured
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.codes import Code, fault
from turnlog.events.kafka.partitions import Table
from turnlog.events.kafka.producer import Sender, Transactions
from turnlog.events.kafka.types import BrokerFault, Fenced, Outgoing, Partition, TopicSpec
from turnlog.events.log.config_store import ConfigStore

A, B = Partition("a"), Partition("b")


async def connect(size=1, **configs):
    """A link to new brokers that have the topics a and b, and a client on it."""
    link = Link(Brokers(size))
    cluster = Cluster(link.config())
    for where in (A, B):
        await Admin(cluster).create(where.topic, TopicSpec(1, 1, configs))
    await cluster.ends([A, B])
    return link, cluster


def befall(link, kind, *fates):
    """The next requests of this kind meet these fates."""
    waiting = list(fates)
    link.before = lambda request: waiting.pop(0) if request.kind == kind and waiting else None


async def values(cluster, where):
    return [value for _, value in await read(cluster, where)]


@pytest.mark.parametrize("fate", Fate)
@simulated
async def test_the_sender_writes_once_whatever_is_lost(fate):
    link, cluster = await connect()
    sender = Sender(cluster)
    befall(link, "produce", fate, fate, None, fate)
    assert [await sender.send(A, record) for record in records(b"1", b"2")] == [0, 1]
    await asyncio.sleep(10)
    assert await values(cluster, A) == [b"1", b"2"]


@simulated
async def test_after_a_write_with_no_outcome_the_next_is_not_taken_for_its_repeat():
    link, cluster = await connect()
    sender = Sender(cluster)
    befall(link, "produce", *[Fate.REPLY_LOST] * 1000)
    with pytest.raises(BrokerFault):
        await sender.send(A, *records(b"1"))
    befall(link, "produce")
    await sender.send(A, *records(b"2"))
    assert await values(cluster, A) == [b"1", b"2"]


@simulated
async def test_the_sender_goes_on_when_the_broker_has_forgotten_it():
    link, cluster = await connect()
    sender = Sender(cluster)
    await sender.send(A, *records(b"1"))
    link.brokers.unwritable["a"] = Code.UNKNOWN_PRODUCER_ID
    link.after = lambda request: link.brokers.unwritable.clear()
    await sender.send(A, *records(b"2"))
    assert await values(cluster, A) == [b"1", b"2"]


@simulated
async def test_the_sender_writes_where_an_old_broker_refuses_it_a_producer_id(monkeypatch):
    async def refuse(*_):
        raise fault(Code.CLUSTER_AUTHORIZATION_FAILED, "a producer", is_topic=False)

    _, cluster = await connect()
    monkeypatch.setattr(TwinConnection, "init_producer", refuse)
    sender = Sender(cluster)
    assert [await sender.send(A, record) for record in records(b"1", b"2")] == [0, 1]


@pytest.mark.parametrize("code", [Code.CORRUPT_MESSAGE, Code.LISTENER_NOT_FOUND, Code.NOT_ENOUGH_REPLICAS])
@simulated
async def test_a_passing_fault_is_outlasted(code):
    link, cluster = await connect()
    link.brokers.unwritable["a"] = code
    asyncio.get_running_loop().call_later(2, link.brokers.unwritable.clear)
    assert await Sender(cluster).send(A, *records(b"1")) == 0


@simulated
async def test_a_topic_that_the_acls_forbid_is_named_at_once_as_a_matter_of_configuration():
    link, cluster = await connect()
    link.brokers.unwritable["b"] = Code.TOPIC_AUTHORIZATION_FAILED
    holder, began = await Transactions.open(cluster, "t"), time.monotonic()
    with pytest.raises(Misconfigured, match="not authorised") as refusal:
        await holder.send({A: records(b"1"), B: records(b"2")})
    assert (refusal.value.topic, refusal.value.retriable, time.monotonic() - began < 0.1) == ("b", False, True)


@simulated
async def test_patience_gives_up_one_failing_topic_but_not_an_outage_of_all():
    link, cluster = await connect()
    holder, began = await Transactions.open(cluster, "t"), time.monotonic()
    outbox = {A: records(b"1"), B: records(b"2")}
    link.brokers.unwritable["b"] = Code.NOT_ENOUGH_REPLICAS
    with pytest.raises(BrokerFault) as refusal:
        await holder.send(outbox, patience=0.5)
    assert (refusal.value.topic, 0.5 < time.monotonic() - began < 1) == ("b", True)
    await holder.abort()
    link.brokers.unwritable["a"] = Code.NOT_ENOUGH_REPLICAS
    asyncio.get_running_loop().call_later(3, link.brokers.unwritable.clear)
    await holder.send(outbox, patience=0.5)
    await holder.commit()
    assert (await values(cluster, A), await values(cluster, B)) == ([b"1"], [b"2"])


@simulated
async def test_an_abort_does_not_win_the_id_back_from_a_holder_that_came_in_between():
    link, cluster = await connect()
    old = await Transactions.open(cluster, "t")
    await old.send({A: records(b"old")})
    link.delays["init_producer"] = 1
    aborting = asyncio.create_task(old.abort())
    await asyncio.sleep(0.1)
    await commit(await Transactions.open(Cluster(Link(link.brokers).config()), "t"), {A: records(b"new")})
    with pytest.raises(Fenced):
        await aborting


@simulated
async def test_a_leader_that_missed_its_own_deposal_is_not_gone_back_to():
    link, cluster = await connect(size=2)
    link.brokers.elect(A, old_leader_unaware=600)
    await Sender(cluster).send(A, *records(b"since"))
    for _ in range(20):
        cluster.forget_leaders()
        assert await values(cluster, A) == [b"since"]
        await asyncio.sleep(1)


async def deposed_unawares(size):
    """A client that holds to the old leader of a, which lacks the record that another process has written since."""
    link, cluster = await connect(size)
    old = link.brokers.log_of(A).leader.node
    link.brokers.elect(A, old_leader_unaware=600)
    await Sender(Cluster(link.config())).send(A, *records(b"since"))
    return link, cluster, old


@pytest.mark.parametrize("size", [2, 3])
@simulated
async def test_a_read_shows_what_was_written_since_a_leader_was_deposed_unawares(size):
    _, cluster, _ = await deposed_unawares(size)
    assert await values(cluster, A) == [b"since"]


@simulated
async def test_an_offset_that_a_deposed_leader_lacks_has_not_expired():
    _, cluster, _ = await deposed_unawares(3)
    assert await cluster.fetch(A, 1) == ([], 1, 1)


@simulated
async def test_a_follower_does_not_go_on_waiting_at_a_deposed_leader():
    _, cluster, _ = await deposed_unawares(3)
    await cluster.poll(A, 0, 1)
    assert [record.value for record in (await cluster.poll(A, 0, 1)).records] == [b"since"]


@simulated
async def test_a_read_fails_rather_than_believe_a_leader_that_no_other_replica_confirms():
    """Nor is a broker believed that holds no replica, and is cut off together with the leader."""
    link, cluster = await connect(size=4)
    old = link.brokers.log_of(A).leader.node
    link.unreachable = sorted(set(link.brokers.addresses) - {old})[:2]
    link.brokers.holders = (old, *link.unreachable)
    link.brokers.elect(A, old_leader_unaware=600)
    link.brokers.gives_metadata = old
    await cluster.metadata(["a"])
    with pytest.raises(BrokerFault, match=f"no other replica of a confirms that broker {old} still leads"):
        await cluster.ends([A])


@simulated
async def test_replicas_that_are_slow_to_answer_fail_no_read():
    link, cluster = await connect(size=3)
    link.delays["metadata"] = 3
    assert await cluster.ends([A, B]) == [0, 0]


@simulated
async def test_a_replica_that_throttles_us_holds_up_no_read_from_another():
    link, cluster = await connect(size=3)
    for node in set(link.brokers.addresses) - {link.brokers.log_of(A).leader.node}:
        link.throttles["metadata"] = 15
        await cluster.at(link.brokers.addresses[node], lambda connection: connection.metadata([]))
        link.throttles.clear()
        began = time.monotonic()
        assert await cluster.ends([A]) == [0]
        assert time.monotonic() - began < 1
        await asyncio.sleep(15)


@pytest.mark.parametrize("size", [2, 3])
@simulated
async def test_a_broker_that_is_gone_delays_one_read_at_most(size):
    link, cluster = await connect(size)
    for gone in set(link.brokers.addresses) - {link.brokers.log_of(A).leader.node}:
        link.unreachable = {gone}
        # The last broker but one has to be given up by the cluster, too.
        link.brokers.fenced = {gone} if size == 2 else set()
        await cluster.ends([A])
        began = time.monotonic()
        for _ in range(10):
            assert await cluster.ends([A]) == [0]
        assert time.monotonic() - began < 0.1


@simulated
async def test_a_topic_that_is_made_again_is_read_although_its_epoch_is_lower():
    link, cluster = await connect(size=2)
    link.brokers.elect(A)
    await Sender(cluster).send(A, *records(b"old"))
    link.brokers.delete("a")
    link.brokers.create("a", TopicSpec(1, 1, {}))
    await Sender(Cluster(link.config())).send(A, *records(b"new"))
    assert await values(cluster, A) == [b"new"]


@simulated
async def test_a_new_leader_is_waited_for_until_it_has_all_that_was_confirmed():
    link, cluster = await connect(size=2)
    await Sender(cluster).send(A, *records(b"1"))
    link.brokers.elect(A, new_leader_behind=1)
    assert await values(cluster, A) == [b"1"]


@simulated
async def test_a_connection_that_a_balancer_may_have_dropped_is_not_used():
    link, cluster = await connect()
    link.drops_idle_after = 240
    holder = await Transactions.open(cluster, "t")
    await asyncio.gather(*(cluster.poll(B, 0, 0.1) for _ in range(8)))
    await asyncio.sleep(300)
    began = time.monotonic()
    await commit(holder, {A: records(b"1")})
    assert time.monotonic() - began < 0.1


@simulated
async def test_a_throttle_longer_than_the_timeout_is_kept_to_and_fails_no_commit():
    link, cluster = await connect()
    holder, sent_at = await Transactions.open(cluster, "t"), []
    link.throttles["produce"] = 12
    link.before = lambda request: sent_at.append(time.monotonic()) if request.kind == "produce" else None
    for value in (b"1", b"2"):
        await commit(holder, {A: records(value)})
    assert (len(sent_at), sent_at[1] - sent_at[0] >= 12, await values(cluster, A)) == (2, True, [b"1", b"2"])


@simulated
async def test_being_over_the_quota_for_making_topics_holds_up_no_commit():
    link, cluster = await connect()
    holder = await Transactions.open(cluster, "t")
    link.throttles["create_topics"] = 60
    await Admin(cluster).create("c", TopicSpec(1, 1, {}))
    began = time.monotonic()
    await commit(holder, {A: records(b"1")})
    assert time.monotonic() - began < 0.1


@simulated
async def test_a_key_that_was_deleted_during_a_long_absence_is_gone_although_its_tombstone_is_too():
    link, cluster = await connect(**{"cleanup.policy": "compact", "delete.retention.ms": "600000"})
    away, active = (ConfigStore(cluster, Sender(cluster), "a") for _ in range(2))
    await active.put("revoked", 1)
    await active.put("kept", 2)
    assert await away.items() == {"kept": 2, "revoked": 1}
    await active.delete("revoked")
    await asyncio.sleep(700)
    link.brokers.compact()
    assert await values(cluster, A) == [b"2"]
    assert await away.items() == {"kept": 2}


@simulated
async def test_a_table_starts_afresh_only_if_it_can_have_missed_something():
    _, cluster = await connect()
    sender, seen = Sender(cluster), []
    table = Table(cluster, A, lambda record: seen.append(record.value), lambda: seen.append("reset"))
    await sender.send(A, Outgoing(b"k", b"1"))
    await table.refresh()
    await asyncio.sleep(700)
    for _ in range(100):
        await table.follow()
    await sender.send(A, Outgoing(b"k", b"2"))
    await table.follow()
    assert seen == [b"1", b"2"]
    for value in (b"3", b"4"):
        await sender.send(A, Outgoing(b"k", value))
    await Admin(cluster).trim(A, 3)
    await table.follow()
    assert seen == [b"1", b"2", "reset", b"4"]
