"""Reading from a topic that has several replicas, on two real brokers."""

from contextlib import closing

import pytest

from tests.stack import until
from turnlog.events.kafka.admin import Admin
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.interface import FetchQuery
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.producer import Sender
from turnlog.events.kafka.types import BrokerFault, Fetched, KafkaConfig, Outgoing, Partition, TopicMissing, TopicSpec
from turnlog.service.local.kafka import KafkaCluster


@pytest.fixture(scope="module")
async def replicated(tmp_path_factory):
    """A cluster's client, and a partition of one record that both brokers hold."""
    with (
        KafkaCluster(tmp_path_factory.mktemp("replicas"), size=2) as kafka,
        closing(Cluster(KafkaConfig(kafka.address, timeout=60))) as cluster,
    ):
        await Admin(cluster).create("replicated", TopicSpec(1, 2, {}))
        await Sender(cluster).send(where := Partition("replicated"), Outgoing(None, b"one"))
        yield cluster, where


async def test_a_broker_that_no_longer_leads_is_not_read_from(replicated):
    cluster, where = replicated
    found = await cluster.metadata([where.topic])
    (follower,) = (address for node, address in found.brokers.items() if node != found.leaders[where.topic][0].node)

    async def answer_once_it_has_the_topic():
        answer = (await cluster.at(follower, lambda connection: connection.fetch({where: FetchQuery(0, 1000)})))[where]
        return not isinstance(answer, TopicMissing) and answer

    answer = await until(answer_once_it_has_the_topic)
    assert isinstance(answer, BrokerFault)
    assert answer.code == Code.NOT_LEADER_OR_FOLLOWER


async def test_the_end_is_checked_with_the_other_replica(replicated, monkeypatch):
    cluster, where = replicated
    found = await cluster.metadata([where.topic])
    at, asked = cluster.at, set()

    async def note(address, *arguments):
        asked.add(address)
        return await at(address, *arguments)

    monkeypatch.setattr(cluster, "at", note)
    assert (await cluster.ends([where]), asked) == ([1], set(found.brokers.values()))


async def test_a_read_goes_past_the_end_that_a_new_leaders_first_fetch_shows(replicated, monkeypatch):
    """That first fetch is faked."""
    cluster, where = replicated
    await cluster.metadata([where.topic])
    fetch, lagging = cluster.fetch, [Fetched([], 0, 0)]

    async def lag_once(*arguments, **options):
        return lagging.pop() if lagging else await fetch(*arguments, **options)

    monkeypatch.setattr(cluster, "fetch", lag_once)
    assert [record.value async for page in read_to_end(cluster, where, 0) for record in page.records] == [b"one"]
