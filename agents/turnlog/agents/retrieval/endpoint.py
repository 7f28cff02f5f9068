"""One JSON request to an embedding or reranking endpoint, with bounded retries."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from turnlog.agents.retrieval.config import ModelSource
from turnlog.events.domain.errors import Misconfigured, Unavailable

_PAUSES = (0.25, 1.0)
_LONGEST_PAUSE = 20.0


class InputRefused(Misconfigured):
    """The endpoint would not take this request, and may take another."""


class ServerError(Unavailable):
    """The endpoint answered 500, which is how some say that an input is too long."""


async def post(source: ModelSource, path: str, body: dict[str, Any], *, retry_errors: bool = True) -> Any:
    """Without `retry_errors`, a 500 is final. An endpoint that is busy or unreachable is still tried again."""
    key = source.key.get_secret_value()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    base = urlsplit(source.url)  # It may have a query, such as Azure's api-version.
    url = base._replace(path=f"{base.path.rstrip('/')}/{path}").geturl()
    name = f"the {path} endpoint of {source.model}"
    timeout = aiohttp.ClientTimeout(total=source.timeout)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout, trust_env=True) as session:
        for pause in (*_PAUSES, 0.0):
            try:
                async with session.post(url, json={"model": source.model, **body}, allow_redirects=False) as reply:
                    if reply.status == 200:
                        return await reply.json(content_type=None)
                    trouble = f"answered {reply.status}"
                    if reply.status == 500 and not (pause and retry_errors):
                        raise ServerError(f"{name} {trouble}")
                    if reply.status not in (408, 429) and reply.status < 500:
                        kind = InputRefused if reply.status in (400, 413, 422) else Misconfigured
                        raise kind(f"{name} {trouble}: check its url, model and key")
                    if pause and (asked := reply.headers.get("Retry-After", "")).isdecimal():
                        pause = min(float(asked), _LONGEST_PAUSE)
            except TimeoutError as error:
                raise Unavailable(f"{name} did not answer in {source.timeout:g} s") from error
            except (aiohttp.ClientError, ValueError) as error:
                trouble = f"failed with {type(error).__name__}"
            await asyncio.sleep(pause)
    raise Unavailable(f"{name} {trouble}")
