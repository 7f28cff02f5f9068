"""Which broker leads each partition, as far as this process has heard."""

import time
from dataclasses import dataclass

from turnlog.events.kafka.interface import NO_EPOCH, Leader
from turnlog.events.kafka.types import Partition
from turnlog.events.tasks import Recent

_TOPICS_KEPT = 20_000
# A topic that was deleted and made again starts at epoch 0, so older epochs are believed once none other is heard.
_BELIEVE_OLDER_AFTER = 5.0


@dataclass
class _Known:
    leaders: list[Leader]
    trusted_in: int | None
    """The era in which these leaders were last confirmed. None after one of them has failed us."""
    contradicted_since: float | None = None


class Leaders:
    """Remembers each partition's newest leader, so that a broker which has missed an election cannot lead us back."""

    def __init__(self) -> None:
        self._topics: Recent[str, _Known] = Recent(_TOPICS_KEPT)
        self._era = 0

    def trusted(self, topic: str) -> list[Leader] | None:
        """None if a broker has to be asked."""
        known = self._topics.get(topic)
        return known.leaders if known and known.trusted_in == self._era else None

    def epoch(self, where: Partition) -> int:
        known = self._topics.get(where.topic)
        return known.leaders[where.number].epoch if known and where.number < len(known.leaders) else NO_EPOCH

    def learn(self, topic: str, heard: list[Leader]) -> list[Leader]:
        """Take in a broker's answer, and return the leaders to use."""
        known = self._topics.get(topic)
        if known and any(NO_EPOCH < new.epoch < old.epoch for new, old in zip(heard, known.leaders, strict=False)):
            if known.contradicted_since is None:
                known.contradicted_since = time.monotonic()
            if time.monotonic() - known.contradicted_since < _BELIEVE_OLDER_AFTER:
                return known.leaders
        self._topics.put(topic, _Known(heard, self._era))
        return heard

    def confirm(self, topic: str) -> None:
        """The leader that we hold has served a request, so whoever said otherwise was behind."""
        if known := self._topics.get(topic):
            known.contradicted_since = None

    def doubt(self, topic: str) -> None:
        if known := self._topics.get(topic):
            known.trusted_in = None

    def doubt_all(self) -> None:
        self._era += 1
