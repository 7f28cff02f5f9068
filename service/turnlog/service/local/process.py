"""Child processes that cannot outlive this one."""

import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from turnlog.service.local.errors import LocalServerError

POLL_SECONDS = 0.1
_LOG_LIMIT_BYTES = 20 * 2**20

# The shell becomes the command and leaves a watcher behind in its process group. The watcher waits on a pipe
# that only we write to, which the system closes however we end, SIGKILL included. It works on Linux and macOS alike.
_TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -s KILL 0) & exec "$@" 3<&-'


class Child:
    """A command in its own session, so that Ctrl-C reaches only us and we choose how it stops."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, *, cwd: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        if log.exists() and log.stat().st_size > _LOG_LIMIT_BYTES:
            log.replace(log.with_suffix(".old.log"))
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "turnlog", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def output(self) -> str:
        """What this run has written to the log."""
        try:
            with self.log.open("rb") as log:
                log.seek(self._log_start)
                return log.read().decode(errors="replace")
        except FileNotFoundError:
            return ""

    def complaint(self) -> str:
        """The line of output most likely to say what went wrong."""
        lines = [line.strip() for line in self.output().splitlines() if line.strip()]
        marked = [line for line in lines if any(mark in line for mark in ("Exception", "Error", "FATAL", "Failed to"))]
        causes = [line for line in marked if not line.startswith("at ")]
        return (causes or lines or ["no output"])[-1][:600]

    def wait(self, seconds: float, on_tick: Callable[[], None] = lambda: None) -> int | None:
        """Run to the end and return the exit code, or None if it had to be killed for taking too long."""
        deadline = time.monotonic() + seconds
        try:
            while self.exit_code is None and time.monotonic() < deadline:
                on_tick()
                time.sleep(POLL_SECONDS)
            return self.exit_code
        finally:
            self.kill()

    def ask_to_stop(self) -> None:
        self._process.send_signal(signal.SIGTERM)
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()
        if self._process.stdin:
            self._process.stdin.close()
        self._process.wait(timeout=60)


class Server:
    """One server process, which can be stopped or killed and then started again on the same data and ports."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder.absolute()
        self.log = self.folder / "server.log"
        self._child: Child | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.exit_code is None

    @property
    def pid(self) -> int:
        return self._started().pid

    def check(self) -> None:
        """Raise unless the process is running."""
        child = self._started()
        if (code := child.exit_code) is not None:
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}: {child.complaint()}"
            raise LocalServerError(f"{self.name} {how}\nIts log is {self.log}")

    def ask_to_stop(self) -> None:
        if self._child:
            self._child.ask_to_stop()

    def stop(self, timeout: float = 30) -> None:
        """Shut down cleanly, or kill after the timeout."""
        if self._child:
            self._child.ask_to_stop()
            self._child.wait(timeout)

    def kill(self) -> None:
        if self._child:
            self._child.kill()

    def _started(self) -> Child:
        if self._child is None:
            raise LocalServerError(f"{self.name} has not been started.")
        return self._child

    def _launch(self, command: Sequence[str | Path]) -> None:
        if self.running:
            raise LocalServerError(f"{self.name} is already running.")
        self.kill()
        self._child = Child(command, self.log, cwd=self.folder)

    def _wait_until(self, is_ready: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self.check()
            if is_ready():
                return
            time.sleep(POLL_SECONDS)
        raise LocalServerError(f"{self.name} was not ready within {timeout:.0f} s.\nIts log is {self.log}")


def stop_together(servers: Sequence[Server], timeout: float = 30) -> None:
    """Stop side by side. A second Ctrl-C cuts the wait short and kills them."""
    try:
        for server in servers:
            server.ask_to_stop()
        for server in servers:
            server.stop(timeout)
    finally:
        for server in servers:
            server.kill()
