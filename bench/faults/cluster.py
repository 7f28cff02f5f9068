"""The processes that faults strike, each on its host: the servers, and two of each role."""

import asyncio
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from turnlog.service.local import Addresses
from turnlog.service.local.kafka import KafkaCluster
from turnlog.service.local.opensearch import OpenSearchNode

_AGENTS = ("--agent", "bench.faults.agent:witness", "--agent", "bench.faults.approvals:payer")
ROLES = {"writer": (), "projector": (), "agents": _AGENTS}


class Server(NamedTuple):
    node: Any
    host: Any

    @property
    def pid(self):
        return self.node.pid

    async def start(self):
        await self.host.call(self.node.start)

    async def wait_ready(self):
        await self.host.call(self.node.wait_ready, 300)

    async def end(self, *, gently):
        await asyncio.to_thread(self.node.stop if gently else self.node.kill)


class RoleProcess:
    def __init__(self, stack, role, host, log):
        self.host, self._stack, self._role, self._log = host, stack, role, log
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    def check(self):
        if (code := self._process.poll()) is not None:
            raise AssertionError(f"a process of the role {self._role} ended by itself, with {code}: see {self._log}")

    async def start(self):
        with self._log.open("a") as log:
            self._process = await self.host.call(self._stack.spawn, "run", self._role, *ROLES[self._role], stderr=log)

    async def end(self, *, gently):
        self.check()
        if gently:
            self._process.terminate()
        else:
            self._process.kill()
        await asyncio.to_thread(self._process.wait, 120)


def _listen_on_hosts(brokers, opensearch):
    """Each listens on all addresses of its own namespace, and tells others the one on the bridge."""
    voters = ",".join(f"{node.number}@{host.address}:{node.ports['CONTROLLER']}" for node, host in brokers)
    for node, host in brokers:
        node.properties |= {
            "listeners": ",".join(f"{name}://:{port}" for name, port in node.ports.items()),
            "advertised.listeners": ",".join(f"{name}://{host.address}:{port}" for name, port in node.ports.items()),
            "controller.quorum.voters": voters,
        }
    opensearch.node.settings["http.host"] = ["127.0.0.1", opensearch.host.address]


@asynccontextmanager
async def running_servers(folder, new_host):
    """Three brokers and OpenSearch. Gives their addresses, and the servers of each kind."""
    brokers = [Server(node, new_host()) for node in KafkaCluster(folder / "kafka", size=3).nodes]
    opensearch = Server(OpenSearchNode(folder / "opensearch", knn=False), new_host())
    if opensearch.host.address != "127.0.0.1":
        _listen_on_hosts(brokers, opensearch)
    servers = [opensearch, *brokers]
    try:
        for server in servers:
            await server.start()
        for server in reversed(servers):
            await server.wait_ready()
        kafka = ",".join(f"{host.address}:{node.ports['PLAINTEXT']}" for node, host in brokers)
        addresses = Addresses(kafka, f"http://{opensearch.host.address}:{opensearch.node.port}")
        yield addresses, {"broker": brokers, "opensearch": [opensearch]}
    finally:
        for server in servers:
            server.node.kill()
