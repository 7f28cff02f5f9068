"""Ways to time work, and to see where the processor's time and the memory go."""

import asyncio
import statistics
import time
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, suppress

import psutil

from bench.common import say, spread


async def milliseconds(call):
    began = time.perf_counter()
    await call
    return (time.perf_counter() - began) * 1000


async def in_turns(rounds, unit, measures, *, digits=0, warm_up=1):
    """The median of each measure. They take turns, so that the machine's moods fall on all alike."""
    found = {name: [] for name in measures}
    for _ in range(warm_up + rounds):
        for name, measure in measures.items():
            found[name].append(await measure())
    for name, values in found.items():
        say(f"  {name}: {spread(values[warm_up:], digits)} {unit}")
    return {name: statistics.median(values[warm_up:]) for name, values in found.items()}


class Processes:
    """The processes of a run by name, whose processor time adds up across their restarts."""

    def __init__(self):
        self._running = {}
        self._ended = Counter()

    def add(self, name, pid):
        self._running[name] = psutil.Process(pid)

    def remove(self, name):
        """Call it while the process still runs."""
        self._ended[name] += _cpu_seconds(self._running.pop(name))

    def megabytes(self, name):
        return self._running[name].memory_info().rss / 1e6

    def _seconds(self):
        seconds = Counter({"caller": time.process_time(), "idle": psutil.cpu_times().idle})
        seconds.update(self._ended)
        seconds.update({name: _cpu_seconds(process) for name, process in self._running.items()})
        return seconds

    @contextmanager
    def profile(self, label="CPU"):
        before, began = self._seconds(), time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        shares = {name: spent / seconds for name, spent in (self._seconds() - before).most_common()}
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
        say(f"  {label}, of one core: {listed}")

    @asynccontextmanager
    async def peaks(self, names):
        """Gives a dict of each one's greatest size in megabytes, sampled twenty times a second."""
        greatest = dict.fromkeys(names, 0.0)

        async def sample():
            while True:
                for name in greatest.keys() & self._running.keys():
                    greatest[name] = max(greatest[name], self.megabytes(name))
                await asyncio.sleep(0.05)

        sampling = asyncio.create_task(sample())
        try:
            yield greatest
        finally:
            if not sampling.cancel():
                sampling.result()


def _cpu_seconds(process):
    """With its children's, since PostgreSQL has a process for each connection."""
    seconds = 0.0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(member.cpu_times()[:4])
    return seconds
