"""Seeded traffic: a few people at once, who chat, change their minds, fork, delete and ask to be forgotten."""

import asyncio

from tests.simulation.agents import FOREIGN
from turnlog.events.domain import model as m

_OWNERS = ("ann", "ann", "bob")


class Traffic:
    def __init__(self, user, random):
        self._user = user
        self._random = random
        self._owners = {}
        """By conversation, in order of beginning."""
        actions = {
            self._record: 8,
            self._ask: 6,
            self._burst: 3,
            self._repeat: 2,
            self._change: 2,
            self._cancel: 1,
            self._fork: 2,
            self._delete: 1.5,
            self._erase: 0.5,
        }
        # Each seed leaves some out, so that others get further than they would beside them.
        self._actions = {each: weight for each, weight in actions.items() if weight > 6 or random.random() < 0.75}

    async def run(self, actions):
        await asyncio.gather(*(self._person(actions // 3) for _ in range(3)))

    async def _person(self, actions):
        for action in self._random.choices(list(self._actions), list(self._actions.values()), k=actions):
            await action(*self._conversation())
            await asyncio.sleep(self._random.choice((0, 0, 0.002, 0.02, 0.3)))

    def _conversation(self):
        if not self._owners or self._random.random() < 0.2:
            return self._new(self._random.choice(_OWNERS))
        names = list(self._owners)
        name = self._random.choice(names[:1] + names + names[-2:])
        return name, self._owners[name]

    def _new(self, owner):
        # An id that is not its own slug takes other paths.
        name = self._random.choice(("c", "c", "Chat ")) + str(len(self._owners))
        self._owners[name] = owner
        return name, owner

    def _earlier(self, *kinds):
        stored = [entry for entry in self._user.ledger if entry.is_stored and isinstance(entry.event, kinds)]
        return self._random.choice(stored) if stored else None

    async def _record(self, name, owner):
        await self._user.record(name, owner, self._random.choice((0, 0, 0, 1500)))

    async def _ask(self, name, owner):
        agent = self._random.choice(("echo", "echo", "stepper", FOREIGN))
        await self._user.ask(name, owner, agent, if_busy=self._random.choice(("queue", "queue", "reject", "interrupt")))

    async def _burst(self, name, owner):
        actions = self._random.choices(
            (self._record, self._record, self._record, self._ask), k=self._random.randint(2, 9)
        )
        await asyncio.gather(*(action(name, owner) for action in actions))

    async def _repeat(self, *_):
        if entry := self._earlier(m.Event, m.ErasureRequested):
            await self._user.submit(entry.event)

    async def _change(self, *_):
        if not (entry := self._earlier(m.InteractionRecorded)):
            return
        number, text = entry.receipts[0].number, self._user.text()
        kind, fields = self._random.choice(
            [
                (m.InteractionAmended, {"interaction_number": number, "response": text}),
                (m.InteractionRetracted, {"interaction_number": number}),
                (m.ConversationAmended, {"name": text}),
                (m.ConversationCleared, {}),
            ]
        )
        await self._user.submit(self._user.event(kind, entry.event.conversation_id, entry.event.owner, **fields))

    async def _cancel(self, name, owner):
        asked = await self._user.ask(name, owner, self._random.choice(("echo", "stepper", FOREIGN)))
        await self._user.submit(self._user.event(m.CancelRequested, name, owner, question_id=asked.event.event_id))

    async def _fork(self, name, owner):
        await self._user.fork(name, *self._new(owner))

    async def _delete(self, name, owner):
        await self._user.delete(name, owner)

    async def _erase(self, _, owner):
        await self._user.erase(owner)
