"""Progress on stderr: a spinner on a terminal, plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.text import Text

_PLAIN_LINE_SECONDS = 10


def say(message: str) -> None:
    Console(stderr=True).print(Text(message), soft_wrap=True)


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Show one slow step. Yields a function that takes how far it has come."""
    console = Console(stderr=True)
    status = console.status(Text(title)) if console.is_terminal else None
    started = last_line = time.monotonic()

    def report(detail: str) -> None:
        nonlocal last_line
        if status:
            status.update(Text.assemble(title, "  ", (detail, "dim")))
        elif detail and time.monotonic() - last_line > _PLAIN_LINE_SECONDS:
            last_line = time.monotonic()
            say(f"{title}: {detail}")

    if not status:
        say(f"{title} ...")
    with status or nullcontext():
        yield report
    say(f"{title}: done in {time.monotonic() - started:.0f} s")
