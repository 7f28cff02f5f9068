"""The one loop that follows a partition."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import NamedTuple

from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka.cluster import Cluster
from turnlog.events.kafka.partitions import LONG_POLL
from turnlog.events.kafka.types import OffsetExpired, Partition, Record
from turnlog.events.tasks import Outage

_POLL_WHILE_BEHIND = 0.1


class Polled(NamedTuple):
    records: list[Record]
    next_offset: int
    is_at_end: bool
    is_gap: bool = False
    """The offset was no longer there, or not there yet. Records were missed, and the loop goes on from the start."""


async def poll(cluster: Cluster, where: Partition, offset: int, outage: Outage | None) -> AsyncGenerator[Polled]:
    """For ever. The first comes at once, and then one at least every few seconds.

    It waits out outages, reporting them to `outage`. Without one, it raises them.
    """
    wait = 0.0
    while True:
        try:
            fetched = await cluster.poll(where, offset, wait)
        except OffsetExpired:
            start = partial(cluster.start, where)
            offset, wait = await (outage.outlast(start) if outage else start()), 0
            yield Polled([], offset, is_at_end=False, is_gap=True)
        except Unavailable as error:
            if outage is None:
                raise
            await outage.wait(error)
        else:
            if outage:
                outage.over()
            offset, is_at_end = fetched.next_offset, fetched.next_offset >= fetched.end
            wait = LONG_POLL if is_at_end else _POLL_WHILE_BEHIND
            yield Polled(fetched.records, offset, is_at_end)
