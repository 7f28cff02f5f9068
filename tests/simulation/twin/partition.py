"""One partition's log: record batches, transaction markers, and what it remembers of each producer."""

import bisect
import itertools
import time
from collections import deque
from dataclasses import dataclass

from turnlog.events.kafka.codes import Code
from turnlog.events.kafka.interface import Leader
from turnlog.events.kafka.types import Fetched, Record

_BATCH_OVERHEAD, _RECORD_OVERHEAD = 61, 8
_BATCHES_REMEMBERED = 5


class Refusal(Exception):
    """The error code with which a broker answers."""

    def __init__(self, code):
        self.code = code


@dataclass
class Stored:
    """A record batch. One without records is a transaction's marker, which takes an offset too."""

    first: int
    next: int
    records: list
    size: int = _BATCH_OVERHEAD
    is_aborted: bool = False


def size_of(records):
    total = _BATCH_OVERHEAD
    for key, value, headers in records:
        total += _RECORD_OVERHEAD + len(key or b"") + len(value or b"")
        total += sum(len(name) + len(text or b"") + 2 for name, text in headers)
    return total


class PartitionLog:
    def __init__(self, leader):
        self.leader = Leader(leader, 0)
        self.start = self.end = 0
        self.batches = []
        self.trimmed = []
        """The committed records that are no longer in the log, for checks."""
        self.watchers = []
        """Called once, at the next change."""
        self._epochs = {}
        self._recent = {}
        self._undecided = {}

    @property
    def settled_end(self):
        return min((batches[0].first for batches in self._undecided.values()), default=self.end)

    def repeat_of(self, batch):
        """The offset at which this very batch was already written, if it was."""
        if not batch.producer:
            return None
        if batch.producer.epoch < self._epochs.get(batch.producer.id, 0):
            raise Refusal(Code.INVALID_PRODUCER_EPOCH)
        for sequence, count, offset in self._recent.get(batch.producer, ()):
            if (sequence, count) == (batch.sequence, len(batch.records)):
                return offset
        return None

    def append(self, batch, size, *, transactional):
        if batch.producer:
            self._take_sequence(batch)
        now = int(time.time() * 1000)
        records = [
            Record(self.end + index, now, key, value, list(headers))
            for index, (key, value, headers) in enumerate(batch.records)
        ]
        stored = Stored(self.end, self.end + len(records), records, size)
        if transactional:
            self._undecided.setdefault(batch.producer.id, []).append(stored)
        self._add(stored)
        return stored.first

    def _take_sequence(self, batch):
        recent = self._recent.setdefault(batch.producer, deque(maxlen=_BATCHES_REMEMBERED))
        expected = recent[-1][0] + recent[-1][1] if recent else 0
        # A producer that the partition does not know may start anywhere.
        if batch.producer.id in self._epochs and batch.sequence != expected:
            raise Refusal(Code.OUT_OF_ORDER_SEQUENCE_NUMBER)
        self._epochs[batch.producer.id] = batch.producer.epoch
        recent.append((batch.sequence, len(batch.records), self.end))

    def mark(self, producer, *, commit):
        for stored in self._undecided.pop(producer.id, ()):
            stored.is_aborted = not commit
        self._epochs[producer.id] = max(producer.epoch, self._epochs.get(producer.id, 0))
        self._add(Stored(self.end, self.end + 1, []))

    def _add(self, stored):
        self.batches.append(stored)
        self.end = stored.next
        self.wake()

    def wake(self):
        watchers, self.watchers = self.watchers, []
        for watcher in watchers:
            watcher()

    def read(self, offset, size, *, committed=True, end=None, is_first=True):
        """`end` is how far the broker that is asked believes the log to go.

        Only the first partition of a request that has anything gives a batch that is larger than `size`.
        """
        if not self.start <= offset <= self.end:
            raise Refusal(Code.OFFSET_OUT_OF_RANGE)
        end = self.end if end is None else end
        limit = min(end, self.settled_end) if committed else end
        records, position, taken = [], offset, 0
        index = bisect.bisect_right(self.batches, offset, key=lambda stored: stored.next)
        for stored in itertools.islice(self.batches, index, None):
            if stored.first >= limit or ((taken or not is_first) and taken + stored.size > size):
                break
            if not (committed and stored.is_aborted):
                records += [record for record in stored.records if record.offset >= offset]
            position, taken = stored.next, taken + stored.size
        return Fetched(records, position, end)

    def committed(self):
        return self.read(self.start, float("inf")).records

    def trim(self, before):
        if before > self.end:
            raise Refusal(Code.OFFSET_OUT_OF_RANGE)
        self.trimmed += [record for record in self.committed() if record.offset < before]
        self.start = max(self.start, before)
        self.batches = [stored for stored in self.batches if stored.next > self.start]
        for stored in self.batches[:1]:
            stored.records = [record for record in stored.records if record.offset >= self.start]

    def compact(self, tombstones_before_ms):
        """Keep each key's last committed record. The last batch stays even if empty, so that readers reach the end."""
        limit = self.settled_end
        newest = {record.key: record.offset for record in self.committed()}

        def stays(record):
            is_spent = record.value is None and record.timestamp_ms < tombstones_before_ms
            return newest.get(record.key) == record.offset and not is_spent

        for stored in self.batches:
            if stored.next <= limit:
                stored.records = [record for record in stored.records if stays(record)]
        self.batches = [stored for stored in self.batches if stored.records or stored.next >= limit]
