"""The per-user download cache. An entry is either complete or absent."""

import fcntl
import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from turnlog.service.local.errors import LocalServerError
from turnlog.service.local.process import POLL_SECONDS, Child
from turnlog.service.local.progress import step

_DOWNLOAD_SECONDS = 3600


def cache_folder() -> Path:
    if chosen := os.environ.get("TURNLOG_CACHE"):
        return Path(chosen).expanduser().absolute()
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser().absolute() / "turnlog"


def wait_for_lock(file: IO[str], seconds: float) -> bool:
    """Take the file's exclusive lock, which lasts until it is closed or the process ends."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)
        else:
            return True


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache entry of this name. If it is absent, `fill` makes it in a staging folder, which is then renamed."""
    entry = cache_folder() / name
    stage = entry.with_name(f"{name}.partial")
    try:
        if entry.is_dir():
            return entry
        entry.parent.mkdir(parents=True, exist_ok=True)
        with entry.with_name(f"{name}.lock").open("a") as lock:
            if not wait_for_lock(lock, 0):
                with step(f"Waiting for another process to fetch {name}"):
                    if not wait_for_lock(lock, _DOWNLOAD_SECONDS):
                        raise LocalServerError(f"Another process has been fetching {entry} for an hour. Stop it.")
            if not entry.is_dir():
                if stage.exists():
                    shutil.rmtree(stage)
                stage.mkdir()
                fill(stage)
                stage.rename(entry)
    except OSError as error:
        raise LocalServerError(
            f"Cannot write to the download cache: {error}. Set TURNLOG_CACHE to a writable folder with 2 GB free."
        ) from error
    return entry


def download(
    title: str,
    command: Sequence[str | Path],
    stage: Path,
    *,
    progress: Callable[[str], str],
    advice: str,
    env: Mapping[str, str] | None = None,
) -> None:
    """Run a package client in the staging folder. `progress` turns its output so far into a few words."""
    log = stage.with_suffix(".log")
    with step(f"Fetching {title}") as report:
        client = Child(command, log, cwd=stage, env=env)
        code = client.wait(_DOWNLOAD_SECONDS, lambda: report(progress(client.output())))
        if code != 0:
            cause = "it took more than an hour" if code is None else client.complaint()
            raise LocalServerError(f"Could not fetch {title}: {cause}\n{advice} The log is {log}")
