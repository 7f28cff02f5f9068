"""/v1: attachments."""

import re
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from turnlog.events.domain.blobs import UNKNOWN_TYPE
from turnlog.events.domain.transcript import StoredAttachment
from turnlog.service.http.context import Anyone, Id

router = APIRouter(prefix="/v1", tags=["Attachments"])

_BYTES: dict[str, Any] = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
# What no browser runs. Any other type is sent as plain bytes, whatever the uploader called it.
_INERT = re.compile(r"image/(png|jpeg|gif|webp|avif)|(audio|video)/[a-z0-9.-]{1,60}|application/pdf")
_NEVER_A_PAGE = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "default-src 'none'; sandbox"}


@router.post(
    "/conversations/{conversation_id}/attachments",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": _BYTES}},
)
async def upload_attachment(
    user: Anyone, conversation_id: Id, name: Annotated[str, Query(description="The file's name.")] = ""
) -> StoredAttachment:
    """The body is the file, up to 20 MiB, with its `Content-Type`. Put the reply in a question's `attachments`."""
    media_type = user.request.headers.get("content-type") or UNKNOWN_TYPE
    return await user.account.upload(conversation_id, await user.request.body(), media_type, name)


@router.get(
    "/conversations/{conversation_id}/attachments/{attachment_id}",
    response_class=Response,
    responses={200: {"content": _BYTES}},
)
async def download_attachment(user: Anyone, conversation_id: Id, attachment_id: Id) -> Response:
    """Always as a file to save, and never as a page."""
    account = await user.account.reach(conversation_id, "download")
    found = await account.download(conversation_id, attachment_id)
    disposition = f"attachment; filename*=UTF-8''{quote(found.name[:200] or 'attachment', safe='')}"
    media_type = found.media_type if _INERT.fullmatch(found.media_type) else UNKNOWN_TYPE
    return Response(found.data, headers={"Content-Disposition": disposition, **_NEVER_A_PAGE}, media_type=media_type)
