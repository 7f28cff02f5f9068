"""Files in a conversation."""

import mimetypes
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.service.cli.command import Invocation, Owner, command

if TYPE_CHECKING:
    from turnlog.events.domain.model import Attachment

commands = typer.Typer()


def from_file(path: Path) -> "Attachment":
    from turnlog.events.domain.blobs import MAX_BLOB_BYTES, UNKNOWN_TYPE
    from turnlog.events.domain.errors import Refused
    from turnlog.events.domain.model import Attachment

    with path.open("rb") as file:
        data = file.read(MAX_BLOB_BYTES + 1)
    if len(data) > MAX_BLOB_BYTES:
        raise Refused("too_large", f"{path} is too large: the size limit is {MAX_BLOB_BYTES:,} bytes")
    media_type, compression = mimetypes.guess_type(path)
    name = path.name.encode(errors="replace").decode()
    return Attachment(media_type=media_type if media_type and not compression else UNKNOWN_TYPE, data=data, name=name)


@command(commands)
async def download(
    invocation: Invocation,
    conversation: Annotated[str, typer.Argument(help="The conversation's id.")],
    attachment: Annotated[str, typer.Argument(help="Its id, as `history` shows it.")],
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to save it, or - for stdout.")],
    owner: Owner = None,
) -> None:
    """Save an attachment."""
    async with invocation.account(owner) as account:
        found = await account.download(conversation, attachment)
    if str(file) == "-":
        sys.stdout.buffer.write(found.data)
        return
    file.write_bytes(found.data)
    saved = {"file": str(file), "media_type": found.media_type, "size": len(found.data)}
    invocation.emit(saved, f"Saved {len(found.data):,} bytes in {file}")
