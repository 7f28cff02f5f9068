"""A script that exits 0 once the broker has made a topic and committed a transaction with a group's offset.

It is a process of its own because aiokafka logs every early refusal and retries some of them for ever.
"""

import asyncio
import sys

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import NoError, TopicAlreadyExistsError, for_code

NAME = "local-readiness-probe"


async def probe(address: str, replicas: int) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    response = await admin.create_topics([NewTopic(NAME, 1, replicas)])
    await admin.close()
    if (error := for_code(response.topic_errors[0][1])) not in (NoError, TopicAlreadyExistsError):
        raise error()
    async with AIOKafkaProducer(bootstrap_servers=address, transactional_id=NAME) as producer, producer.transaction():
        await producer.send_and_wait(NAME, b"")
        await producer.send_offsets_to_transaction({TopicPartition(NAME, 0): 0}, NAME)


if __name__ == "__main__":
    asyncio.run(probe(sys.argv[1], int(sys.argv[2])))
