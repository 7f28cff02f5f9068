"""The run's own test hosts: network namespaces on one bridge, with no way out of the machine.

A namespace belongs to a thread, and passes to the threads and processes that it starts. So a host is a thread here,
and its namespace ends with the run.
"""

import asyncio
import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

_CLONE_NEWNET = 0x40000000
_SUBNET = "10.77.0"


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, capture_output=True)


def _enter_new_namespace():
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    _ip("link set lo up")


def _make_bridge():
    _ip("link add name switch type bridge", f"address add {_SUBNET}.1/24 dev switch", "link set switch up")


def why_no_hosts():
    """Empty if this process may make test hosts."""
    if sys.platform != "linux" or not shutil.which("ip"):
        return "they need Linux and the program `ip`"

    def attempt():
        _enter_new_namespace()
        _make_bridge()
        _ip("link add name near type veth peer name far")

    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(attempt).exception()
    return f"a network namespace cannot be set up ({error}); run as root" if error else ""


class ThisHost:
    """Where everything runs when there are no test hosts."""

    address = "127.0.0.1"

    async def call(self, function, *arguments, **options):
        return await asyncio.to_thread(function, *arguments, **options)


class Host:
    def __init__(self, number):
        self.address, self._link = f"{_SUBNET}.{number}", f"host{number}"
        self._thread = ThreadPoolExecutor(1, initializer=_enter_new_namespace)
        wiring = (
            f"link add name eth0 type veth peer name {self._link} netns {os.getpid()}",
            f"address add {self.address}/24 dev eth0",
            "link set eth0 up",
        )
        self._thread.submit(_ip, *wiring).result()
        _ip(f"link set {self._link} master switch up")

    async def call(self, function, *arguments, **options):
        """Runs it on this host: its sockets and child processes are the host's."""
        return await asyncio.wrap_future(self._thread.submit(function, *arguments, **options))

    @asynccontextmanager
    async def isolated(self):
        """Off the bridge. Its link stays up, so packets vanish and no connection is told."""
        _ip(f"link set {self._link} nomaster")
        try:
            yield
        finally:
            _ip(f"link set {self._link} master switch")

    @asynccontextmanager
    async def unable_to_reach(self, other):
        """One way only: what the other sends still arrives."""
        await self.call(_ip, f"route add blackhole {other.address}")
        try:
            yield
        finally:
            await self.call(_ip, f"route delete blackhole {other.address}")


class Network:
    """Makes hosts. Making one moves the calling thread, which must be the main one, to the bridge's namespace."""

    def __init__(self):
        _enter_new_namespace()
        _make_bridge()
        self._count = 1

    def new_host(self):
        self._count += 1
        return Host(self._count)
