"""Which of a shard's conversations should have a topic, and how fast topics are made. It does no I/O."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple

TOPIC_PATIENCE = 1.0
"""Seconds that a submission waits for its conversation's topic before it goes to the archive."""
MOVES_AT_ONCE = 16
MOST_WANTING = 10_000
# Making a topic, and parking another for it, costs the brokers as much as some fifty appends. So the pace, in topics a
# second for each shard, falls as the inbox gets busier.
_IDLE_PACE = 60.0
_SLOWEST_PACE = 2.0
_SUBMISSIONS_THAT_HALVE_THE_PACE = 25.0
_BURST = 16.0
# An overloaded machine takes few submissions a second too. So beside any traffic, few topics catch up at once.
_QUIET_SUBMISSIONS = 4.0
_MOVES_BESIDE_TRAFFIC = 2
_FIRST_REST = 5.0
_LONGEST_REST = 600.0


class Trouble(NamedTuple):
    """A conversation whose topic could not be made or written. It is left without one for a while."""

    reason: str
    topic: str = ""
    """The topic that could not be written."""
    is_unsealable: bool = False
    """Not even the small write that proves where the topic ends could be made."""
    may_pass: bool = False
    strikes: int = 0
    until: float = 0.0


class Troubles(dict[str, Trouble]):
    """By conversation. It outlives a term, since it is a failed write that ends one."""

    def add(self, conversation_id: str, now: float, trouble: Trouble) -> None:
        for name in [name for name, each in self.items() if each.until + _LONGEST_REST < now]:
            del self[name]
        strikes = self[conversation_id].strikes + 1 if conversation_id in self else 0
        rest = min(_FIRST_REST * 2 ** min(strikes, 10), _LONGEST_REST)
        self[conversation_id] = trouble._replace(strikes=strikes, until=now + rest)

    def is_resting(self, conversation_id: str, now: float) -> bool:
        return conversation_id in self and now < self[conversation_id].until


@dataclass(slots=True)
class LiveTopic:
    active_at: float
    end: int | None = None
    """Where it ends, if this term has written to it."""


class Want(NamedTuple):
    """Ordered so that the busiest is the greatest."""

    writes: int
    active_at: float


class Plan(NamedTuple):
    to_topic: list[str]
    to_archive: list[str]


def share_of(live_topics: int | None, shard: int, shards: int) -> int | None:
    if live_topics is None:
        return None
    return max(1, live_topics // shards + (shard < live_topics % shards))


class TopicBudget:
    """Counts every topic that a shard has, is making or has yet to remove, and never lets them pass its limit."""

    def __init__(self, limit: int | None, troubles: Troubles) -> None:
        self.limit = limit
        self.troubles = troubles
        self.is_surveyed = False
        """Until then `live` is not whole, and no topic is made."""
        self.live: dict[str, LiveTopic] = {}
        self.making: set[str] = set()
        self.parking: set[str] = set()
        self.retiring: set[str] = set()
        """Topics that the catalog no longer names, and that may still exist."""
        self.awaited: dict[str, float] = {}
        """Conversations whose submissions wait for a topic, and until when."""
        self.needed: dict[str, None] = {}
        """Conversations whose question is for an agent that reads the topic itself."""
        self.wanted: dict[str, Want] = {}
        """Conversations that overflowed, least recent first."""
        self.has_dropped_wants = False
        self.problem = ""
        self._room: int | None = None
        """The limit while the brokers refuse new topics."""
        self._is_slow = False
        self._resting_until = 0.0
        self._tokens = _BURST
        self._submissions = 0.0
        """Over about the last second."""
        self._counted_at = 0.0

    @property
    def most_wanting(self) -> int:
        return min(self.limit or MOST_WANTING, MOST_WANTING)

    @property
    def has_room(self) -> bool:
        return len(self.live) + len(self.making) < self._limit()

    @property
    def has_work(self) -> bool:
        return bool(self.awaited or self.needed or self.wanted) or self._excess() > 0

    def count_submissions(self, count: int, now: float) -> None:
        passed, self._counted_at = max(0.0, now - self._counted_at), now
        self._submissions = self._submissions * math.exp(-passed) + count
        pace = max(_SLOWEST_PACE, _IDLE_PACE / (1 + self._submissions / _SUBMISSIONS_THAT_HALVE_THE_PACE))
        self._tokens = min(_BURST, self._tokens + passed * pace)

    def await_topic(self, conversation_id: str, now: float) -> bool:
        """Whether the brokers are keeping up, so that a submission may wait for its topic."""
        is_behind = self._is_slow or self.wanted or self._tokens < 1 or len(self.awaited) >= MOVES_AT_ONCE
        if is_behind or now < self._resting_until or self.troubles.is_resting(conversation_id, now):
            return False
        self._tokens -= 1
        self.awaited[conversation_id] = now + TOPIC_PATIENCE
        return True

    def out_of_patience(self, now: float) -> list[str]:
        late = [name for name, until in self.awaited.items() if until <= now]
        for name in late:
            del self.awaited[name]
            self._is_slow = True
        return late

    def want(self, conversation_id: str, active_at: float) -> None:
        before = self.wanted.pop(conversation_id, None)
        self.wanted[conversation_id] = Want(before.writes + 1 if before else 1, active_at)
        if len(self.wanted) > self.most_wanting:
            del self.wanted[next(iter(self.wanted))]
            self.has_dropped_wants = True

    def forget_wishes(self, conversation_id: str) -> None:
        for wishes in (self.awaited, self.needed, self.wanted):
            wishes.pop(conversation_id, None)

    def made(self, seconds: float) -> None:
        self._is_slow, self._room, self.problem = seconds > TOPIC_PATIENCE, None, ""

    def refused(self, reason: str, now: float, *, is_full: bool) -> None:
        self.problem, self._resting_until = reason, now + _FIRST_REST / 5
        self.awaited = dict.fromkeys(self.awaited, now)
        if is_full and self.limit is not None:
            self._room = max(1, min(len(self.live) * 9 // 10, self.limit))

    def plan(self, now: float, can_move: Callable[[str], bool], can_park: Callable[[str, bool], bool]) -> Plan:
        """The moves to begin now. `can_park` is also told whether a conversation that is in use would do."""
        plan = Plan([], [])
        if not self.is_surveyed or not self.has_work:
            return plan
        room = self._limit() - len(self.live) - len(self.making) - len(self.retiring)
        coming = len(self.parking) + len(self.retiring) + min(room, 0)
        idlest_first = cache(lambda: sorted(self.live, key=lambda name: self.live[name].active_at))

        def park_one(idle_before: float, *, is_urgent: bool) -> bool:
            for may_be_in_use in (False, True) if is_urgent else (False,):
                for name in takewhile(lambda each: self.live[each].active_at < idle_before, idlest_first()):
                    is_taken = name in self.parking or name in plan.to_archive or self.troubles.is_resting(name, now)
                    if not is_taken and can_park(name, may_be_in_use):
                        plan.to_archive.append(name)
                        return True
            return False

        for _ in range(min(self._excess(), MOVES_AT_ONCE - len(self.parking))):
            coming += park_one(math.inf, is_urgent=True)
        for name, active_at in self._candidates(now, can_move):
            if room > 0:
                room -= 1
                plan.to_topic.append(name)
                self._tokens -= name not in self.awaited
            elif coming > 0:
                coming -= 1
            elif not park_one(active_at, is_urgent=name in self.needed) and name in self.awaited:
                self.awaited[name] = now
        if room <= 0 and self.wanted and self.live and not (self.making or self.parking or self.retiring or self._room):
            # Only the most recent conversations have a claim.
            oldest = self.live[idlest_first()[0]].active_at
            self.wanted = {name: want for name, want in self.wanted.items() if want.active_at > oldest}
        return plan

    def _limit(self) -> float:
        return self._room or self.limit or math.inf

    def _excess(self) -> int:
        return int(max(0, len(self.live) - len(self.parking) - self._limit()))

    def _candidates(self, now: float, can_move: Callable[[str], bool]) -> list[tuple[str, float]]:
        """The awaited, the needed, then the busiest, each with the time before which it may displace an idle one."""

        def is_free(name: str) -> bool:
            return name not in self.making and not self.troubles.is_resting(name, now) and can_move(name)

        if now < self._resting_until:
            return []
        chosen = dict.fromkeys(filter(is_free, self.awaited), math.inf)
        lanes = max(0, min(MOVES_AT_ONCE - len(self.making) - len(chosen), int(self._tokens)))
        most = len(chosen) + lanes
        chosen |= dict.fromkeys(islice(filter(is_free, self.needed), lanes), math.inf)
        if self._submissions > _QUIET_SUBMISSIONS:
            most = min(most, max(len(chosen), _MOVES_BESIDE_TRAFFIC - len(self.making)))
        if len(chosen) < most:
            passed_over = len(self.making) + len(self.troubles)
            for name in filter(is_free, heapq.nlargest(most + passed_over, self.wanted, self.wanted.__getitem__)):
                chosen.setdefault(name, self.wanted[name].active_at)
        return list(chosen.items())[:most]
