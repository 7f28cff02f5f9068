"""Commands that talk to conversations and read them."""

import sys
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from turnlog.service.cli.command import (
    Attribute,
    Invocation,
    MaxScore,
    MinScore,
    Owner,
    command,
    json_option,
    local_time,
)

commands = typer.Typer()
Conversation = Annotated[str, typer.Argument(help="The conversation's id.")]
InteractionId = Annotated[str, typer.Argument(help="An interaction's id, such as c1.2.")]
AgentName = Annotated[str | None, typer.Option(help="Who answers. [default: search]")]
Limit = Annotated[int | None, typer.Option(min=1, help="At most this many.")]


class IfBusy(StrEnum):
    queue = "queue"
    reject = "reject"
    interrupt = "interrupt"


@command(commands)
async def ask(
    invocation: Invocation,
    conversation: Conversation,
    text: Annotated[str, typer.Argument(help="The question, or - to read it from stdin.")],
    agent: AgentName = None,
    index: Annotated[str | None, typer.Option(help="Which documents to search.")] = None,
    prompt: Annotated[str | None, typer.Option(help="Added instructions.")] = None,
    filter: Annotated[str | None, typer.Option(help="JSON: a query that the documents must match.")] = None,
    attributes: Annotated[str | None, typer.Option(help="JSON, kept with the interaction.")] = None,
    attach: Annotated[
        list[Path] | None, typer.Option(exists=True, dir_okay=False, help="A file, up to 20 MiB. May be repeated.")
    ] = None,
    if_busy: Annotated[IfBusy, typer.Option(help="If earlier questions are open.")] = IfBusy.queue,
    event_id: Annotated[str | None, typer.Option(help="Makes a retry harmless.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the answer.")] = True,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait.")] = 120,
    owner: Owner = None,
) -> None:
    """Ask a question, and print its answer. Exits 1 unless it was answered."""
    from functools import partial

    from turnlog.service.app.questions import Wait
    from turnlog.service.cli import attachments, display, terminal_chat

    text = sys.stdin.buffer.read().decode(errors="surrogateescape") if text == "-" else text
    question: dict[str, Any] = {"agent": agent, "index": index, "prompt": prompt, "event_id": event_id}
    question |= {"filter": json_option("--filter", filter), "attributes": json_option("--attributes", attributes)}
    question |= {"if_busy": if_busy.value, "attachments": [attachments.from_file(path) for path in attach or ()]}
    async with invocation.account(owner) as account:
        tell = partial(terminal_chat.print_notice, account)
        if not wait:
            await tell(receipt := await account.store_question(conversation, text, **question))
            stored = receipt.model_dump(mode="json", exclude_defaults=True) | {"interaction_id": receipt.interaction_id}
            invocation.emit(stored, f"Stored as {receipt.interaction_id}")
            return
        if sys.stdout.isatty() and not invocation.as_json:
            receipt = await account.store_question(conversation, text, **question)
            item = await terminal_chat.stream_answer(invocation, account, receipt, timeout)
        else:
            item = await account.ask_with(Wait(timeout, tell), conversation, text, **question)
            invocation.emit(item, display.answer(item))
    if item.status != "answered":
        raise typer.Exit(1)


@command(commands)
def chat(
    invocation: Invocation,
    conversation: Annotated[str | None, typer.Argument(help="Its id. By default, a new one.")] = None,
    agent: AgentName = None,
    owner: Owner = None,
) -> None:
    """Talk in the terminal. Ctrl-C cancels an answer, and Ctrl-D leaves."""
    from turnlog.service.cli import terminal_chat

    terminal_chat.chat(invocation, conversation, agent, owner)


@command(commands)
async def history(
    invocation: Invocation,
    conversation: Conversation,
    limit: Limit = None,
    newest_first: Annotated[bool, typer.Option("--newest-first")] = False,
    as_of: Annotated[int | None, typer.Option(help="As it stood after the event of this number.")] = None,
    events: Annotated[bool, typer.Option("--events", help="The raw events instead.")] = False,
    owner: Owner = None,
) -> None:
    """Print a conversation's interactions, in order."""
    from functools import partial

    from turnlog.events.domain import codec
    from turnlog.service.app.pages import every
    from turnlog.service.cli import display

    async with invocation.account(owner) as account:
        if events:
            printed = 0
            async for event in account.event_range(conversation, as_of, newest_first=newest_first):
                invocation.emit(codec.to_json(event), display.event(event))
                if (printed := printed + 1) == limit:
                    break
            return
        async for item in every(partial(account.history, conversation, newest_first=newest_first, as_of=as_of), limit):
            invocation.emit(item, display.interaction(item))


@command(commands)
async def tail(
    invocation: Invocation,
    conversation: Annotated[str | None, typer.Argument(help="By default, all.")] = None,
    position: Annotated[str | None, typer.Option("--from", help="`start`, or a position that --json gave.")] = None,
    limit: Limit = None,
    idle_timeout: Annotated[float | None, typer.Option(min=0, help="End after this many silent seconds.")] = None,
    owner: Owner = None,
) -> None:
    """Print events as they happen."""
    from turnlog.events.domain import codec
    from turnlog.service.cli import display

    async with invocation.account(owner) as account:
        printed = 0
        async with await account.subscribe(conversation, position=position, idle_timeout=idle_timeout) as deliveries:
            print("Following. Ctrl-C stops.", file=sys.stderr, flush=True)
            async for event, after in deliveries:
                invocation.emit(codec.to_json(event) | {"position": after}, display.event(event))
                if (printed := printed + 1) == limit:
                    break


@command(commands, "list")
async def list_conversations(invocation: Invocation, limit: Limit = None, owner: Owner = None) -> None:
    """List conversations, most recently active first."""
    from turnlog.service.app.pages import every
    from turnlog.service.cli import display

    rows = []
    async with invocation.account(owner) as account:
        async for each in every(account.conversations, limit):
            invocation.emit(each)
            if not invocation.as_json:
                last = display.clock(each.last_interaction_time)
                rows.append(
                    (each.conversation_id, display.brief(each.name, 50), each.owner, each.num_interactions, last)
                )
    headings = ("conversation", "name", "owner", "interactions", "last interaction")
    invocation.say(display.table(headings, rows) if rows else 'There are none yet. Try: turnlog ask c1 "Hello"')


@command(commands)
async def search(
    invocation: Invocation,
    text: Annotated[str, typer.Argument(help="Words to find. With none, the newest interactions.")] = "",
    conversation: str | None = None,
    agent: str | None = None,
    status: Annotated[str | None, typer.Option(help="pending, answered, failed, cancelled or recorded.")] = None,
    flag: Annotated[str | None, typer.Option(help="Such as out_of_plans or no_support.")] = None,
    since: datetime | None = None,
    until: datetime | None = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    attribute: Attribute = None,
    semantic: Annotated[bool, typer.Option("--semantic", help="By meaning too.")] = False,
    limit: Limit = 20,
    owner: Owner = None,
) -> None:
    """Search the history of all conversations."""
    from functools import partial

    from turnlog.service.app.pages import every
    from turnlog.service.cli import display

    filters: dict[str, Any] = {"conversation_id": conversation, "agent": agent, "status": status, "flag": flag}
    filters |= {"min_score": min_score, "max_score": max_score, "attributes": attribute}
    filters |= {"since": local_time(since), "until": local_time(until)}
    hit = None
    async with invocation.account(owner) as account:
        async for hit in every(partial(account.search, text, semantic=semantic, **filters), limit):
            fields = hit.model_dump(mode="json")
            invocation.emit(fields.pop("interaction") | fields, display.hit(hit))
    if hit is None:
        invocation.say("Nothing was found.")


@command(commands)
async def cancel(invocation: Invocation, interaction: InteractionId, owner: Owner = None) -> None:
    """Cancel a running or waiting question."""
    async with invocation.account(owner) as account:
        receipt = await account.cancel(interaction)
    invocation.emit(receipt, f"Asked {interaction} to stop.")


@command(commands)
async def fork(
    invocation: Invocation,
    conversation: Conversation,
    new_id: Annotated[str | None, typer.Argument(help="By default, a random one.")] = None,
    through: Annotated[int | None, typer.Option(help="Copy only the interactions up to this number.")] = None,
    owner: Owner = None,
) -> None:
    """Copy a conversation, to take it another way."""
    from turnlog.service.cli import display

    async with invocation.account(owner) as account:
        receipt = await account.fork(conversation, new_id, through=through)
    invocation.emit(receipt, display.plain(f"Forked as {receipt.conversation_id}"))


@command(commands)
async def trace(invocation: Invocation, interaction: InteractionId, owner: Owner = None) -> None:
    """Draw a turn's plans and tool calls, with timings and tokens."""
    from turnlog.service.cli.trace_tree import drawn

    async with invocation.account(owner) as account:
        traced = await account.trace(interaction)
    invocation.emit(traced, drawn(traced))


@command(commands)
async def delete(
    invocation: Invocation,
    conversation: Annotated[str | None, typer.Argument(help="The conversation's id.")] = None,
    owner: Annotated[str | None, typer.Option(help="Without a conversation: delete all that this owner has.")] = None,
    event_id: Annotated[str | None, typer.Option(help="A retry with the same id spares what is newer.")] = None,
) -> None:
    """Erase a conversation, or all of one owner's, for good."""
    from turnlog.service.cli import display

    if conversation is None and owner is None:
        raise typer.BadParameter("name a conversation, or give --owner")
    async with invocation.account(owner) as account:
        if conversation is None:
            done = await account.delete_owner(owner or "", event_id=event_id)
        else:
            done = await account.delete(conversation, event_id=event_id)
    lines = [f"Deleted {display.counted(done.conversations, 'conversation')}."]
    lines.append(f"The last copy leaves the shared topics by {display.clock(done.erased_by)}.")
    if done.forks is None:
        lines.append("Any forks of it remain; the indices could not list them.")
    elif done.forks:
        lines.append(display.plain(f"These forks hold copies of its text, and remain: {', '.join(done.forks)}"))
    invocation.emit(done, "\n".join(lines))
