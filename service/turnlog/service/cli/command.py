"""What every command shares: the flags for finding the store, `--json`, and how errors end it."""

import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from turnlog.events.domain.errors import Refused, TurnlogError

if TYPE_CHECKING:
    from rich.console import Console

    from turnlog.service.app.account import Account
    from turnlog.service.app.backend import Backend
    from turnlog.service.settings import Settings

T = TypeVar("T")
Owner = Annotated[str | None, typer.Option(help="Act as this owner. By default, as an operator who sees all.")]
MinScore = Annotated[float | None, typer.Option(help="Only turns whose feedback has at least this score.")]
MaxScore = Annotated[float | None, typer.Option(help="Only turns whose feedback has at most this score.")]
Attribute = Annotated[list[str] | None, typer.Option(help="Only turns with this KEY=VALUE attribute. Repeatable.")]

_SHARED = {
    "kafka": "Kafka's host:port. By default, that of a running `turnlog up`.",
    "opensearch": "OpenSearch's URL.",
    "prefix": "Of the topics, groups and indices.",
    "home": "The folder of the local servers.",
}


class Invocation:
    """One run of a command: the flags that every command takes, and how it prints."""

    def __init__(self, as_json: bool, flags: dict[str, Any]) -> None:
        self.as_json = as_json
        self._flags = flags
        self._has_warned = False

    def settings(self, **flags: Any) -> "Settings":
        import structlog

        from turnlog.service.logs import configure_logging
        from turnlog.service.settings import load_settings, unknown_variables

        settings = load_settings(**self._flags, **flags)
        configure_logging(settings.log_level)
        if not self._has_warned:
            self._has_warned = True
            for warning in unknown_variables(settings):
                structlog.get_logger().warning(warning)
        return settings

    @asynccontextmanager
    async def backend(self) -> AsyncIterator["Backend"]:
        from turnlog.service.app.backend import Backend

        backend = Backend(self.settings())
        try:
            yield backend
        finally:
            await backend.close()

    @asynccontextmanager
    async def account(self, owner: str | None = None) -> AsyncIterator["Account"]:
        from turnlog.service.app.account import Account

        async with self.backend() as backend:
            yield Account(backend, owner)

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        # Nothing is read as markup, so that users' text stays text.
        return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)

    def emit(self, data: Any, readable: Any = None) -> None:
        """One result: with --json as a line of JSON, and otherwise as `readable`."""
        if self.as_json:
            fields = data.model_dump(mode="json") if hasattr(data, "model_dump") else data
            print(json.dumps(fields, default=str), flush=True)
        elif readable is not None:
            self.say(readable)

    def say(self, readable: Any) -> None:
        """For people only."""
        if not self.as_json:
            self.console.print(readable, soft_wrap=not hasattr(readable, "columns"))


def command(commands: typer.Typer, name: str | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function, async or not, whose first parameter is the `Invocation`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def invoke(as_json: bool, **arguments: Any) -> None:
            invocation = Invocation(as_json, {flag: arguments.pop(flag) for flag in _SHARED})
            try:
                if inspect.iscoroutine(result := function(invocation, **arguments)):
                    run_loop(result)
            except TurnlogError as error:
                code = f" ({error.code})" if isinstance(error, Refused) else ""
                print(f"turnlog: {error}{code}", file=sys.stderr)
                raise typer.Exit(1) from None
            except KeyboardInterrupt:
                raise typer.Exit(130) from None
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

        shared = [_option("as_json", bool, False, "--json", help="Print one JSON object a line.")]
        shared += [_option(flag, str | None, None, help=text) for flag, text in _SHARED.items()]
        parameters = [*list(inspect.signature(function).parameters.values())[1:], *shared]
        invoke.__dict__["__signature__"] = inspect.Signature(parameters)
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        commands.command(name or function.__name__, help=inspect.getdoc(function))(invoke)
        return function

    return register


def _option(name: str, kind: Any, default: Any, *spellings: str, help: str) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(*spellings, help=help)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def run_loop(work: Coroutine[Any, Any, T]) -> T:
    import asyncio
    import gc

    # Events are many small objects without cycles. At its default pace the collector walks them again and again.
    gc.set_threshold(50_000, 10, 10)
    try:
        from uvloop import new_event_loop
    except ModuleNotFoundError:
        return asyncio.run(work)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)


def local_time(time: datetime | None) -> datetime | None:
    try:
        return time and time.astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter("--since or --until is out of range") from None


def json_option(name: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{name} is not JSON: {error}") from None
