"""Running flows: each is resumed when the result of its request comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from turnlog.events.writer.requests import Flow, Request


@dataclass(eq=False)
class Job:
    """A flow that is waiting for the result of a request."""

    flow: Flow[None]
    request: Request[Any]
    interruption: Callable[[], Exception | None]


class Flows:
    """Holds the machine's flows between its steps. The shard takes their requests, and delivers the results."""

    def __init__(self) -> None:
        self._unstarted: list[Job] = []
        self._results: list[tuple[Job, Any]] = []

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    def start(self, flow: Flow[None], interruption: Callable[[], Exception | None] = lambda: None) -> None:
        """Run it up to its first request. If `interruption` gives an error, the flow gets that instead of a result."""
        self._step(flow, None, interruption)

    def take_jobs(self) -> list[Job]:
        jobs, self._unstarted = self._unstarted, []
        return jobs

    def deliver(self, job: Job, result: Any) -> None:
        """An exception is raised inside the flow."""
        self._results.append((job, result))

    def resume(self) -> None:
        results, self._results = self._results, []
        for job, result in results:
            self._step(job.flow, job.interruption() or result, job.interruption)

    def _step(self, flow: Flow[None], result: Any, interruption: Callable[[], Exception | None]) -> None:
        try:
            request = flow.throw(result) if isinstance(result, Exception) else flow.send(result)
        except StopIteration:
            return
        self._unstarted.append(Job(flow, request, interruption))
