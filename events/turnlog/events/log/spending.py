"""What each owner has spent in the present period of a budget. It is apart from the logs, so no deletion resets it.

Each process writes its own running total under a key of its own. So nothing is counted twice, a lost write is made
good by the next, and compaction keeps the topic small.
"""

import hashlib
import json
import uuid
from typing import NamedTuple

from turnlog.events.domain.names import id_bytes
from turnlog.events.kafka.partitions import Table
from turnlog.events.kafka.types import Outgoing, Record
from turnlog.events.log.optional_topic import OptionalTopic


class Amount(NamedTuple):
    tokens: int = 0
    cost: float = 0.0

    def plus(self, *others: "Amount") -> "Amount":
        return Amount(sum(each.tokens for each in (self, *others)), sum(each.cost for each in (self, *others)))


class SpendingLedger:
    """A period is named so that a later one sorts after it."""

    def __init__(self, topic: OptionalTopic) -> None:
        self._topic = topic
        self._table = Table(topic.cluster, topic.where, self._apply)
        self._process = uuid.uuid4().hex[:16]
        self._period = ""
        # By period and owner, then by process.
        self._totals: dict[tuple[str, str], dict[str, Amount]] = {}

    async def refresh(self, period: str) -> None:
        """Learn all that any process has written so far, and forget the periods before this one."""
        self._begin(period)
        await self._topic.make()
        await self._table.refresh()

    def spent(self, period: str, owner: str) -> Amount:
        return Amount().plus(*self._totals.get((period, _hashed(owner)), {}).values())

    async def add(self, period: str, owner: str, amount: Amount) -> None:
        """It counts in this process at once, even if the write then fails."""
        self._begin(period)
        totals = self._totals.setdefault((period, name := _hashed(owner)), {})
        total = totals[self._process] = totals.get(self._process, Amount()).plus(amount)
        await self._topic.append([Outgoing(f"{period}/{name}/{self._process}".encode(), json.dumps(total).encode())])

    def _begin(self, period: str) -> None:
        if period > self._period:
            self._period = period
            self._totals = {key: totals for key, totals in self._totals.items() if key[0] >= period}

    def _apply(self, record: Record) -> None:
        period, owner, process = (record.key or b"").decode().split("/")
        if period >= self._period and process != self._process and record.value:
            self._totals.setdefault((period, owner), {})[process] = Amount(*json.loads(record.value))


def _hashed(owner: str) -> str:
    """The topic outlives an owner's erasure, so it does not name them."""
    return hashlib.sha256(id_bytes(owner)).hexdigest()[:32]
