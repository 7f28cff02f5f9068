"""Connecting to OpenSearch, and its failures as turnlog's."""

import ssl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from opensearchpy import AsyncHttpConnection, AsyncOpenSearch, AWSV4SignerAsyncAuth, OpenSearchException, TransportError

from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable, missing_extra


@dataclass(frozen=True)
class OpenSearchConfig:
    urls: str
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    aws_region: str | None = None
    timeout: float = 10.0


class IndexMissing(Unavailable):
    """An index was dropped, or replaced by a rebuild."""


def connect(config: OpenSearchConfig) -> AsyncOpenSearch:
    """Opens nothing until it is used. It never retries: callers know what is safe to repeat."""
    urls = [url.strip() for url in config.urls.split(",")]
    if not all(url.startswith(("http://", "https://")) for url in urls):
        raise Misconfigured("TURNLOG_OPENSEARCH must be an http:// or https:// URL, or several separated by commas")
    options: dict[str, Any] = {"timeout": config.timeout, "max_retries": 0, "maxsize": 64}
    if config.tls:
        options["ssl_context"] = config.tls
    if config.aws_region:
        options |= {"http_auth": _aws_signer(config.aws_region), "connection_class": AsyncHttpConnection}
    elif config.username:
        options["http_auth"] = (config.username, config.password or "")
    return AsyncOpenSearch(urls, **options)


def _aws_signer(region: str) -> AWSV4SignerAsyncAuth:
    try:
        from botocore.session import Session
    except ModuleNotFoundError as error:
        raise missing_extra("aws", "Signing requests to OpenSearch") from error
    if (credentials := Session().get_credentials()) is None:
        raise Misconfigured("opensearch_aws_region is set, but no AWS credentials were found")
    return AWSV4SignerAsyncAuth(credentials, region)


@contextmanager
def translated(doing: str) -> Iterator[None]:
    # Only the kind of an error is passed on: its reason may quote the query.
    try:
        yield
    except TransportError as error:
        cause = cause_of(error)
        if cause == "index_not_found_exception":
            raise IndexMissing(f"OpenSearch lacks an index for {doing}") from error
        if error.status_code == 400:
            raise Refused("invalid_query", f"OpenSearch refused {doing}: {cause}") from error
        if error.status_code in (401, 403) and cause != "cluster_block_exception":
            raise Misconfigured(f"OpenSearch does not allow {doing}: {cause}") from error
        raise Unavailable(f"OpenSearch failed at {doing}: {cause}") from error
    except (OpenSearchException, TimeoutError) as error:
        raise Unavailable(f"OpenSearch failed at {doing}: {type(error).__name__}") from error


def cause_of(error: TransportError) -> str:
    try:
        return str(error.info["error"]["root_cause"][0]["type"])  # type: ignore[index]
    except (TypeError, LookupError):
        return type(error).__name__


async def search(opensearch: AsyncOpenSearch, index: str, body: dict[str, Any]) -> dict[str, Any]:
    """A whole reply or an error, never what some of the shards found."""
    with translated("a search"):
        reply: dict[str, Any] = await opensearch.search(
            index=index, body=body, params={"allow_partial_search_results": "false"}
        )
    return reply


async def get_documents(opensearch: AsyncOpenSearch, index: str, ids: Iterable[str]) -> list[dict[str, Any]]:
    """One for each id, with a `_source` if it exists. A get by id needs no refresh."""
    with translated("a read"):
        found: list[dict[str, Any]] = (await opensearch.mget(index=index, body={"ids": list(ids)}))["docs"]
    for document in found:
        if cause := document.get("error", {}).get("type"):
            kind = IndexMissing if cause == "index_not_found_exception" else Unavailable
            raise kind(f"OpenSearch failed at a read: {cause}")
    return found
