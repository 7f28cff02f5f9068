"""An answer printed as it is written, and the conversation loop of `turnlog chat`."""

import asyncio
import contextlib
import secrets
import sys

from rich.text import Text

from turnlog.events.domain.errors import NotFound, Refused, TurnlogError
from turnlog.events.domain.model import Outcome
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction
from turnlog.events.log.live import Discard, Fragment
from turnlog.service.app.account import Account
from turnlog.service.cli import display
from turnlog.service.cli.command import Invocation

_TURNS_RECALLED = 5
_PATIENCE = 600.0


async def print_notice(account: Account, asked: Receipt) -> None:
    if notice := await account.notice(asked):
        print(display.plain(f"turnlog: {asked.interaction_id} is stored, but {notice}"), file=sys.stderr, flush=True)


async def stream_answer(invocation: Invocation, account: Account, asked: Receipt, timeout: float) -> Interaction:
    console, shown = invocation.console, ""
    await print_notice(account, asked)
    async with await account.watch(asked.conversation_id, position=str(asked.number), idle_timeout=timeout) as updates:
        async for item, _ in updates:
            if getattr(item, "question_id", None) != asked.event_id:
                continue
            if isinstance(item, Outcome):
                break
            if isinstance(item, Fragment) and not invocation.as_json:
                shown += item.text
                console.print(display.plain(item.text), end="", soft_wrap=True)
            elif isinstance(item, Discard):
                shown = ""
                invocation.say(Text("\n(that attempt was given up)", "yellow"))
    if shown:
        console.print()
    done = await account.outcome_after(asked, timeout)
    rest = display.answer(done, with_text=done.response.strip() != shown.strip())
    invocation.emit(done, rest or None)
    return done


def chat(invocation: Invocation, conversation_id: str | None, agent: str | None, owner: str | None) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  Gives input() line editing.

    name, stack = conversation_id or f"chat-{secrets.token_hex(3)}", contextlib.AsyncExitStack()
    with asyncio.Runner() as runner:
        try:
            account = runner.run(stack.enter_async_context(invocation.account(owner)))
            runner.run(_recall(invocation, account, name))
            invocation.say(Text(display.plain(f"Conversation {name}. Ctrl-C cancels an answer; Ctrl-D leaves."), "dim"))
            while (text := _read_line()) is not None:
                if text.strip():
                    _turn(runner, invocation, account, name, text, agent)
        finally:
            runner.run(stack.aclose())


def _read_line() -> str | None:
    try:
        return input("\n> " if sys.stdin.isatty() else "")
    except EOFError:
        return None


async def _recall(invocation: Invocation, account: Account, name: str) -> None:
    try:
        latest = await account.history(name, max_results=_TURNS_RECALLED, newest_first=True)
    except NotFound as error:
        if error.code != "not_found":
            raise
    else:
        for item in reversed(latest.items):
            invocation.say(display.interaction(item))


def _turn(
    runner: asyncio.Runner, invocation: Invocation, account: Account, name: str, text: str, agent: str | None
) -> None:
    try:
        asked = runner.run(account.store_question(name, text, agent=agent))
        try:
            runner.run(stream_answer(invocation, account, asked, _PATIENCE))
        except KeyboardInterrupt:
            with contextlib.suppress(Refused):
                runner.run(account.cancel(asked.interaction_id))
                invocation.say(Text("\n(cancelled)", "yellow"))
    except TurnlogError as error:
        print(f"turnlog: {error}", file=sys.stderr)
