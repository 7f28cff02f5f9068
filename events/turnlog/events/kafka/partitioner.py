"""Which partition a key belongs to."""

from aiokafka.partitioner import murmur2


def partition_of(key: bytes, partitions: int) -> int:
    """The partition that Kafka's Java client would choose for this key."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions
