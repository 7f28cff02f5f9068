"""A bare aiokafka relay with turnlog's hops and transactions, and none of its rules, codec or history."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

TOPICS = ("inbox", "log", "events", "questions", "answers", "receipts", "positions")


async def reader(kafka, topic):
    consumer = AIOKafkaConsumer(bootstrap_servers=kafka, isolation_level="read_committed", auto_offset_reset="earliest")
    await consumer.start()
    consumer.assign([TopicPartition(topic, 0)])
    return consumer


async def writer(kafka, prefix):
    async with AIOKafkaProducer(bootstrap_servers=kafka, transactional_id=prefix, retry_backoff_ms=1) as producer:
        async for message in await reader(kafka, f"{prefix}.inbox"):
            topics = [name for name in TOPICS[1:] if name != "answers" or message.key == b"answer"]
            async with producer.transaction():
                sent = [await producer.send(f"{prefix}.{name}", message.value, message.key) for name in topics]
                await asyncio.gather(*sent)


async def agent(kafka, prefix):
    async with AIOKafkaProducer(bootstrap_servers=kafka, acks="all") as producer:
        async for message in await reader(kafka, f"{prefix}.questions"):
            if message.key == b"question":
                await producer.send_and_wait(f"{prefix}.inbox", message.value, b"answer")


@asynccontextmanager
async def relay(kafka, prefix):
    admin = AdminClient({"bootstrap.servers": kafka})
    for creation in admin.create_topics([NewTopic(f"{prefix}.{name}", 1) for name in TOPICS]).values():
        await asyncio.wrap_future(creation)
    processes = [
        subprocess.Popen([sys.executable, "-m", __name__, role, kafka, prefix]) for role in ("writer", "agent")
    ]
    answers = await reader(kafka, f"{prefix}.answers")
    try:
        async with AIOKafkaProducer(bootstrap_servers=kafka, acks="all") as producer:

            async def turn(_, asked, __):
                await producer.send_and_wait(f"{prefix}.inbox", asked.encode(), b"question")
                await asyncio.wait_for(answers.getone(), 60)

            yield turn
    finally:
        for process in processes:
            process.kill()
            process.wait()
        await answers.stop()


if __name__ == "__main__":
    asyncio.run({"writer": writer, "agent": agent}[sys.argv[1]](*sys.argv[2:]))
