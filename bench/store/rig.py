"""What the parts of the benchmark work on: the run as a whole, and a store with each role in a process of its own."""

import asyncio
import gzip
import itertools
import json
from contextlib import AsyncExitStack, asynccontextmanager

from bench import common
from bench.store import loader
from bench.store.api import OWNERS, Api, owner_of
from bench.store.postgres import postgres
from bench.store.timing import Processes, in_turns, milliseconds
from tests.stack import Stack
from turnlog.service.local import free_port

SETTINGS = {"timeout_seconds": 180, "agent_concurrency": 1024, "drain_seconds": 1}
ROLES = ("writer", "projector", "agents")
SHARDS = (0, 1)
_ARGUMENTS = {
    "agents": ("--agent", "echo", "--agent", "bench.store.agent:sleeper", "--agent", "bench.store.agent:teller")
}


def read_dialogues(folder):
    """Each as a list of pairs: what the user said, and the reply."""
    dialogues = []
    for file in sorted(folder.glob("dialogues_*.json.gz")):
        for dialogue in json.loads(gzip.decompress(file.read_bytes())):
            said = [turn["utterance"] for turn in dialogue["turns"]]
            dialogues.append(list(zip(said[::2], said[1::2], strict=True)))
    return dialogues


class Run:
    """The options, the data and the servers that all parts share, and the ratios that they have found."""

    def __init__(self, options, servers, prefix, log):
        self.options, self.servers, self.prefix, self.log = options, servers, prefix, log
        self.dialogues = read_dialogues(common.data_set(options, "sgd"))[: options.dialogues]
        self.pairs = itertools.cycle(pair for dialogue in self.dialogues for pair in dialogue)
        self.ratios, self.peer_rates = {}, {}
        self.exit, self.processes = AsyncExitStack(), Processes()
        self._numbers, self._main, self._postgres = itertools.count(), None, None
        for node in getattr(servers, "nodes", ()):
            self.processes.add(node.name, node.pid)

    def names(self, count):
        return [f"c{next(self._numbers)}" for _ in range(count)]

    def scaled(self, count):
        return max(1, count // 20) if self.options.tiny else count

    def some_pairs(self, count):
        return list(itertools.islice(self.pairs, count))

    def postgres(self):
        if self._postgres is None:
            self._postgres, pid = self.exit.enter_context(postgres())
            self.processes.add("PostgreSQL", pid)
        return self._postgres

    async def main_store(self):
        """The one that most parts share."""
        if self._main is None:
            self._main = await self.exit.enter_async_context(self.store("", live_topics=self.options.live_topics))
        return self._main

    @asynccontextmanager
    async def store(self, label, **settings):
        """Another on the same servers. Its processes are named after the label."""
        async with Stack(self.servers, f"{self.prefix}-{label or 'main'}", **SETTINGS, **settings) as stack:
            rig = Rig(self, stack, label)
            await rig.start(*ROLES)
            try:
                yield rig
            finally:
                await rig.stop(*rig.running)

    async def in_turns(self, unit, measures, **options):
        return await in_turns(self.options.rounds, unit, measures, **options)

    async def one_at_a_time(self, work, names):
        """The milliseconds of each call."""
        return [await milliseconds(work(name, *next(self.pairs))) for name in names]


class Rig:
    """One store and its processes. `append` and `turn` are the Python client's; `Api` has the same over HTTP."""

    def __init__(self, run, stack, label):
        self.run, self.stack, self.client, self._label = run, stack, stack.client, label
        self.running, self.has_full_budget = {}, False
        self._users, self._api = {owner: self.client.as_user(owner) for owner in OWNERS}, None
        stack.settings["port"] = free_port()

    def process_name(self, role):
        return f"{self._label} {role}".strip()

    def spawn(self, role):
        self.running[role] = self.stack.spawn("run", role, *_ARGUMENTS.get(role, ()), stderr=self.run.log)
        self.run.processes.add(self.process_name(role), self.running[role].pid)

    async def stop(self, *roles):
        for role in roles:
            self.run.processes.remove(self.process_name(role))
            self.running[role].terminate()
        for role in roles:
            await asyncio.to_thread(self.running.pop(role).wait, 60)

    async def start(self, *roles):
        """Starts or restarts them, and returns once every shard answers and indexes."""
        await self.stop(*(role for role in roles if role in self.running))
        for role in roles:
            self.spawn(role)
        for shard in SHARDS:
            await self.turn(common.name_on_shard("ready", shard), "Ready?")
        await self.indexed()
        if "api" in roles:
            await self._api.wait_until_up()

    async def api(self):
        """Starts it, if it is not running."""
        if self._api is None:
            keys = {owner: await self.stack.key(owner) for owner in OWNERS}
            self._api = Api(f"http://127.0.0.1:{self.stack.settings['port']}", keys)
            self.stack.exit.push_async_callback(self._api.close)
        if "api" not in self.running:
            await self.start("api")
        return self._api

    def owner(self, name):
        """The client of the user whose conversation this is."""
        return self._users[owner_of(name)]

    async def append(self, name, asked, answered):
        await self.owner(name).record(name, asked, answered)

    async def turn(self, name, asked, _=""):
        assert (await self.owner(name).ask(name, asked, agent="echo")).response == asked

    async def newest_page(self, name, *_):
        assert (await self.owner(name).history(name, max_results=10, newest_first=True)).items

    async def indexed(self):
        await self.client.search(max_results=1)

    async def status(self):
        return (await self.stack.cli_json("status"))[0]

    async def load(self, dialogues, form=loader.recorded):
        """Stores each as an import would, and gives their names."""
        names = self.run.names(len(dialogues))
        await loader.load(self, itertools.chain.from_iterable(map(form, names, dialogues)))
        return names
