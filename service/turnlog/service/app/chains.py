"""Responses that go on from an earlier one: in its conversation while that ends with it, and otherwise in a fork."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from itertools import takewhile

from turnlog.events.domain.approvals import AWAITING_INPUT
from turnlog.events.domain.errors import Conflict, NotFound, Refused
from turnlog.events.domain.head import Head
from turnlog.events.domain.model import ConversationDeleted
from turnlog.events.tasks import Recent
from turnlog.service.app.account import Account
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.questions import Wait
from turnlog.service.app.resends import NameTaken, Resends, Sending
from turnlog.service.app.responses import Asking, Response, Updates, ask_at, read

_MOST_CONFLICTS = 5


class Chains:
    """Make one for each process. What it remembers only saves reads."""

    def __init__(self, resends: Resends) -> None:
        self._resends = resends
        self._versions: Recent[str, int] = Recent(100_000)
        """By interaction: a version at which its conversation ended with it."""

    def note(self, response: Response) -> Response:
        turn = response.turn
        # With no event between the question and its outcome, no other question came after it.
        if response.request.get("in_conversation") is False and turn.version == turn.number + 1:
            self._versions.put(turn.interaction_id, turn.version)
        return response

    async def noting(self, updates: Updates) -> Updates:
        async with aclosing(updates):
            async for update in updates:
                yield self.note(update) if isinstance(update, Response) else update

    async def respond(
        self, account: Account, sending: Sending, asking: Asking, previous_id: str, wait: Wait | None
    ) -> Response:
        with previous_found():
            source, _ = await account.locate(previous_id)

        async def write(name: str, is_own: bool) -> Response:
            if version := self._versions.get(previous_id):
                self._versions.drop(previous_id)
                # The slow way finds out what has changed since.
                with suppress(Conflict, NotFound):
                    return await ask_at(account, asking, source, wait, is_own, event_id=name, expected_version=version)
            with previous_found():
                previous = await read(account, previous_id)
            return await _respond_after(account, asking, previous, wait, name, is_own, has_key=bool(sending.key))

        return await self._resends.once(account, sending, lambda name: [source, name], write)


@contextmanager
def previous_found() -> Iterator[None]:
    try:
        yield
    except NotFound:
        reason = "previous_response_id names no stored response"
        raise FieldRefused("previous_response_not_found", reason, "previous_response_id") from None


async def _respond_after(
    account: Account, asking: Asking, previous: Response, wait: Wait | None, name: str, is_own: bool, *, has_key: bool
) -> Response:
    """A conversation that the client named itself gains only the responses that name it too, and replies to pauses."""
    last = previous.turn
    # An approval may have been decided elsewhere, and the turn that followed is part of the same response.
    while last.approval and last.approval.resumed_as:
        last = (await read(account, last.approval.resumed_as)).turn
    source, number = last.conversation_id, last.number
    may_extend = not previous.request.get("in_conversation") or AWAITING_INPUT in last.flags
    for _ in range(_MOST_CONFLICTS):
        head = await account.head(source)
        if not (head.events.with_id(name) or (may_extend and await _ends_with(account, head, number))):
            break
        try:
            return await ask_at(account, asking, source, wait, is_own, event_id=name, expected_version=head.version)
        except Conflict as error:
            if error.code != "version_conflict":
                raise
    _check_forkable(account, head, number)
    if not is_own and await account.backend.store.catalog.find(name):
        raise NameTaken
    forked = await account.fork(source, name, through=number, event_id=f"{name}-fork")
    try:
        return await ask_at(account, asking, name, wait, is_own, event_id=name)
    except Refused:
        # Nobody will learn its name. A retry with the same key comes to it again, and needs it.
        if forked.status == "accepted" and not has_key:
            with suppress(Refused):
                await account.write(ConversationDeleted, conversation_id=name, expected_version=forked.version)
        raise


async def _ends_with(account: Account, head: Head, number: int) -> bool:
    """Failures after it do not count: a client that gets an error asks again after the same response."""
    for later in takewhile(lambda each: each > number, head.visible_before()):
        found = await account.backend.store.reader.interactions(head, [later])
        if any(turn.status != "failed" for turn in found):
            return False
    return head.is_visible(number)


def _check_forkable(account: Account, head: Head, number: int) -> None:
    if account.is_customer:
        reason = "going on from that response would fork its conversation, which a customer may not do"
        raise FieldRefused("forbidden", reason, "previous_response_id")
    if any(asked.number == number for asked in head.queue):
        raise Conflict("busy", "the previous response is still in progress")
