"""Questions from many conversations, while a seeded nemesis kills, freezes and restarts things."""

import asyncio
import itertools
import os
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict

from bench.faults import checker
from turnlog import NotFound, Unavailable

ROLES = {"writer": (), "projector": (), "agents": ("--agent", "bench.faults.agent:witness")}
BURST = 5
PATIENCE = 600


async def patiently(call, *arguments, **options):
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                return await call(*arguments, **options)
            except Unavailable:
                await asyncio.sleep(0.05)


class FaultRun:
    """`servers` may be killed too: a dict from a name to the nodes of that kind."""

    def __init__(
        self, stack, seed, *, conversations, questions, faults, servers=None, log=subprocess.DEVNULL, say=lambda _: None
    ):
        self.stack, self.client, self.log, self.say = stack, stack.client, log, say
        self.random, self.servers = random.Random(seed), servers or {}
        self.size, self.each, self.faults = conversations, questions // conversations, faults
        self.stages = [asyncio.Event() for _ in range(faults)]
        self.acknowledged, self.deleted = defaultdict(list), set()
        self.done, self.resumed = Counter(), defaultdict(list)
        self.processes, self.probes = {}, []
        # Fewer topics than conversations, so that parking and reviving go on throughout.
        stack.settings |= {"live_topics": conversations * 3 // 4, "default_agent": "witness"}

    async def run(self):
        """The faults that the checker counts, and which planted ones it catches."""
        for role, copy in itertools.product(ROLES, (0, 1)):
            self.start(role, copy)
        store = await patiently(self.stack.connection.open)
        self.probes = [
            next(f"probe-{n}" for n in itertools.count() if store.shard_of(f"probe-{n}") == s)
            for s in range(store.shards)
        ]
        await self.probe()
        doomed = [f"doomed-{n}" for n in range(max(1, self.size // 20))]
        talks = [self.talk(f"c{n}", self.schedule(), self.each) for n in range(self.size)]
        talks += [self.talk_and_delete(name, self.schedule()) for name in doomed]
        await asyncio.gather(self.nemesis(self.plan()), self.rebuild(), *talks)
        for name in self.acknowledged.keys() - self.deleted:
            await patiently(self.client.wait, f"{name}.{self.acknowledged[name][-1][1]}")
        await patiently(self.client.search)
        self.differences = await patiently(self.stack.differences)
        self.revivals = sum([(await store.catalog.find(name)).generation - 1 for name in self.acknowledged])
        for process in self.processes.values():
            process.terminate()
        for process in self.processes.values():
            await asyncio.to_thread(process.wait, 60)
        settings = self.stack.settings
        seen = await asyncio.to_thread(checker.observe, settings["kafka"], settings["opensearch"], settings["prefix"])
        history = (self.acknowledged, self.deleted, seen)
        return checker.count_faults(*history), checker.catches_planted_faults(*history)

    def start(self, role, copy):
        self.processes[role, copy] = self.stack.spawn("run", role, *ROLES[role], stderr=self.log)

    def schedule(self):
        """With which faults a conversation's bursts begin."""
        return sorted(self.random.randrange(self.faults) for _ in range(0, self.each, BURST))

    def plan(self):
        kinds = list(itertools.product(ROLES, ("kill", "freeze", "restart")))
        rare = list(itertools.product(self.servers, ("kill", "freeze", "restart")))
        plan = list(itertools.islice(itertools.cycle(kinds * 3 + rare if rare else kinds), self.faults))
        self.random.shuffle(plan)
        return [(*fault, self.random.randrange(6), self.random.random()) for fault in plan]

    async def talk(self, name, schedule, count):
        for number in range(count):
            await self.stages[schedule[number // BURST]].wait()
            receipt = await patiently(self.client.send, name, f"{name} asks {number}", event_id=f"q{number}")
            self.acknowledged[name].append((f"q{number}", receipt.number))

    async def talk_and_delete(self, name, schedule):
        """Deleted with questions still open, so that late answers arrive."""
        await self.talk(name, schedule, min(self.each, 2 * BURST))
        await patiently(self.client.delete, name)
        self.deleted.add(name)

    async def rebuild(self):
        """The first is killed once it has made its indices. Another may fail in an outage, and is run again."""
        await self.stages[self.faults // 2].wait()

        async def generations():
            return len(await self.stack.opensearch.indices.get_alias(index=f"{self.stack.prefix}-interactions-v*"))

        for attempt in range(20):
            process = self.stack.spawn("rebuild", stderr=self.log, stdout=subprocess.DEVNULL)
            while attempt == 0 and process.poll() is None:
                if await asyncio.gather(generations(), return_exceptions=True) == [2]:
                    process.kill()
                await asyncio.sleep(0.02)
            if await asyncio.to_thread(process.wait, PATIENCE) == 0 and attempt:
                return
        raise AssertionError("no rebuild finished")

    async def probe(self):
        """Returns once every shard has answered a question and shown it in the indices."""

        async def one(name):
            await patiently(self.client.ask, name, "probe", event_id=os.urandom(8).hex(), timeout=PATIENCE)
            try:
                await patiently(self.client.conversation, name)
            except NotFound as error:
                raise AssertionError(f"a confirmed write to {name} could not be read") from error

        await asyncio.gather(*map(one, self.probes))

    async def nemesis(self, plan):
        for stage, (target, fault, pick, share) in zip(self.stages, plan, strict=True):
            stage.set()
            await asyncio.sleep(0.3 * share)  # So that it strikes while the burst is under way.
            began = time.monotonic()
            await (self.strike_role if target in ROLES else self.strike_server)(target, fault, pick, share)
            self.done[target, fault] += 1
            self.say(f"{self.done.total():4} {fault} {target}: {time.monotonic() - began:.1f} s")

    async def strike_role(self, role, fault, pick, share):
        process, began = self.processes[role, pick % 2], time.monotonic()
        if process.poll() is not None:
            raise AssertionError(f"a process of the role {role} ended by itself, with {process.returncode}")
        if fault == "freeze":
            await self.freeze(process.pid, share)
            return
        process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
        await asyncio.to_thread(process.wait, 60)
        self.start(role, pick % 2)
        if fault == "kill":
            await self.probe()
            self.resumed[role].append(time.monotonic() - began)

    async def strike_server(self, kind, fault, pick, share):
        node, began = self.servers[kind][pick % len(self.servers[kind])], time.monotonic()
        if fault == "freeze":
            await self.freeze(node.pid, share)
            return
        await asyncio.to_thread(node.kill if fault == "kill" else node.stop)
        node.start()
        await self.probe()
        if fault == "kill":
            self.resumed[kind].append(time.monotonic() - began)
        await asyncio.to_thread(node.wait_ready)

    async def freeze(self, pid, share):
        """For up to two and a half sessions: often long enough to be replaced, and to wake as a zombie."""
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(self.stack.settings["session_timeout_seconds"] * (0.5 + 2 * share))
        finally:
            os.kill(pid, signal.SIGCONT)
