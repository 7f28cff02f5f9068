"""Questions as OpenAI's Responses API has them: in a conversation, after an earlier one, or on their own."""

import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import reduce
from typing import Any, Literal

from turnlog.agents.generation.options import GENERATION
from turnlog.events.domain import model as m
from turnlog.events.domain.approvals import ApprovalCall
from turnlog.events.domain.errors import Conflict, NotFound
from turnlog.events.domain.items import Item
from turnlog.events.domain.receipts import Receipt
from turnlog.events.domain.transcript import Interaction, begun_by, changed_by
from turnlog.events.log.live import Drafts
from turnlog.service.app.account import Account
from turnlog.service.app.attachments import Allowance, without_files
from turnlog.service.app.customers import RESPONSE_LABEL
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import QuestionOptions, Wait
from turnlog.service.app.resends import NameTaken, Resends, Sending

_SHOWN_TO_CUSTOMERS = ("in_conversation", "previous_response_id", "background")
_CANCEL_SECONDS = 10
_MOST_CONFLICTS = 10


@dataclass(frozen=True)
class Response:
    """A question and whatever has come of it, as its reader may see them."""

    asked: Interaction
    """As it began."""
    turn: Interaction
    request: Mapping[str, m.Json] = field(default_factory=dict)
    """The parameters that it was asked with."""
    calls: tuple[ApprovalCall, ...] = ()
    """Those for which it asks the reader's approval."""
    is_queued: bool = False
    resumes: str = ""
    """The approval whose decision caused it."""


Updates = AsyncGenerator[Drafts | Response]
"""A response's fragments from the first, and last the response with its outcome."""


@dataclass(frozen=True)
class Asking:
    """A question that is yet to be given its place."""

    text: str
    question: QuestionOptions
    label: Mapping[str, m.Json] = field(default_factory=dict)
    """The parameters that only the reply repeats."""

    def begun(self, conversation_id: str, number: int, owner: str, time: datetime | None = None) -> Response:
        """Made of what was sent, which saves reading it back."""
        question, options = self.question, self.question.get("options") or {}
        event = m.QuestionAsked(
            conversation_id=conversation_id,
            number=number,
            owner=owner,
            occurred_at=time or datetime.now(UTC),
            text=self.text,
            agent=question.get("agent") or "",
            attributes=question.get("attributes"),
        )
        asked = begun_by(event).model_copy(update={"items": tuple(question.get("items") or ())})
        return Response(asked, asked, {**self.label, **options.get(GENERATION, {})})


def _labelled(label: Mapping[str, m.Json]) -> dict[str, str]:
    return {RESPONSE_LABEL: json.dumps(label, ensure_ascii=False, separators=(",", ":"))} if label else {}


async def ask_at(
    account: Account, asking: Asking, conversation_id: str, wait: Wait | None, is_own: bool = True, **write: Any
) -> Response:
    """With no `wait`, it returns once the question is stored. Unless `is_own`, a duplicate raises `NameTaken`."""
    question: dict[str, Any] = {**asking.question, **write, "extensions": _labelled(asking.label)}
    receipts: list[Receipt] = []

    async def stored(receipt: Receipt) -> None:
        if receipt.status == "duplicate" and not is_own:
            raise NameTaken
        receipts.append(receipt)
        if wait and wait.on_stored:
            await wait.on_stored(receipt)

    turn = None
    try:
        if wait:
            turn = await account.ask_with(replace(wait, on_stored=stored), conversation_id, asking.text, **question)
        else:
            await stored(await account.store_question(conversation_id, asking.text, **question))
    except NotFound:
        # A conversation that is named after a like request has been deleted since.
        if not (is_own or receipts) and conversation_id.endswith(write["event_id"]):
            raise NameTaken from None
        raise
    (receipt,) = receipts
    response = asking.begun(conversation_id, receipt.number, receipt.owner, receipt.occurred_at)
    if receipt.status == "duplicate":
        response = await read(account, receipt.interaction_id)
    return await with_turn(account, response, turn) if turn else replace(response, is_queued=receipt.ahead > 0)


async def respond(
    account: Account, resends: Resends, sending: Sending, asking: Asking, conversation_id: str, wait: Wait | None
) -> Response:
    """In a conversation or, with none named, in a new one."""

    async def write(name: str, is_own: bool) -> Response:
        return await ask_at(account, asking, conversation_id or name, wait, is_own, event_id=name)

    return await resends.once(account, sending, lambda name: [conversation_id or name], write)


async def read(account: Account, interaction_id: str) -> Response:
    conversation_id, number = await account.locate(interaction_id)
    head, reader = await account.head(conversation_id), account.backend.store.reader
    # A question that carries on after a decision is the store's own, and follows the event that asked for it.
    numbers = head.events_of([number])
    events = await reader.events(conversation_id, [number - 1, *numbers]) if numbers else []
    if not events or not isinstance(event := events[1], m.QuestionAsked):
        raise NotFound("not_found", "there is no such response")
    before, _, *changes = events
    decided = before if isinstance(before, m.ApprovalDecided) else None
    request = _label_of(decided or event)
    if isinstance(event.options, dict) and isinstance(generation := event.options.get(GENERATION), dict):
        request |= generation
    if account.is_customer:
        request = {name: request[name] for name in _SHOWN_TO_CUSTOMERS if name in request}
    asked, turn = await account.screened([begun := begun_by(event), reduce(changed_by, changes, begun)])
    is_queued = any(each.number == number for each in head.queue[1:])
    (asked,), resumes = await account.whole([asked]), decided.approval_id if decided else ""
    return replace(
        await with_turn(account, Response(asked, asked, request, resumes=resumes), turn), is_queued=is_queued
    )


def _label_of(event: m.Event) -> dict[str, m.Json]:
    """One that cannot be read counts as none, since any service may have written it."""
    with suppress(ValueError, RecursionError):
        if isinstance(label := json.loads(event.extensions.get(RESPONSE_LABEL, "{}")), dict):
            return label
    return {}


async def with_turn(account: Account, response: Response, turn: Interaction) -> Response:
    (turn,) = await account.whole([turn])
    return replace(response, turn=turn, calls=await calls_of(account, turn), is_queued=False)


async def calls_of(account: Account, turn: Interaction) -> tuple[ApprovalCall, ...]:
    """Those that a turn asks approval for. A customer is not shown what staff decide."""
    if turn.approval is None or (account.is_customer and turn.approval.decider == "staff"):
        return ()
    return (await account.approval(turn.interaction_id)).calls


async def concluded(account: Account, response: Response, wait: Wait) -> Response:
    if response.turn.status != "pending":
        return response
    return await with_turn(account, response, await account.wait(response.turn.interaction_id, timeout=wait.seconds))


async def updates(account: Account, response: Response) -> Updates:
    """One that had ended may have been amended since. Its fragments would then show text that was taken out."""
    held: Drafts = []
    async with aclosing(account.answering(response.asked)) as followed:
        async for update in followed:
            if response.turn.status == "pending":
                yield await with_turn(account, response, update) if isinstance(update, Interaction) else update
            elif not isinstance(update, Interaction):
                held += update
            else:
                yield held if update.response == response.turn.response else []
                yield response


async def resume(
    account: Account, paused: Response, decision: Literal["approve", "reject"], reason: str, label: Mapping[str, m.Json]
) -> Response:
    """The response that carries on after the decision. If that very decision was taken before, it is that one's."""
    approval_id, wanted = paused.turn.interaction_id, {"approve": "approved", "reject": "rejected"}[decision]
    state = paused.turn.approval
    if not (state and state.status == wanted and state.resumed_as):
        try:
            state = await account.decide(approval_id, decision, reason=reason, extensions=_labelled(label))
        except Conflict:
            if (state := await account.approval(approval_id)).status != wanted or not state.resumed_as:
                raise
    assert state.resumed_as
    return await read(account, state.resumed_as)


async def cancel(account: Account, interaction_id: str) -> Response:
    """A second call gives the same. An answer on its way may still win."""
    response = await read(account, interaction_id)
    if response.turn.status == "pending":
        with suppress(Conflict):
            await account.cancel(interaction_id)
        return await concluded(account, response, Wait(account.backend.settings.cancel_grace_seconds + _CANCEL_SECONDS))
    if response.turn.status != "cancelled":
        raise FieldRefused("already_closed", "the response has ended, and cannot be cancelled", "response_id")
    return response


async def remove(account: Account, interaction_id: str) -> None:
    """Hide it. A conversation that was made for it alone is erased."""
    response = await read(account, interaction_id)
    for _ in range(_MOST_CONFLICTS):
        head = await account.head(response.turn.conversation_id)
        if response.request.get("in_conversation") is not False or head.num_interactions != 1:
            await account.retract(interaction_id)
            return
        # Steps and notes may still be arriving, and they are no reason to leave it in the log.
        with suppress(Conflict):
            await account.delete(head.conversation_id, expected_version=head.version)
            return
    raise Conflict("busy", "the conversation keeps changing; try again")


async def earlier_turns(
    account: Account, conversation_id: str, through: int | None, most: int, *, with_files: bool
) -> list[Interaction]:
    """The last that were answered or recorded, up to a number, oldest first and whole."""
    found, allowance = list[Interaction](), Allowance("the earlier turns")
    async with aclosing(account.turns_from(conversation_id, through, newest_first=True)) as turns:
        async for turn in turns:
            if len(found) == most:
                break
            if turn.status in ("answered", "recorded"):
                found.append(await account.gathered(turn if with_files else without_files(turn), allowance))
    return found[::-1]


def with_history(asking: Asking, history: Sequence[Item], own: Sequence[Item]) -> Asking:
    """`own` are the question's items, for when it was to be asked as plain text."""
    if not history:
        return asking
    question: QuestionOptions = {**asking.question, "items": [*history, *own], "attachments": ()}
    return replace(asking, question=question)
