"""API keys."""

from typing import Annotated, Literal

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
    role: Annotated[
        Literal["user", "customer", "staff"],
        typer.Option(help="A customer only talks to assistants that are open to customers. Staff reach others' too."),
    ] = "user",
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
        secret, key = await made.create(owner, group or (), operator=operator, role=role, serves=serves or ())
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
