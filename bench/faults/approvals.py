"""The run's approvals: an agent whose write goes to a file outside the store, and the people who decide."""

import asyncio
import itertools
import json
import os
import random
import time
from contextlib import suppress

from bench.faults.approvals_checker import Case
from bench.faults.ledger import SECRET
from bench.faults.traffic import patiently
from turnlog import Conflict, NotFound

PER_STAGE = 3


async def payer(question, history):
    if not await question.approval("pay", {"order": question.text}):
        return "rejected"
    try:
        await question.once("pay", _pay, question.options["record"], question.conversation_id)
    except Conflict:
        return "unknown"
    return "paid"


async def _pay(record, conversation_id):
    """One append, which outlives a kill. The sleep is there for faults to fall between a write and its result."""
    file = os.open(record, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, json.dumps([conversation_id, time.time()]).encode() + b"\n")
    os.close(file)
    await asyncio.sleep(random.Random(conversation_id).expovariate(3))


class Approvals:
    """Each stage asks for a few. Half are decided at once, and the rest during the next stage's fault."""

    def __init__(self, traffic, client, seed, stages, record):
        self.cases, self.record = [], record
        self._traffic, self._client, self._random = traffic, client, random.Random(f"approvals {seed}")
        self._begun = [asyncio.Event() for _ in range(stages)]
        races = (self._two_approve, self._fork, self._cancel, self._delete, self._approve_and_reject)
        self._plots = itertools.cycle((*races, self._reject, self._leave))

    def release(self, stage, tasks):
        self._begun[stage].set()
        for _ in range(PER_STAGE):
            self.cases.append(case := Case(f"pay{len(self.cases)}"))
            decided_in = min(stage + self._random.randrange(2), len(self._begun) - 1)
            tasks.create_task(self._play(case, next(self._plots), self._begun[decided_in]))

    async def _play(self, case, plot, may_decide):
        options = {"agent": "payer", "options": {"record": str(self.record)}, "event_id": "q"}
        asked = await patiently(self._client.send, case.name, f"{SECRET} {case.name}; pay", **options)
        paused = await patiently(self._client.wait, asked.interaction_id, timeout=30)
        assert paused.approval, f"{case.name} did not pause: {paused.status} {paused.error}"
        await may_decide.wait()
        await plot(case)

    async def _decide(self, case, decision="approve", actor="sam"):
        await asyncio.sleep(self._random.choice((0, 0, 0.02, 0.3)))
        # Once a conversation is deleted, a retry cannot learn whether its first try was stored.
        is_deleted = case.name in self._traffic.ledger.deleted
        try:
            options = {"actor": actor, "event_id": actor}
            decided = await patiently(self._client.decide, f"{case.name}.2", decision, **options)
        except Conflict:
            return
        except NotFound:
            case.is_uncertain |= not is_deleted
            return
        case.acknowledged.append((actor, decision))
        with suppress(NotFound):
            await patiently(self._client.wait, decided.resumed_as, timeout=30)

    async def _two_approve(self, case):
        await asyncio.gather(self._decide(case), self._decide(case, actor="sue"))

    async def _approve_and_reject(self, case):
        await asyncio.gather(self._decide(case), self._decide(case, "reject", "sue"))

    async def _reject(self, case):
        await self._decide(case, "reject")

    async def _leave(self, case):
        assert (await patiently(self._client.approval, f"{case.name}.2")).status == "pending"

    async def _fork(self, case):
        self.cases.append(copy := Case(f"{case.name}-fork", is_copy=True))
        await patiently(self._client.fork, case.name, copy.name, event_id="fork")
        await asyncio.gather(self._decide(copy), self._decide(case))

    async def _cancel(self, case):
        async def cancel():
            await asyncio.sleep(self._random.choice((0, 0.1)))
            with suppress(Conflict):
                await patiently(self._client.cancel, f"{case.name}.2", event_id="cancel")
                case.acknowledged.append(("the customer", "cancel"))

        await asyncio.gather(cancel(), self._decide(case))

    async def _delete(self, case):
        async def delete():
            await asyncio.sleep(self._random.choice((0, 0.1)))
            await patiently(self._client.delete, case.name, event_id="delete")
            self._traffic.ledger.deleted.add(case.name)

        await asyncio.gather(delete(), *[self._decide(case) for _ in range(self._random.randrange(2))])
        await self._decide(case, actor="sue")
