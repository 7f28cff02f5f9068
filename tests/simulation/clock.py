"""An event loop on a virtual clock, under which the same seed always gives the same run."""

import asyncio
import functools
import gc
import itertools
import os
import random
import sys
import time
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import UTC, datetime
from unittest import mock

EPOCH = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
# What one turn of the loop costs, so that time passes even for code that never sleeps.
_TURN_SECONDS = 20e-6
_MOST_TURNS = 60_000

owner = ContextVar("owner", default=None)
"""The simulated process that the running code belongs to. It has `tasks`, a dict that is kept as an ordered set."""


class Stuck(Exception):
    """Nothing more can happen, or the code spins without getting anywhere."""


class _Task(asyncio.Task):
    """Hashed by its number rather than its address, so that sets of tasks have the same order in every run."""

    def __init__(self, coroutine, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    """Where a real loop would wait for a socket or a timer, this one moves its clock on."""

    def __init__(self):
        super().__init__()
        self._now = 1000.0
        self._selector = self
        self._turns = 0
        self._task_numbers = itertools.count()
        self.set_task_factory(self._new_task)

    def time(self):
        return self._now

    def wall_time(self):
        return EPOCH + self._now

    def select(self, timeout):
        self._turns += 1
        if timeout is None or self._turns > _MOST_TURNS:
            self._turns = 0
            raise Stuck("everything waits for ever" if timeout is None else f"still busy after {_MOST_TURNS:,} turns")
        self._now += max(timeout, _TURN_SECONDS)
        return ()

    def run_in_executor(self, executor, function, *arguments):
        async def inline():
            return function(*arguments)

        return self.create_task(inline())

    def _new_task(self, loop, coroutine, **options):
        task = _Task(coroutine, next(self._task_numbers), loop=loop, **options)
        if process := options["context"].get(owner) if options.get("context") else owner.get():
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
        return task

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class _LikeDatetime(type):
    def __instancecheck__(cls, value):
        return isinstance(value, datetime)

    def __getattr__(cls, name):
        return getattr(datetime, name)

    def __call__(cls, *arguments, **options):
        return datetime(*arguments, **options)  # noqa: DTZ001


class _VirtualDatetime(metaclass=_LikeDatetime):
    """Stands in for the class `datetime`, whose `now` reads the machine's clock and cannot be patched."""

    @staticmethod
    def now(zone=None):
        return datetime.fromtimestamp(time.time(), zone)


@functools.cache
def _users_of_datetime(modules_loaded):
    ours = [module for name, module in list(sys.modules.items()) if name.startswith("turnlog.")]
    return [module for module in ours if vars(module).get("datetime") is datetime]


def simulate(main, seed=0):
    """Run a coroutine to its end. Every clock is virtual meanwhile, and all randomness comes from the seed."""
    loop = VirtualLoop()
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        entropy = random.Random(f"entropy {seed}").randbytes
        replacements = [
            (time, "monotonic", loop.time),
            (time, "perf_counter", loop.time),
            (time, "time", loop.wall_time),
            (time, "time_ns", lambda: int(loop.wall_time() * 1e9)),
            (os, "urandom", entropy),
            (random, "_urandom", entropy),
            *((module, "datetime", _VirtualDatetime) for module in _users_of_datetime(len(sys.modules))),
        ]
        for holder, name, value in replacements:
            stack.enter_context(mock.patch.object(holder, name, value))
        # The collector closes forgotten generators, at moments that depend on what ran before.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(main)


def simulated(test):
    """Makes an async test run on the virtual clock."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        simulate(test(*arguments, **fixtures))

    return run
