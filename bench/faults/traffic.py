"""The run's users: mostly new, short conversations, with a few long ones, forks and deletions.

It is planned in stages, one for each fault, so that every fault strikes a burst.
"""

import asyncio
import random
from collections import defaultdict
from functools import partial

from bench.faults.ledger import SECRET, Ledger, Question
from turnlog import Unavailable

PATIENCE = 300
SHORT_LENGTHS = (1, 2, 2, 2, 3, 3, 4, 7)
LONG_SHARE = 0.06
STAGES_PER_LONG = 30
# So that a long conversation grows to megabytes, and takes several steps to move.
LONG_PADDING = 1500


async def patiently(call, *arguments, **options):
    """Repeats the call through outages. A write must have an event id."""
    last = None
    try:
        async with asyncio.timeout(PATIENCE):
            while True:
                try:
                    return await call(*arguments, **options)
                except Unavailable as error:
                    last = error
                    await asyncio.sleep(0.2)
    except TimeoutError:
        raise AssertionError(f"stalled for {PATIENCE} s: {call.__name__} {arguments[:1]}: {last}") from None


class Traffic:
    def __init__(self, client, seed, questions, stages, erasure_stages):
        self.ledger, self.unfinished = Ledger(), 0
        self.finished = []
        """Short conversations that are kept, and have had their last answer."""
        self._client, self._random = client, random.Random(seed)
        self._owners, self._long_locks = {}, defaultdict(asyncio.Lock)
        self._stages, self._leavers = [[] for _ in range(stages)], defaultdict(list)
        self._plan(questions, erasure_stages)
        self.per_stage = max(map(len, self._stages))

    def _plan(self, questions, erasure_stages):
        choose, stages = self._random, len(self._stages)
        burst = max(1, int(questions * LONG_SHARE / stages))
        for stage, talks in enumerate(self._stages):
            name = f"long-{choose.randrange(1 + stages // STAGES_PER_LONG)}"
            talks.append(partial(self._long, name, burst, fork=f"{name}-fork-{stage}" if stage % 3 == 1 else None))
        left, number = questions - burst * stages, 0
        while left > 0:
            name, stage, length = f"c{number}", number % stages, min(left, choose.choice(SHORT_LENGTHS))
            left, number, luck = left - length, number + 1, choose.random()
            erasure = next((each for each in erasure_stages if stage <= each < stage + 6), None)
            if luck < 0.03 or number == 1:
                talk = partial(self._doomed, name, length)
            elif luck < 0.08 and erasure is not None:
                self._owners[name] = f"leaver-{erasure}"
                self._leavers[erasure].append(is_sent := asyncio.Event())
                talk = partial(self._leaving, name, length, is_sent)
            else:
                talk = partial(self._short, name, length, waits=choose.random() < 0.5, forks=luck > 0.98)
            self._stages[stage].append(talk)

    def release(self, stage, tasks):
        """Begins the stage's conversations, over the next second or two."""

        async def begin(talk, delay):
            await asyncio.sleep(delay)
            await talk()
            self.unfinished -= 1

        for talk in self._stages[stage]:
            self.unfinished += 1
            tasks.create_task(begin(talk, self._random.expovariate(2)))

    def _user(self, name):
        return self._client.as_user(self._owners.setdefault(name, f"user-{len(self._owners) % 50}"))

    async def send(self, name, padding=""):
        sent = self.ledger.questions[name]
        event_id = f"q{len(sent)}"
        receipt = await patiently(self._user(name).send, name, f"{padding}asks {len(sent)}", event_id=event_id)
        sent.append(Question(event_id, receipt.number))
        self.ledger.asked += 1

    async def wait(self, name):
        await patiently(self._user(name).wait, f"{name}.{self.ledger.questions[name][-1].number}", timeout=30)

    async def _fork(self, source, name):
        """Of all that the source has. Its last question must have been answered."""
        self._owners[name] = self._owners[source]
        await patiently(self._user(source).fork, source, name, event_id="fork")
        self.ledger.questions[name] = [Question(each.event_id, None) for each in self.ledger.questions[source]]
        self.ledger.forks += 1

    async def _delete(self, name):
        await patiently(self._user(name).delete, name, event_id="delete")
        self.ledger.deleted.add(name)

    async def _short(self, name, length, *, waits, forks):
        for number in range(1, length + 1):
            await self.send(name)
            if waits or number == length:
                await self.wait(name)
        if forks:
            await self._fork(name, fork := f"{name}-fork")
            await self.send(fork)
            await self.wait(fork)
        self.finished.append(name)

    async def _long(self, name, length, *, fork):
        """It is idle between its bursts, so it is parked and revived again and again."""
        async with self._long_locks[name]:
            for _ in range(length):
                await self.send(name, self._random.randbytes(LONG_PADDING // 2).hex(" ", 4) + " ")
            await self.wait(name)
            if fork:
                await self._fork(name, fork)
        if fork:
            await self.send(fork)
            await (self._delete(fork) if self._random.random() < 0.5 else self.wait(fork))

    async def _doomed(self, name, length):
        """Deleted with questions still open, so that late answers arrive, and often while it is getting its topic."""
        for _ in range(length):
            await self.send(name, f"{SECRET} {name}; ")
        await asyncio.sleep(self._random.choice((0, 0, 0.1, 1)))
        await self._delete(name)

    async def _leaving(self, name, length, is_sent):
        for _ in range(length):
            await self.send(name, f"{SECRET} {name}; ")
        is_sent.set()

    async def erase_owner(self, stage):
        """One who has conversations of several ages and a fork, and who comes back afterwards."""
        owner = f"leaver-{stage}"
        last, comeback = f"{owner}-last", f"{owner}-back"
        self._owners[last] = owner
        await self.send(last, f"{SECRET} {last}; ")
        await self.wait(last)
        await self._fork(last, f"{last}-fork")
        await self.send(last, f"{SECRET} {last}; ")
        for is_sent in self._leavers[stage]:
            await is_sent.wait()
        await patiently(self._client.delete_owner, owner, timeout=30)
        self.ledger.deleted |= {name for name, each in self._owners.items() if each == owner}
        self._owners[comeback] = owner
        await self.send(comeback)
        await self.wait(comeback)
