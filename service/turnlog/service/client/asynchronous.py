"""The asynchronous client: the part of `Account` that is public, and kept for ever."""

import copy
import functools
from collections.abc import Callable, Coroutine, Sequence
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from turnlog.projector.queries.pages import Page
from turnlog.projector.queries.recall import RecalledHit
from turnlog.service.app.account import Account
from turnlog.service.app.backend import Backend
from turnlog.service.settings import load_settings

P = ParamSpec("P")
T = TypeVar("T")


def _public(
    use_case: Callable[Concatenate[Account, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(use_case)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await use_case(self._account, *args, **kwargs)

    return call


class AsyncClient:
    """A client of the store, for one event loop. It connects when first used; close it, or use `async with`.

    Whatever goes wrong is raised as a `TurnlogError`.
    """

    def __init__(self, *, owner: str | None = None, groups: Sequence[str] = (), **settings: Any) -> None:
        """`settings` override TURNLOG_* variables and turnlog.toml, such as `kafka="host:9092"`.

        With an `owner`, the client sees only that owner's conversations. Without, it sees all, and the
        conversations that it begins belong to the default owner.
        """
        self._backend = Backend(load_settings(**settings))
        self._account = Account(self._backend, owner, groups)

    def as_user(self, owner: str, groups: Sequence[str] = ()) -> Self:
        """A view for one owner, on the same connections. Closing either closes both."""
        view = copy.copy(self)
        view._account = Account(self._backend, owner or "", groups)
        return view

    async def close(self) -> None:
        await self._backend.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def recall(
        self,
        query: str,
        *,
        max_results: int = 20,
        owner: str | None = None,
        conversation_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Page[RecalledHit]:
        """The turns that bear most on the query, best first, each with the turn before it and the one after."""
        return await self._account.recall(
            query, max_results=max_results, owner=owner, conversation_id=conversation_id, since=since, until=until
        )

    create = _public(Account.create)
    ask = _public(Account.ask)
    send = _public(Account.send)
    wait = _public(Account.wait)
    cancel = _public(Account.cancel)
    approvals = _public(Account.approvals)
    approval = _public(Account.approval)
    decide = _public(Account.decide)
    queue = _public(Account.queue)
    claim = _public(Account.claim)
    release = _public(Account.release)
    reply = _public(Account.reply)
    hand_back = _public(Account.hand_back)
    record = _public(Account.record)
    upload = _public(Account.upload)
    download = _public(Account.download)
    submit = _public(Account.submit)
    update = _public(Account.update)
    amend = _public(Account.amend)
    feedback = _public(Account.feedback)
    usage = _public(Account.usage)
    retract = _public(Account.retract)
    clear = _public(Account.clear)
    fork = _public(Account.fork)
    delete = _public(Account.delete)
    delete_owner = _public(Account.delete_owner)
    conversation = _public(Account.conversation)
    conversations = _public(Account.conversations)
    interaction = _public(Account.interaction)
    history = _public(Account.history)
    search = _public(Account.search)
    add_note = _public(Account.add_note)
    notes = _public(Account.notes)
    note = _public(Account.note)
    correct_note = _public(Account.correct_note)
    erase_note = _public(Account.erase_note)
    events = _public(Account.events)
    subscribe = _public(Account.subscribe)
    watch = _public(Account.watch)
    replay = _public(Account.replay)
    customer_token = _public(Account.customer_token)
    accesses = _public(Account.accesses)


def account_of(client: AsyncClient) -> Account:
    """For turnlog's own adapters, which are handed a client and need more than it makes public."""
    return client._account


def reconnected(client: AsyncClient) -> AsyncClient:
    """The same client on connections of its own, as the child of a fork needs."""
    fresh, account = copy.copy(client), client._account
    fresh._backend = Backend(account.backend.settings)
    fresh._account = Account(fresh._backend, account.owner, account.groups)
    return fresh
