"""API keys, customers' tokens, and the record of staff's accesses."""

from enum import StrEnum
from typing import Annotated

import typer

from turnlog.service.cli.command import Invocation, command

commands = typer.Typer()
keys = typer.Typer(help="Make and revoke API keys.", no_args_is_help=True)
commands.add_typer(keys, name="keys")


class Role(StrEnum):
    user = "user"
    customer = "customer"
    staff = "staff"
    backend = "backend"


@command(keys)
async def create(
    invocation: Invocation,
    owner: Annotated[str, typer.Argument(help="Whose conversations it opens.")],
    group: Annotated[list[str] | None, typer.Option(help="For documents' readers, and for staff. Repeatable.")] = None,
    operator: Annotated[bool, typer.Option("--operator", help="May see the status and change templates.")] = False,
    role: Annotated[
        Role,
        typer.Option(help="A customer may do least. Staff read and answer others. A backend mints customers' tokens."),
    ] = Role.user,
    serves: Annotated[
        list[str] | None,
        typer.Option(help="For staff: a group whose conversations they reach, or *. By default their own, or all."),
    ] = None,
) -> None:
    """Make a key. It is shown once, and from then on the API needs a key."""
    import sys

    from turnlog.service.app.keys import Keys

    async with invocation.backend() as backend:
        made = Keys((await backend.open()).config)
        secret, key = await made.create(owner, group or (), operator=operator, role=role.value, serves=serves or ())
    invocation.emit({"key": secret, **key.model_dump(mode="json")}, secret)
    print(f"Only a hash is kept, so copy it now. To revoke it: turnlog keys revoke {key.key_id}", file=sys.stderr)


@command(keys, "list")
async def list_keys(invocation: Invocation) -> None:
    """List the keys, without their secrets."""
    from turnlog.service.app.keys import Keys
    from turnlog.service.cli import display

    async with invocation.backend() as backend:
        found = await Keys((await backend.open()).config).all()
    for key in found:
        invocation.emit(key)
    rows = [
        (
            key.key_id,
            key.owner,
            f"staff for {','.join(key.serves)}" if key.serves else key.role,
            ",".join(key.groups),
            display.clock(key.create_time),
            "revoked" if key.revoked else "operator" * key.operator,
        )
        for key in found
    ]
    invocation.say(display.table(("id", "owner", "role", "groups", "made", ""), rows) if rows else "There are no keys.")


@command(keys)
async def revoke(
    invocation: Invocation, key: Annotated[str, typer.Argument(help="Its id, or the key itself.")]
) -> None:
    """Revoke a key, at once and for good."""
    from turnlog.service.app.keys import Keys

    async with invocation.backend() as backend:
        revoked = await Keys((await backend.open()).config).revoke(key)
    invocation.emit(revoked, f"Revoked {revoked.key_id}")


@command(keys)
async def token(
    invocation: Invocation,
    owner: Annotated[str, typer.Argument(help="The customer.")],
    group: Annotated[list[str] | None, typer.Option(help="For documents' readers, and for staff. Repeatable.")] = None,
    expires_in: Annotated[float, typer.Option(help="Seconds.")] = 900,
) -> None:
    """Mint a customer's short-lived token. From then on the API needs a key or a token."""
    async with invocation.account() as account:
        minted = await account.customer_token(owner, group or (), expires_in=expires_in)
    invocation.emit(minted, minted.token)


@command(keys, "revoke-tokens")
async def revoke_tokens(invocation: Invocation) -> None:
    """End every customer's token that has been minted so far."""
    from turnlog.service.app.tokens import Tokens

    async with invocation.backend() as backend:
        await Tokens((await backend.open()).config).revoke_all()
    invocation.emit({"revoked": True}, "Revoked every token")


@command(commands)
async def accesses(
    invocation: Invocation,
    staff: Annotated[str | None, typer.Option(help="Only by this member of staff.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only in this owner's conversations.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only in this one.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 100,
) -> None:
    """List what staff did in others' conversations, newest first."""
    from functools import partial

    from turnlog.service.app.pages import every
    from turnlog.service.cli import display

    rows = []
    async with invocation.account() as account:
        read = partial(account.accesses, staff=staff, owner=owner, conversation_id=conversation)
        async for access in every(read, limit):
            invocation.emit(access)
            rows.append((display.clock(access.time), access.staff, access.action, access.owner, access.conversation_id))
    columns = ("time", "staff", "action", "owner", "conversation")
    invocation.say(display.table(columns, rows) if rows else "No access is recorded.")
