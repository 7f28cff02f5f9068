"""Listing approvals, and deciding them. Only the listing needs the indices."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Self, Unpack, get_args

from pydantic import Field

from turnlog.events.domain import model as m
from turnlog.events.domain.approvals import ApprovalCall, ApprovalState, Decider, request_of
from turnlog.events.domain.errors import Conflict, NotFound, Refused
from turnlog.events.domain.transcript import Interaction
from turnlog.events.tasks import all_of
from turnlog.projector.queries.approvals import ApprovalFilters
from turnlog.projector.queries.pages import Page
from turnlog.service.app.errors import FieldRefused, after_commit
from turnlog.service.app.rights import EVERYONE
from turnlog.service.app.writes import WriteOptions, Writes

Status = Literal["pending", "approved", "rejected", "expired", "cancelled", "copied", "all"]
_ENDINGS = {
    "approved": "was already approved",
    "rejected": "was already rejected",
    "expired": "has expired",
    "cancelled": "was cancelled",
    "copied": "is a copy, made by a fork or an import; only the original can be decided",
}


class Approval(ApprovalState):
    """What an agent has asked leave to do, and what has become of that."""

    calls: tuple[ApprovalCall, ...] = Field(description="One decision covers them all.")
    conversation_id: str
    owner: str
    agent: str
    input: str = Field(description="What was asked in that turn. Empty if the turn carried on from a decision.")
    response: str = Field(description="What the customer was told.")
    withheld: str | None = Field(None, description="Why the arguments are hidden from this reader, if they are.")


class Approvals(Writes):
    """The use cases on approvals. A customer has only those that are theirs to decide."""

    async def approvals(
        self,
        *,
        status: Status = "pending",
        decider: Decider | None = None,
        conversation_id: str | None = None,
        max_results: int = 100,
        next_token: str | None = None,
    ) -> Page[Approval]:
        """Oldest first. Staff get those of all the owners whom they serve."""
        _check_choice("status", status, get_args(Status))
        _check_choice("decider", decider or "staff", get_args(Decider))
        if self.is_customer and decider == "staff":
            self.require_staff()
        owner, decider = None if self._serves else self.owner, "customer" if self.is_customer else decider
        filters = ApprovalFilters(None if status == "all" else status, decider, owner, conversation_id)
        queries, now, items = await self.backend.queries(), datetime.now(UTC), list[Interaction]()
        while True:
            page = await queries.approvals(filters, now, max_results - len(items), next_token)
            served = await self._within_reach(page.items)
            items, next_token = items + served, page.next_token
            if next_token is None or len(served) == len(page.items):
                break
        await self.record_listing("list approvals", {item.conversation_id: item.owner for item in items})
        return Page(items=await self._shown(items, now), next_token=next_token)

    async def approval(self, approval_id: str) -> Approval:
        """Its id is that of the interaction which asked for it."""
        view, item = await self._reached(approval_id, "read approval")
        return (await view._shown([item], datetime.now(UTC)))[0]

    async def decide(
        self,
        approval_id: str,
        decision: Literal["approve", "reject"],
        *,
        reason: str = "",
        actor: str | None = None,
        **write: Unpack[WriteOptions],
    ) -> Approval:
        """The first decision stands, and the agent carries on as `resumed_as`. Any later one raises `Conflict`.

        A client with no owner may name who decided, as `actor`.
        """
        _check_choice("decision", decision, ("approve", "reject"))
        if actor and self.owner is not None:
            raise Refused("forbidden", "only a client with no owner may decide in another's name")
        view, item = await self._reached(approval_id, "decide approval")
        assert item.approval
        if item.approval.decider == "staff":
            self.require_staff()
        fields = {"approval_id": approval_id, "decision": decision, "reason": reason, "actor": actor or self.actor}
        try:
            receipt = await view.write(m.ApprovalDecided, conversation_id=item.conversation_id, **fields, **write)
        except Conflict as error:
            if error.code != "already_closed":
                raise
            status = (await view.approval(approval_id)).status
            raise Conflict(error.code, f"the approval {_ENDINGS.get(status, 'has expired')}") from None
        with after_commit(receipt):
            return await view.approval(approval_id)

    async def _reached(self, approval_id: str, action: str) -> tuple[Self, Interaction]:
        view = await self.reach_interaction(approval_id, action)
        conversation_id, number = await view.locate(approval_id)
        item = await view._unscreened(await view.head(conversation_id), number)
        if item.approval is None:
            raise NotFound("not_found", "there is no such approval: that interaction asked for none")
        if self.is_customer and item.approval.decider == "staff":
            self.require_staff()
        return view, item

    async def _within_reach(self, items: Sequence[Interaction]) -> list[Interaction]:
        """Staff who serve some groups: only a conversation's head says whether its owner is in one."""
        if not self._serves or EVERYONE in self._serves:
            return list(items)
        served: set[str] = set()

        async def look_at(conversation_id: str) -> None:
            with suppress(NotFound):
                if self.serves(await self.backend.store.reader.head(conversation_id)):
                    served.add(conversation_id)

        await all_of(map(look_at, {item.conversation_id for item in items}))
        return [item for item in items if item.conversation_id in served]

    async def _shown(self, items: Sequence[Interaction], now: datetime) -> list[Approval]:
        """Arguments may quote documents, so they are withheld whenever the answer is."""
        screened = list(items)
        if self.owner is not None and any(item.sources for item in items):
            screened = await self.backend.access.screen(items, self.reader)
        return [_approval(item, shown, now) for item, shown in zip(items, screened, strict=True)]


def _approval(item: Interaction, shown: Interaction, now: datetime) -> Approval:
    request = request_of(item)
    assert item.approval
    assert request
    calls = tuple(ApprovalCall(tool=call.tool) for call in request.calls) if shown.withheld else request.calls
    about = {name: getattr(shown, name) for name in Approval.model_fields.keys() & Interaction.model_fields}
    return Approval(**dict(item.approval) | about | {"status": item.approval.status_at(now), "calls": calls})


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise FieldRefused("invalid_field", f"{name} must be one of {', '.join(choices)}", name)
