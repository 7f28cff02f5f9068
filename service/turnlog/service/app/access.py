"""Letting customers in, and the record of where staff have been."""

from collections.abc import Sequence

from turnlog.events.domain.errors import Refused
from turnlog.events.log.accesses import StaffAccess
from turnlog.projector.queries.pages import Page, check_page_size, make_token, read_token
from turnlog.service.app.authorisation import Authorisation
from turnlog.service.app.tokens import USUAL_SECONDS, Token, Tokens

_PURPOSE = "accesses"


class AccessControl(Authorisation):
    """The use cases that are about access itself."""

    async def customer_token(
        self, owner: str, groups: Sequence[str] = (), *, expires_in: float = USUAL_SECONDS
    ) -> Token:
        """A token with which a browser calls the HTTP API as this customer, for `expires_in` seconds.

        From the first one on, the API serves nobody who has not signed in.
        """
        if self.owner is not None:
            raise Refused("forbidden", "only a client with no owner mints tokens")
        groups = (groups,) if isinstance(groups, str) else groups
        return await Tokens((await self.backend.open()).config).mint(owner, groups, expires_in)

    async def accesses(
        self,
        *,
        staff: str | None = None,
        owner: str | None = None,
        conversation_id: str | None = None,
        max_results: int = 100,
        next_token: str | None = None,
    ) -> Page[StaffAccess]:
        """What staff did in others' conversations, newest first. An operator sees all, and staff their own."""
        if not (self.is_operator or (self.is_staff and staff in (None, self.actor))):
            raise Refused("forbidden", "staff list their own accesses, and only an operator lists anyone's")
        check_page_size(max_results)
        given = {"staff": staff if self.is_operator else self.actor, "owner": owner, "conversation_id": conversation_id}

        def is_wanted(access: StaffAccess) -> bool:
            return all(value in (None, getattr(access, name)) for name, value in given.items())

        before = None if next_token is None else read_token(next_token, _PURPOSE, int)[0]
        found, before = await (await self.backend.open()).accesses.newest(is_wanted, max_results, before)
        return Page(items=found, next_token=None if before is None else make_token(_PURPOSE, before))
