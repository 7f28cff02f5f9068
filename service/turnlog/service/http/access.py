"""/v1: tokens for customers, and the record of staff's accesses."""

from fastapi import APIRouter
from pydantic import Field

from turnlog.events.domain.model import Frozen
from turnlog.events.log.accesses import StaffAccess
from turnlog.service.app.tokens import LONGEST_SECONDS, USUAL_SECONDS, Token
from turnlog.service.http.context import Body, MaxResults, Minter, User

router = APIRouter(prefix="/v1", tags=["Access"])


class NewToken(Body):
    owner: str = Field(description="The customer, as your own sign-in knows them.")
    groups: list[str] = Field(default_factory=list, description="For documents' readers, and for staff by group.")
    expires_in: float = Field(USUAL_SECONDS, ge=1, le=LONGEST_SECONDS, description="Seconds.")


class Accesses(Frozen):
    accesses: list[StaffAccess]
    next_token: str | None


@router.post("/tokens", status_code=201)
async def mint_token(user: Minter, body: NewToken) -> Token:
    """For a backend's key: a token with which a browser calls as this customer."""
    return await user.shared.authenticator.tokens.mint(body.owner, body.groups, body.expires_in, user.identity.key_id)


@router.get("/accesses")
async def list_accesses(
    user: User,
    staff: str | None = None,
    owner: str | None = None,
    conversation_id: str | None = None,
    max_results: MaxResults = 100,
    next_token: str | None = None,
) -> Accesses:
    """What staff did in others' conversations, newest first. An operator sees all, and staff their own."""
    page = await user.account.accesses(
        staff=staff, owner=owner, conversation_id=conversation_id, max_results=max_results, next_token=next_token
    )
    return Accesses(accesses=page.items, next_token=page.next_token)
