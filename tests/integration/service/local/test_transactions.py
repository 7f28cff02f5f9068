"""What the writer relies on from aiokafka and this version of Kafka, which aiokafka's makers do not test together."""

import asyncio

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import ProducerFenced


@pytest.fixture
async def topic(servers, prefix):
    admin = AIOKafkaAdminClient(bootstrap_servers=servers.kafka)
    await admin.start()
    await admin.create_topics([NewTopic(prefix, 1, 1)])
    await admin.close()
    return prefix


def producer(servers, topic):
    return AIOKafkaProducer(bootstrap_servers=servers.kafka, transactional_id=topic)


async def committed_values(servers, topic, *, last):
    values = []
    consumer = AIOKafkaConsumer(
        topic, bootstrap_servers=servers.kafka, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    async with asyncio.timeout(60), consumer:
        while last not in values:
            values.append((await consumer.getone()).value)
    return values


async def test_only_committed_records_and_offsets_count(servers, topic):
    partition = TopicPartition(topic, 0)
    async with producer(servers, topic) as writer:
        async with writer.transaction():
            await writer.send_and_wait(topic, b"first")
            await writer.send_offsets_to_transaction({partition: 1}, topic)
        await writer.begin_transaction()
        await writer.send_and_wait(topic, b"aborted")
        await writer.send_offsets_to_transaction({partition: 2}, topic)
        await writer.abort_transaction()
        async with writer.transaction():
            await writer.send_and_wait(topic, b"last")

    assert await committed_values(servers, topic, last=b"last") == [b"first", b"last"]
    async with AIOKafkaConsumer(bootstrap_servers=servers.kafka, group_id=topic) as member:
        assert await member.committed(partition) == 1


async def test_a_new_producer_fences_the_old_and_aborts_its_transaction(servers, topic):
    async with producer(servers, topic) as old:
        await old.begin_transaction()
        await old.send_and_wait(topic, b"old")
        async with producer(servers, topic) as new, new.transaction():
            await new.send_and_wait(topic, b"new")
        with pytest.raises(ProducerFenced):
            await old.commit_transaction()

    assert await committed_values(servers, topic, last=b"new") == [b"new"]
