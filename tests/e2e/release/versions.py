"""The released turnlog and this checkout's, each run in child processes on the same dependencies."""

import asyncio
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import httpx
import pytest

from tests.stack import ROOT, until
from turnlog.service.local import free_port

RELEASE = "a6432d0"
PROGRAMS = Path(__file__).parent / "programs"
SOURCE_ROOTS = ("service", "agents", "projector", "events", "schemas")
MAIN = "from turnlog.service.cli import main; main()"


class Version:
    """One source tree. Its folders come first on a child's path, so that the child imports turnlog from there."""

    def __init__(self, folder):
        self.folder = folder

    def environment(self, stack, **settings):
        path = [*(self.folder / root for root in SOURCE_ROOTS), ROOT]
        return stack.environment(**settings) | {"PYTHONPATH": os.pathsep.join(map(str, path))}

    async def python(self, stack, *arguments, stdin="", cwd=None):
        """What it printed. It must succeed."""
        command = [sys.executable, *map(str, arguments)]
        options = {"env": self.environment(stack), "input": stdin, "cwd": cwd, "timeout": 200}
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def cli(self, stack, *arguments, **options):
        """The last object that `turnlog ARGUMENTS --json` printed."""
        return json.loads((await self.python(stack, "-c", MAIN, *arguments, "--json", **options)).splitlines()[-1])

    async def program(self, stack, name, *arguments):
        """What one of the scripts in programs/ printed, as JSON."""
        return json.loads(await self.python(stack, PROGRAMS / f"{name}.py", *arguments))

    def start(self, stack, *roles, log=None, **settings):
        command = [sys.executable, "-c", MAIN, "run", *roles]
        process = subprocess.Popen(command, env=self.environment(stack, **settings), stderr=log)
        stack.exit.callback(process.wait)
        stack.exit.callback(process.kill)
        return process

    async def serve(self, stack, *roles, **settings):
        """The process of these roles and an API, and the API's address once the store is ready."""
        port = free_port()
        process, url = self.start(stack, *roles, "api", port=port, **settings), f"http://127.0.0.1:{port}"
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:

            async def is_ready():
                assert process.poll() is None, "it ended while starting"
                try:
                    return (await http.get(f"{url}/readyz")).is_success
                except httpx.TransportError:
                    return False

            await until(is_ready, 120)
        return process, url


async def stop(process):
    process.terminate()
    assert await asyncio.to_thread(process.wait, 60) == 0


def unpack_release(folder):
    def git(*arguments):
        return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=True).stdout

    try:
        has_history = git("rev-parse", "--is-shallow-repository").strip() == b"false"
    except (FileNotFoundError, subprocess.CalledProcessError):
        has_history = False
    if not has_history:
        pytest.skip(f"the release is run from the commit {RELEASE}, and this copy has no git history")
    with tarfile.open(fileobj=io.BytesIO(git("archive", RELEASE))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return Version(folder)


def as_released(value, released):
    """`value` without the fields that were added since, so that `==` asks whether the released ones are unchanged."""
    if isinstance(value, dict) and isinstance(released, dict):
        return {name: as_released(value[name], released[name]) for name in released if name in value}
    if isinstance(value, list) and isinstance(released, list) and len(value) == len(released):
        return [as_released(*pair) for pair in zip(value, released, strict=True)]
    return value


CHECKOUT = Version(ROOT)
