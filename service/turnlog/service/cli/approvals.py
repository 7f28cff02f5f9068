"""Commands that list approvals and decide them."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnlog.service.cli.command import Invocation, Owner, command
from turnlog.service.cli.conversations import Limit

if TYPE_CHECKING:
    from rich.text import Text

    from turnlog.service.app.approvals import Approval

commands = typer.Typer()
ApprovalId = Annotated[str, typer.Argument(help="As `turnlog approvals` lists it, such as c1.2.")]
Reason = Annotated[str, typer.Option(help="The agent is told, and may repeat it.")]
By = Annotated[str | None, typer.Option(help="Who decides, for the log. By default, the owner.")]
Wait = Annotated[bool, typer.Option(help="Wait for the agent to carry on, and print its answer.")]


class Status(StrEnum):
    pending = "pending"
    approved = "approved"
    rejected = "rejected"
    expired = "expired"
    cancelled = "cancelled"
    copied = "copied"
    all = "all"


@command(commands)
async def approvals(
    invocation: Invocation,
    conversation: Annotated[str | None, typer.Argument(help="By default, all.")] = None,
    status: Status = Status.pending,
    limit: Limit = None,
    owner: Owner = None,
) -> None:
    """List what agents wait to have approved, oldest first."""
    from functools import partial

    from turnlog.service.app.pages import every

    filters: dict[str, Any] = {"status": status.value, "conversation_id": conversation}
    is_empty = True
    async with invocation.account(owner) as account:
        async for approval in every(partial(account.approvals, **filters), limit):
            invocation.emit(approval, _described(approval))
            is_empty = False
    if is_empty:
        invocation.say("No approvals." if status is Status.all else f"No {status.value} approvals.")


@command(commands)
async def approve(
    invocation: Invocation,
    approval: ApprovalId,
    reason: Reason = "",
    by: By = None,
    wait: Wait = False,
    owner: Owner = None,
) -> None:
    """Let the agent do what it asked to, once."""
    await _decide(invocation, approval, owner, wait, decision="approve", reason=reason, actor=by)


@command(commands)
async def reject(
    invocation: Invocation,
    approval: ApprovalId,
    reason: Reason = "",
    by: By = None,
    wait: Wait = False,
    owner: Owner = None,
) -> None:
    """Have the agent carry on without doing what it asked to."""
    await _decide(invocation, approval, owner, wait, decision="reject", reason=reason, actor=by)


async def _decide(invocation: Invocation, approval_id: str, owner: str | None, wait: bool, **decision: Any) -> None:
    from turnlog.service.cli import display

    async with invocation.account(owner) as account:
        decided = await account.decide(approval_id, **decision)
        invocation.emit(decided, _described(decided))
        if wait and decided.resumed_as:
            item = await account.wait(decided.resumed_as)
            invocation.emit(item, display.answer(item))
            if item.status != "answered":
                raise typer.Exit(1)


def _described(approval: "Approval") -> "Text":
    from rich.text import Text

    from turnlog.service.cli.display import brief, clock, plain

    about = [clock(approval.requested_at), brief(approval.owner), brief(approval.agent)]
    if approval.decided_by:
        state = f"{approval.status} by {approval.decided_by}" + (f": {approval.reason}" if approval.reason else "")
        state += f"; carries on as {approval.resumed_as}" if approval.resumed_as else ""
    elif approval.status == "pending":
        state = f"the {approval.decider} must decide"
        state += f" by {clock(approval.expires_at)}" if approval.expires_at else ""
    else:
        state = approval.status
    lines = [Text.assemble((approval.approval_id, "cyan"), "  ", ("  ".join(about), "dim"), "  ", plain(state))]
    lines += [Text(f"> {brief(approval.input, 200)}", "bold")] if approval.input else []
    # Whole, and with every invisible character escaped: this is what the decision is bound to.
    lines += [Text(f"  {plain(call.tool)} {json.dumps(call.arguments)}") for call in approval.calls]
    lines += [Text(f"  (arguments withheld) {approval.withheld}", "yellow")] if approval.withheld else []
    return Text("\n").join([*lines, Text()])
