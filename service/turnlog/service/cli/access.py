"""API keys."""

from typing import Annotated

import typer

from turnlog.service.cli.command import Invocation, command

commands = typer.Typer()
keys = typer.Typer(help="Make and revoke API keys.", no_args_is_help=True)
commands.add_typer(keys, name="keys")


@command(keys)
async def create(
    invocation: Invocation,
    owner: Annotated[str, typer.Argument(help="Whose conversations it opens.")],
    group: Annotated[list[str] | None, typer.Option(help="For documents' readers lists. Repeatable.")] = None,
    operator: Annotated[bool, typer.Option("--operator", help="May see the status and change templates.")] = False,
) -> None:
    """Make a key. It is shown once, and from then on the API needs a key."""
    import sys

    from turnlog.service.keys import Keys

    async with invocation.connection() as connection:
        secret, key = await Keys((await connection.open()).config).create(owner, group or (), operator=operator)
    invocation.emit({"key": secret, **key.model_dump(mode="json")}, secret)
    print(f"Only a hash is kept, so copy it now. To revoke it: turnlog keys revoke {key.key_id}", file=sys.stderr)


@command(keys, "list")
async def list_keys(invocation: Invocation) -> None:
    """List the keys, without their secrets."""
    from turnlog.service.cli import showing
    from turnlog.service.keys import Keys

    async with invocation.connection() as connection:
        found = await Keys((await connection.open()).config).all()
    for key in found:
        invocation.emit(key)
    rows = [
        (
            key.key_id,
            key.owner,
            ",".join(key.groups),
            showing.clock(key.create_time),
            "revoked" if key.revoked else "operator" * key.operator,
        )
        for key in found
    ]
    invocation.say(showing.table(("id", "owner", "groups", "made", ""), rows) if rows else "There are no keys.")


@command(keys)
async def revoke(
    invocation: Invocation, key: Annotated[str, typer.Argument(help="Its id, or the key itself.")]
) -> None:
    """Revoke a key, at once and for good."""
    from turnlog.service.keys import Keys

    async with invocation.connection() as connection:
        revoked = await Keys((await connection.open()).config).revoke(key)
    invocation.emit(revoked, f"Revoked {revoked.key_id}")
