"""One store with each role in a process of its own, the dialogues to feed it, and ways to time things."""

import asyncio
import gzip
import itertools
import json
import statistics
import time
from contextlib import asynccontextmanager

import psutil

from bench.common import say, spread
from tests.stack import Stack
from turnlog import ConversationCreated, InteractionRecorded
from turnlog.service.transfer.importer import Importer
from turnlog.service.transfer.model import Parcel

SETTINGS = {"timeout_seconds": 180, "agent_concurrency": 1024, "drain_seconds": 1}
ARGUMENTS = {"writer": (), "projector": (), "agents": ("--agent", "echo", "--agent", "bench.store.agent:sleeper")}


class Rig:
    def __init__(self, stack, folder, rounds):
        self.stack, self.client, self.rounds, self._folder = stack, stack.client, rounds, folder
        files = sorted(folder.glob("dialogues_*.json.gz"))
        said = [
            [turn["utterance"] for turn in each["turns"]]
            for f in files
            for each in json.loads(gzip.decompress(f.read_bytes()))
        ]
        self.dialogues = [list(zip(turns[::2], turns[1::2], strict=True)) for turns in said]
        self.pairs = itertools.cycle(pair for dialogue in self.dialogues for pair in dialogue)
        self.processes, self.ratios, self._names = {}, {}, itertools.count()

    async def start(self, *roles):
        for role in roles or ARGUMENTS:
            if old := self.processes.get(role):
                old.terminate()
                await asyncio.to_thread(old.wait, 60)
            self.processes[role] = self.stack.spawn("run", role, *ARGUMENTS[role])
        for name in self.names(8):
            await self.turn(name, "Ready?", "")
        await self.indexed()

    @asynccontextmanager
    async def beside(self, servers, suffix):
        """A second store on the same servers, so that two sizes can take turns."""
        async with Stack(servers, f"{self.stack.prefix}-{suffix}", **SETTINGS) as stack:
            other = Rig(stack, self._folder, self.rounds)
            await other.start()
            yield other

    def names(self, count):
        return [f"c{next(self._names)}" for _ in range(count)]

    async def append(self, name, asked, answered):
        await self.client.record(name, asked, answered)

    async def turn(self, name, asked, _):
        assert (await self.client.ask(name, asked, agent="echo")).response == asked

    async def indexed(self):
        await self.client.search(max_results=1)

    async def load(self, dialogues):
        """Straight to the archive, as an import."""

        async def parcels():
            for dialogue in dialogues:
                common = {"conversation_id": (name := self.names(1)[0]), "copied": True}
                events = [ConversationCreated(event_id="c", **common)]
                events += [
                    InteractionRecorded(event_id=str(n), input=a, response=b, **common)
                    for n, (a, b) in enumerate(dialogue)
                ]
                loaded.append(name)
                yield Parcel([("", event) for event in events])

        loaded = []
        assert not (await Importer(self.stack.connection, print).run(parcels())).bad
        await self.indexed()
        return loaded

    async def rate(self, work, turns, then=None):
        """Calls a second, over 64 conversations at once that exist before the clock starts."""
        names = self.names(64)

        async def talk(name, count):
            for _ in range(count):
                await work(name, *next(self.pairs))

        for count in (1, turns):
            began = time.perf_counter()
            await asyncio.gather(*(talk(name, count) for name in names))
            await (then() if then else asyncio.sleep(0))
        return len(names) * turns / (time.perf_counter() - began)

    async def milliseconds(self, work, names):
        """Of each call, one at a time."""
        found = []
        for name in names:
            began = time.perf_counter()
            await work(name, *next(self.pairs))
            found.append((time.perf_counter() - began) * 1000)
        return found

    async def in_turns(self, unit, digits=0, warm_up=1, **measures):
        """The median of each measure. They take turns, so that the machine's moods fall on all alike."""
        found = {name: [] for name in measures}
        for _ in range(warm_up + self.rounds):
            for name, measure in measures.items():
                found[name].append(await measure())
        for name, values in found.items():
            say(f"  {name}: {spread(values[warm_up:], digits)} {unit}")
        return {name: statistics.median(values[warm_up:]) for name, values in found.items()}

    def cpu_seconds(self, servers):
        pids = {"client": None, **{role: process.pid for role, process in self.processes.items()}}
        pids |= {node.name: node.pid for node in getattr(servers, "nodes", ())}
        return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}

    async def profile(self, servers, work):
        """Where the processor's time goes."""
        before, began = self.cpu_seconds(servers), time.perf_counter()
        await work
        seconds = time.perf_counter() - began
        shares = (f"{name} {(now - before[name]) / seconds:.0%}" for name, now in self.cpu_seconds(servers).items())
        say(f"  of one core: {', '.join(shares)}")
