"""Who is using a home folder, and where its servers listen."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from turnlog.service.local.cache import wait_for_lock
from turnlog.service.local.errors import LocalServerError

_LOCK = "servers.lock"
_ADDRESSES = "servers.json"


@dataclass(frozen=True)
class Addresses:
    """Kafka's bootstrap address and OpenSearch's URL. One that was not started here is empty."""

    kafka: str
    opensearch: str


@contextmanager
def claim(home: Path) -> Iterator[Callable[[Addresses], None]]:
    """Hold the home against a second set of servers. Yields the function that announces their addresses."""
    announcement = home / _ADDRESSES
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (home / _LOCK).open("a+")
    except OSError as error:
        raise LocalServerError(f"Cannot keep data in {home}: {error.strerror}. Set TURNLOG_HOME to another.") from error
    with lock:
        if not wait_for_lock(lock, 0):
            lock.seek(0)
            raise LocalServerError(
                f"Local servers are already running in {home} (process {lock.read() or 'unknown'}). "
                "Use those, stop them, or set TURNLOG_HOME to another folder."
            )
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        announcement.unlink(missing_ok=True)
        # The announcement counts only while it is locked, so one that a killed process left behind misleads nobody.
        with announcement.open("x") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield lambda at: print(json.dumps([at.kafka, at.opensearch]), file=file, flush=True)
            finally:
                announcement.unlink(missing_ok=True)


def find_running(home: Path) -> Addresses | None:
    """The servers that a live process runs in this home, once they are ready."""
    try:
        with (home / _ADDRESSES).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return Addresses(*json.load(file))
    except (OSError, ValueError):
        pass
    return None
