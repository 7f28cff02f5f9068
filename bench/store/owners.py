"""A quiet owner beside one who does their worst within the limits, both over HTTP."""

import asyncio
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import aiohttp

from bench.catalog import watching_catalog
from bench.common import name_on_shard, percentile, say
from bench.store import loud_owner
from bench.store.api import owner_of
from bench.store.rig import SHARDS

# The default: the rest of the benchmark waits longer.
TIMEOUT_SECONDS = 15
WARM_UP_SECONDS = 60


async def quiet_beside_loud(run):
    seconds, habits = run.options.seconds, run.options.habits or list(loud_owner.HABITS)
    say(f"A quiet owner asks, appends and reads on each shard, beside a loud one: {', '.join(habits)}")
    async with run.store("owners", live_topics=run.options.live_topics // 10) as rig:
        rig.stack.settings["timeout_seconds"] = TIMEOUT_SECONDS
        api, names = await rig.api(), [_quiet_name(shard) for shard in SHARDS]
        async with watching_catalog(rig.stack) as catalog:
            # Cold servers would make the usual latency long, and so the ratio small.
            await _quietly(run, api, names, run.scaled(WARM_UP_SECONDS))
            await catalog.reaches("live", names)
        with run.processes.profile("alone"):
            usual, _ = await _quietly(run, api, names, seconds / 2)
        async with _loud(run, api.url, await rig.stack.key("loud"), habits):
            with run.processes.profile("beside"):
                beside, failures = await _quietly(run, api, names, seconds)
    for label, latencies in (("alone", usual), ("beside", beside)):
        for call, values in latencies.items():
            median, p99 = percentile(values, 0.5), percentile(values, 0.99)
            say(f"  {label}, {call}: median {median:.0f} ms, p99 {p99:.0f} ms, of {len(values):,}")
    say(f"  the quiet owner's failures: {dict(failures) or 'none'}")
    run.ratios["quiet_owner_failures"] = failures.total()
    run.ratios["quiet_owner_p99"] = _p99(beside) / _p99(usual)


def _quiet_name(shard):
    candidates = (name_on_shard(f"quiet{number}", shard) for number in range(10_000))
    return next(name for name in candidates if owner_of(name) == "user-0")


def _p99(latencies):
    return percentile([each for values in latencies.values() for each in values], 0.99)


async def _quietly(run, api, names, seconds):
    """The milliseconds of each kind of call, and the failures."""
    latencies, failures, deadline = defaultdict(list), Counter(), time.monotonic() + seconds

    async def talk(name):
        while time.monotonic() < deadline:
            for call in (api.turn, api.append, api.history):
                began = time.perf_counter()
                try:
                    await call(name, *next(run.pairs))
                except (aiohttp.ClientError, TimeoutError, KeyError) as error:  # A 202 has no "response".
                    failures[f"{call.__name__} {getattr(error, 'status', type(error).__name__)}"] += 1
                latencies[call.__name__].append((time.perf_counter() - began) * 1000)

    await asyncio.gather(*map(talk, names))
    return latencies, failures


@asynccontextmanager
async def _loud(run, url, key, habits):
    """In a process of its own, so that the quiet owner's clock does not run while the loud one's code does."""
    command = [sys.executable, "-m", loud_owner.__name__, url, str(run.scaled(256)), *habits]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            print(key, file=process.stdin, flush=True)
            assert await asyncio.to_thread(process.stdout.readline), "the loud owner did not begin"
            run.processes.add("loud owner", process.pid)
            yield
            assert process.poll() is None, "the loud owner ended early"
            run.processes.remove("loud owner")
            statuses, _ = await asyncio.to_thread(process.communicate, timeout=60)
            say(f"  the loud owner's replies: {statuses.strip()}")
        finally:
            process.kill()
