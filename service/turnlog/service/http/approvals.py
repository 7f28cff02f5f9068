"""/v1: listing approvals, and deciding them."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from turnlog.events.domain.approvals import Decider
from turnlog.events.domain.limits import MAX_REASON_CHARS
from turnlog.events.domain.model import Frozen
from turnlog.service.app.approvals import Approval, Status
from turnlog.service.http.context import Anyone, Body, Id, MaxResults, Write

router = APIRouter(prefix="/v1", tags=["Approvals"])


class ApprovalList(Frozen):
    approvals: list[Approval]
    next_token: str | None = None


class NewDecision(Body):
    decision: Literal["approve", "reject"]
    reason: str | None = Field(None, max_length=MAX_REASON_CHARS, description="The agent is told, and may repeat it.")


@router.get("/approvals")
async def list_approvals(
    user: Anyone,
    status: Status = "pending",
    decider: Decider | None = None,
    conversation_id: str | None = None,
    max_results: MaxResults = 100,
    next_token: str | None = None,
) -> ApprovalList:
    """Oldest first. Staff get those of the owners whom they serve, and a customer those that are theirs to decide."""
    page = await user.account.approvals(
        status=status, decider=decider, conversation_id=conversation_id, max_results=max_results, next_token=next_token
    )
    return ApprovalList(approvals=page.items, next_token=page.next_token)


@router.get("/approvals/{approval_id}")
async def get_approval(user: Anyone, approval_id: Id) -> Approval:
    """Its id is that of the interaction which asked for it."""
    return await user.account.approval(approval_id)


@router.post("/approvals/{approval_id}")
async def decide(user: Anyone, approval_id: Id, body: NewDecision, write: Write) -> Approval:
    """The first decision stands, and the agent carries on as `resumed_as`. Any later one gets 409."""
    return await user.account.decide(approval_id, body.decision, reason=body.reason or "", **write)
