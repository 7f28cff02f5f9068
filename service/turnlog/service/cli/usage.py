"""Feedback on answers, and what they cost."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.service.cli.command import Invocation, Owner, command

if TYPE_CHECKING:
    from turnlog.service.app.usage import UsageSum

commands = typer.Typer()


@command(commands)
async def feedback(
    invocation: Invocation,
    interaction: Annotated[str, typer.Argument(help="An interaction's id, such as trip.2.")],
    score: Annotated[float, typer.Option(help="From -1, bad, to 1, good.")],
    comment: str = "",
    owner: Owner = None,
) -> None:
    """Rate an interaction. The latest feedback counts."""
    async with invocation.account(owner) as account:
        receipt = await account.feedback(interaction, score, comment)
    invocation.emit(receipt, f"Rated {interaction}.")


@command(commands)
async def usage(
    invocation: Invocation,
    by: Annotated[
        list[str] | None, typer.Option(help="Any of owner, agent, model and day, with commas. By default, all.")
    ] = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this one's.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's.")] = None,
    since: Annotated[datetime | None, typer.Option(help="In UTC.")] = None,
    until: Annotated[datetime | None, typer.Option(help="In UTC, and not included.")] = None,
) -> None:
    """Sum the tokens that turns used, with their cost where prices are set."""
    from turnlog.service.app.usage import DIMENSIONS
    from turnlog.service.cli import display

    filters: dict[str, Any] = {"owner": owner, "conversation_id": conversation, "agent": agent, "model": model}
    filters |= {"since": since and since.replace(tzinfo=UTC), "until": until and until.replace(tzinfo=UTC)}
    async with invocation.account() as account:
        report = await account.usage(by=by or DIMENSIONS, **filters)
        found = list(report.usage)
        while report.next_token:
            report = await account.usage(by=by or DIMENSIONS, **filters, next_token=report.next_token)
            found += report.usage
    for row in found:
        invocation.emit(row)
    if not found:
        invocation.say("No usage was found.")
        return
    names = [name for name in DIMENSIONS if getattr(found[0], name) is not None]
    rows = [(*(str(getattr(row, name)) for name in names), *_figures(row)) for row in found]
    rows.append(("total", *[""] * (len(names) - 1), *_figures(report.total)))
    invocation.say(display.table((*names, "calls", "prompt tokens", "completion tokens", "cost"), rows))
    if report.unpriced_models:
        invocation.say(display.plain(f"No price is set for: {', '.join(map(repr, report.unpriced_models))}"))


def _figures(row: "UsageSum") -> tuple[str, ...]:
    cost = "" if row.cost is None else f"{row.cost:,.4f}"
    return f"{row.model_calls:,}", f"{row.prompt_tokens:,}", f"{row.completion_tokens:,}", cost
