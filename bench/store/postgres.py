"""A PostgreSQL from conda-forge with its default durability: a commit is on disk before it is confirmed."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.servers import conda_program
from turnlog.service.local import free_port


@contextmanager
def postgres():
    """Yields the part of its URL after the scheme, and its process id."""
    port, as_user = free_port(), {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="turnlog-postgres-") as home:
        # It refuses root, and another user cannot read root's cache.
        with mock.patch.dict(os.environ, {"TURNLOG_CACHE": f"{home}/cache"} if as_user else {}):
            program = conda_program("postgresql=17")
        if as_user:
            subprocess.run(["chown", "-R", "nobody", home], check=True)

        def run(name, *arguments):
            command = [program / "bin" / name, "-D", Path(home, "data"), *arguments]
            subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL, timeout=120, **as_user)

        run("initdb", "--username=bench", "--auth=trust", "--encoding=UTF8", "--no-locale")
        run("pg_ctl", "start", "--log=log", f"--options=-p {port} -k {home} -c listen_addresses=127.0.0.1")
        try:
            yield f"bench@127.0.0.1:{port}/postgres", int(Path(home, "data", "postmaster.pid").read_text().split()[0])
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
