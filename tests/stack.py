"""turnlog's roles on the shared servers: in the test's own process, or as child processes."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx
import pytest

from tests.servers import new_prefix
from turnlog import AsyncClient
from turnlog.events.kafka.partitions import read_to_end
from turnlog.events.kafka.types import Outgoing, Partition
from turnlog.projector.projections.verification import Verification
from turnlog.service.app.keys import Keys
from turnlog.service.app.pages import every
from turnlog.service.local import free_port
from turnlog.service.roles import run_roles
from turnlog.service.settings import load_settings

TURNLOG = str(Path(sys.executable).with_name("turnlog"))
ROOT = Path(__file__).resolve().parents[1]
ALL_BUT_API = ("writer", "projector", "agents")


def new_id():
    return f"c-{uuid.uuid4().hex[:10]}"


async def until(condition, seconds=60):
    """The condition's first true value. It may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


class Stack:
    """One store under its own prefix. Whatever is started through it stops with it."""

    def __init__(self, servers, prefix, **settings):
        base = {"kafka": servers.kafka, "opensearch": servers.opensearch, "prefix": prefix}
        self.settings = base | {"embedder": "none", "timeout_seconds": 45} | settings
        self.prefix = prefix
        self.client = AsyncClient(**self.settings)
        self.connection = self.client._backend
        self.exit = AsyncExitStack()

    async def __aenter__(self):
        self.exit.push_async_callback(self.client.close)
        return self

    async def __aexit__(self, *_):
        await self.exit.aclose()

    @property
    def store(self):
        return self.connection.store

    @property
    def opensearch(self):
        return self.connection.opensearch

    @asynccontextmanager
    async def running(self, *roles, agents=None, **settings):
        """Without `agents`, the built-in and configured ones."""
        stop, ready = asyncio.Event(), asyncio.get_running_loop().create_future()
        chosen = load_settings(**{"drain_seconds": 0.1} | self.settings | settings)
        options = {"agents": agents, "other_agents": agents is None, "on_ready": lambda: ready.set_result(None)}
        task = asyncio.create_task(run_roles(chosen, roles or ALL_BUT_API, stop, **options))
        try:
            await asyncio.wait([task, ready], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                await self.connection.open()
                yield
        finally:
            stop.set()
            await task

    async def start(self, *roles, **options):
        await self.exit.enter_async_context(self.running(*roles, **options))

    async def serve(self, **settings):
        """Starts an API, and gives its address."""
        port = free_port()
        await self.start("api", port=port, **settings)
        return f"http://127.0.0.1:{port}"

    async def key(self, owner, *groups, **rights):
        return (await Keys(self.store.config).create(owner, groups, **rights))[0]

    async def http(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        client = httpx.AsyncClient(base_url=url, headers=headers, timeout=90, trust_env=False, verify=False)
        return await self.exit.enter_async_context(client)

    def environment(self, **settings):
        values = {
            f"TURNLOG_{name.upper()}": json.dumps(value) if isinstance(value, dict | list) else str(value)
            for name, value in (self.settings | settings).items()
        }
        return os.environ | values | {"PYTHONPATH": str(ROOT)}

    def spawn(self, *arguments, stderr=subprocess.DEVNULL, stdout=None, **settings):
        """`turnlog ARGUMENTS` as a child process."""
        process = subprocess.Popen(
            [TURNLOG, *arguments], env=self.environment(**settings), stderr=stderr, stdout=stdout
        )

        def end():
            process.send_signal(signal.SIGKILL)
            process.wait()

        self.exit.callback(end)
        return process

    async def cli(self, *arguments, code=0, stdin="", cwd=None, **settings):
        options = {"env": self.environment(**settings), "input": stdin, "cwd": cwd, "timeout": 180}
        done = await asyncio.to_thread(subprocess.run, [TURNLOG, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    async def cli_json(self, *arguments, **options):
        return [json.loads(line) for line in (await self.cli(*arguments, "--json", **options)).stdout.splitlines()]

    async def produce(self, value, key=None, shard=0, headers=()):
        """Raw bytes, or a dict as JSON, straight into the inbox."""
        value = json.dumps(value).encode() if isinstance(value, dict) else value
        await self.store.sender.send(Partition(self.store.topics.inbox, shard), Outgoing(key, value, list(headers)))

    async def records(self, name):
        """All that a fixed topic holds, such as `answers`."""
        cluster, found = self.store.cluster, []
        for where in self.store.partitions(f"{self.prefix}.{name}"):
            async for page in read_to_end(cluster, where, await cluster.start(where)):
                found += page.records
        return found

    async def topics(self):
        """The conversations' topics."""
        return {name for name in await self.store.admin.partition_counts(None) if name.startswith(f"{self.prefix}.c.")}

    async def delete_topic(self, name):
        """The controller confirms a deletion before the broker has heard of it, and writes succeed until it has."""
        await self.store.admin.delete([name])

        async def is_gone():
            return not await self.store.admin.partition_counts([name])

        await until(is_gone)

    async def history(self, conversation_id):
        return [item async for item in every(lambda **page: self.client.history(conversation_id, **page))]

    async def differences(self):
        """What `verify` finds, once a projector that has only just started has made the indices."""
        await until(self.connection.history.live)
        return [each async for each in Verification(self.store, await self.connection.projections(), 60).differences()]


@pytest.fixture
async def stack(servers, prefix):
    """A store of this test's own, with nothing running."""
    async with Stack(servers, prefix) as made:
        yield made


@pytest.fixture(scope="module")
async def module_stack(servers, discard_prefix):
    """One for a whole file, whose tests keep apart by conversation or by owner."""
    async with Stack(servers, new_prefix()) as made:
        yield made
    discard_prefix(made.prefix)


class Gate:
    """An agent that answers like `echo`, but holds each question that starts with "hold" until it is let go."""

    def __init__(self):
        self.calls = []
        self.interrupted = []
        self._released = {}

    def release(self, conversation_id):
        self._released.setdefault(conversation_id, asyncio.Event()).set()

    async def reached(self, conversation_id):
        await until(lambda: self.texts(conversation_id))

    def texts(self, conversation_id):
        return [question.text for question, _ in self.calls if question.conversation_id == conversation_id]

    async def __call__(self, question, history):
        self.calls.append((question, history))
        if question.text.startswith("hold"):
            yield "two "
            yield "words"
            try:
                await self._released.setdefault(question.conversation_id, asyncio.Event()).wait()
            except asyncio.CancelledError:
                self.interrupted.append(question.conversation_id)
                raise
            yield " and more"
        else:
            yield question.text
