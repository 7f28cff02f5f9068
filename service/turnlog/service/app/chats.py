"""Keeping a front end's chat as a conversation, although it sends its whole history each time.

Where that history parts from what is stored, as after an edit, it goes on in a fork. A fork is named after the chat and
the history up to that point, so any process finds it again from the next request alone.
"""

from collections.abc import Sequence
from contextlib import aclosing
from typing import NamedTuple

from turnlog.events.domain.errors import NotFound, Refused
from turnlog.events.domain.transcript import Interaction
from turnlog.events.tasks import all_of
from turnlog.service.app import chat_matching as matching
from turnlog.service.app import responses
from turnlog.service.app.account import Account
from turnlog.service.app.attachments import Allowance, without_files
from turnlog.service.app.chat_matching import Exchange
from turnlog.service.app.questions import Wait
from turnlog.service.app.resends import name_of
from turnlog.service.app.responses import Asking, Response

_MOST_BRANCHES = 200
_WRITES_AT_ONCE = 64


class _Branch(NamedTuple):
    conversation_id: str
    turns: list[Interaction]
    """Those that the client knows of."""
    version: int = 0
    last: Interaction | None = None
    """The last of all."""
    failed: frozenset[tuple[str, ...]] = frozenset()
    """The questions that failed."""

    def without_failures(self, earlier: Sequence[Exchange]) -> list[Exchange]:
        """A client keeps the message that got no answer."""
        return [each for each in earlier if each.answer or each.question not in self.failed]


class _Request(NamedTuple):
    asked: Exchange
    name: str
    """How its question's event id begins. It differs for another agent, or another image with the same words."""
    is_retry: bool


async def ask_in_chat(
    account: Account, chat_id: str, given: Sequence[Exchange], asking: Asking, wait: Wait | None, *, is_retry: bool
) -> Response | None:
    """`given` ends with the question. None if that is a prompt about the chat, which is no turn of it."""
    # What the assistant said before the first question is the front end's own greeting.
    *earlier, asked = [each for each in given if each.asked]
    branch = await _read(account, chat_id) or _Branch(chat_id, [])
    if not earlier and any(matching.quotes(asked, turn) for turn in (*branch.turns[:1], *branch.turns[-1:])):
        return None
    request = _Request(asked, name_of(chat_id, asked, asking.question.get("agent")), is_retry)
    while True:
        earlier = branch.without_failures(earlier)
        if repeated := _repeated(branch, earlier, request):
            response = await responses.read(account, repeated.interaction_id)
            return await responses.concluded(account, response, wait) if wait else response
        known, kept = matching.overlap(earlier, branch.turns)
        if kept == len(branch.turns):
            break
        branch = await _next_branch(account, chat_id, branch, earlier, request)
    # The same request gives the same ids, so one that is sent twice at once is stored once.
    version = branch.version
    missing = [(name_of(branch.conversation_id, version, place, each), each) for place, each in enumerate(earlier)]
    for start in range(known, len(missing), _WRITES_AT_ONCE):
        await all_of(
            account.record(branch.conversation_id, items=[*each.asked, *each.reply], event_id=name)
            for name, each in missing[start : start + _WRITES_AT_ONCE]
        )
    event_id = f"{request.name}-{name_of(branch.conversation_id, version)}"
    return await responses.ask_at(account, asking, branch.conversation_id, wait, event_id=event_id)


def _repeated(branch: _Branch, earlier: Sequence[Exchange], request: _Request) -> Interaction | None:
    """The turn that an earlier try of this request stored. Otherwise the same question wants a new answer."""
    last = branch.last
    if not (last and (request.is_retry or last.status == "pending") and last.event_id.startswith(request.name)):
        return None
    earlier, before = branch.without_failures(earlier), [turn for turn in branch.turns if turn is not last]
    return last if matching.overlap(earlier, before) == (len(earlier), len(before)) else None


async def _next_branch(
    account: Account, chat_id: str, parent: _Branch, earlier: Sequence[Exchange], request: _Request
) -> _Branch:
    """The fork that has the client's side of the first difference. It is made if there is none."""
    known, kept = matching.overlap(earlier, parent.turns)
    parting = name_of(chat_id, parent.conversation_id, kept, [*earlier, request.asked][known].question)
    for sibling in range(_MOST_BRANCHES):
        name = name_of(parting, sibling)
        try:
            branch = await _read(account, name)
        except NotFound:
            continue
        if branch is None:
            through = parent.turns[kept].number - 1
            await account.fork(parent.conversation_id, name, through=through, event_id=name)
            if branch := await _read(account, name):
                return branch
        elif (
            matching.overlap(branch.without_failures(earlier), branch.turns).stored > kept
            or len(branch.turns) == kept
            or _repeated(branch, earlier, request)
        ):
            return branch
    raise Refused("too_many_forks", f"the chat has {_MOST_BRANCHES} answers to this message, which is the limit")


async def _read(account: Account, conversation_id: str) -> _Branch | None:
    """None if there is no such conversation. Raises `NotFound` for one that was deleted, or is another's."""
    try:
        version = (await account.head(conversation_id)).version
        async with aclosing(account.turns_from(conversation_id, None, newest_first=False)) as found:
            allowance = Allowance("the chat's stored messages")
            turns = [await account.gathered(without_files(turn), allowance) async for turn in found]
    except NotFound as error:
        if error.code == "not_found":
            return None
        raise
    failed = frozenset(matching.exchange_of(turn).question for turn in turns if turn.status == "failed")
    known = list(filter(matching.is_known_to_client, turns))
    return _Branch(conversation_id, known, version, turns[-1] if turns else None, failed)
