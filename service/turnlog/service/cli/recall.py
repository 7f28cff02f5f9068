"""The command for recall."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.service.cli.command import Invocation, Owner, command, local_time

if TYPE_CHECKING:
    from rich.text import Text

    from turnlog.projector.queries.recall import RecalledHit

commands = typer.Typer()


@command(commands)
async def recall(
    invocation: Invocation,
    query: Annotated[str, typer.Argument(help="A question, or some words.")],
    conversation: Annotated[str | None, typer.Option(help="Only in this conversation.")] = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 5,
    owner: Owner = None,
) -> None:
    """Find what was said about something, in any conversation, with the turns around it."""
    async with invocation.account(owner) as account:
        page = await account.recall(
            query, max_results=limit, conversation_id=conversation, since=local_time(since), until=local_time(until)
        )
    for hit in page.items:
        fields = hit.model_dump(mode="json")
        invocation.emit(fields.pop("interaction") | fields, _readable(hit))
    if not page.items:
        invocation.say("Nothing was found.")


def _readable(hit: "RecalledHit") -> "Text":
    from rich.text import Text

    from turnlog.service.cli import display

    previous, following = (
        [Text(f"> {display.brief(item.input)}\n  {display.brief(item.response)}", "dim")] if item else []
        for item in (hit.previous, hit.next)
    )
    heading = Text.assemble(display.heading(hit.interaction), "  ", display.brief(hit.conversation_name))
    return Text("\n").join([heading, *previous, *display.matched_lines(hit), *following, Text()])
