"""Connecting to OpenSearch, and its failures as turnlog's."""

import re
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import structlog
from opensearchpy import (
    AsyncHttpConnection,
    AsyncOpenSearch,
    AWSV4SignerAsyncAuth,
    OpenSearchException,
    RequestError,
    TransportError,
)

from turnlog.events.domain.errors import Misconfigured, Refused, Unavailable, missing_extra

REPLICAS = {"auto_expand_replicas": "0-1"}
"""One replica wherever there is a second node to hold it."""

_ZONES = re.compile(r"multiple of total awareness attributes \[(\d+)\]")
# Under segment replication a refresh covers only the primaries, so a replica may lack what the barrier promised.
_FROM_PRIMARIES = {"preference": "_primary"}

log = structlog.get_logger("turnlog")


@dataclass(frozen=True)
class OpenSearchConfig:
    urls: str
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    aws_region: str | None = None
    timeout: float = 10.0
    index_settings: Mapping[str, Any] = field(default_factory=dict)
    """The operator's settings for every index that turnlog makes. They replace turnlog's own."""


class _Client(AsyncOpenSearch):
    """Carries the operator's index settings to `create_index`, whoever calls it."""

    index_settings: Mapping[str, Any]


class IndexMissing(Unavailable):
    """An index was dropped, or replaced by a rebuild."""


def connect(config: OpenSearchConfig) -> AsyncOpenSearch:
    """Opens nothing until it is used. It never retries: callers know what is safe to repeat."""
    urls = [url.strip() for url in config.urls.split(",")]
    if not all(url.startswith(("http://", "https://")) for url in urls):
        raise Misconfigured("TURNLOG_OPENSEARCH must be an http:// or https:// URL, or several separated by commas")
    # With no retries, `retry_on_timeout` only takes a frozen node out of the rotation.
    options: dict[str, Any] = {"timeout": config.timeout, "max_retries": 0, "retry_on_timeout": True, "maxsize": 64}
    if config.tls:
        options["ssl_context"] = config.tls
    if config.aws_region:
        options |= {"http_auth": _aws_signer(config.aws_region), "connection_class": AsyncHttpConnection}
    elif config.username:
        options["http_auth"] = (config.username, config.password or "")
    client = _Client(urls, **options)
    client.index_settings = config.index_settings
    return client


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
        if cause == "index_closed_exception":
            raise Unavailable(f"OpenSearch failed at {doing}: an index is closed") from error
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


async def create_index(
    opensearch: AsyncOpenSearch, name: str, body: Mapping[str, Any], tunings: Mapping[str, Any] = REPLICAS
) -> bool:
    """Make an index, and say whether it is new. A refusal is `Misconfigured`, in OpenSearch's own words.

    The settings in `body` are needed. Any of `tunings` that the cluster refuses is done without.
    The operator's `index_settings` replace both, and one that is null leaves that setting to the cluster.
    """
    chosen = _flattened(opensearch.index_settings) if isinstance(opensearch, _Client) else {}
    optional = _flattened(tunings)
    if "number_of_replicas" in chosen:
        optional.pop("auto_expand_replicas", None)
    optional = {key: value for key, value in optional.items() if key not in chosen}
    while True:
        settings = optional | _flattened(body.get("settings", {})) | chosen
        request = {**body, "settings": {key: value for key, value in settings.items() if value is not None}}
        with translated("making an index"):
            try:
                await opensearch.indices.create(index=name, body=request, request_timeout=60)
                return True
            except RequestError as error:
                if error.error == "resource_already_exists_exception":
                    return False
                reason = _reason_of(error)
        if (fewer := _without_refused(optional, reason)) == optional:
            raise Misconfigured(f"OpenSearch refused to make the index {name}: {reason}")
        log.warning("OpenSearch refused a tuning of an index; doing without it", index=name, reason=reason)
        optional = fewer


def _without_refused(tunings: dict[str, Any], reason: str) -> dict[str, Any]:
    """The tunings to try next: the same ones, if the refusal is about none of them."""
    if (zones := _ZONES.search(reason)) and "auto_expand_replicas" in tunings:
        # The cluster's default of one replica would be refused as well: it demands a copy for each zone.
        return tunings | {"auto_expand_replicas": f"0-{int(zones[1]) - 1}"}
    return {key: value for key, value in tunings.items() if key not in reason}


def _flattened(settings: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """By dotted names without `index.`, as OpenSearch takes one setting in several spellings."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{path}{key}.")
        else:
            flat[f"{path}{key}".removeprefix("index.")] = value
    return flat


def _reason_of(error: TransportError) -> str:
    try:
        return str(error.info["error"]["reason"])  # type: ignore[index]
    except (TypeError, LookupError):
        return str(error.error)


async def search(opensearch: AsyncOpenSearch, index: str, body: dict[str, Any]) -> dict[str, Any]:
    """A whole reply or an error, never what some of the shards found."""
    with translated("a search"):
        reply: dict[str, Any] = await opensearch.search(
            index=index, body=body, params={"allow_partial_search_results": "false", **_FROM_PRIMARIES}
        )
    return reply


async def get_documents(
    opensearch: AsyncOpenSearch, index: str, ids: Iterable[str], without: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """One for each id, with a `_source` less those fields if it exists. A get by id needs no refresh."""
    params = _FROM_PRIMARIES | ({"_source_excludes": ",".join(without)} if without else {})
    with translated("a read"):
        reply = await opensearch.mget(index=index, body={"ids": list(ids)}, params=params)
    found: list[dict[str, Any]] = reply["docs"]
    for document in found:
        if cause := document.get("error", {}).get("type"):
            kind = IndexMissing if cause == "index_not_found_exception" else Unavailable
            raise kind(f"OpenSearch failed at a read: {cause}")
    return found
