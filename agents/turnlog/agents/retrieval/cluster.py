"""OpenSearch's failures as turnlog's."""

from collections.abc import Iterator
from contextlib import contextmanager

from opensearchpy import OpenSearchException, TransportError

from turnlog.events.errors import Misconfigured, Refused, Unavailable


@contextmanager
def translated(doing: str) -> Iterator[None]:
    # Only the kind of an error is passed on: its reason may quote the query.
    try:
        yield
    except TransportError as error:
        if error.status_code == 400:
            raise Refused("invalid_query", f"OpenSearch refused {doing}: {cause_of(error)}") from error
        if error.status_code in (401, 403):
            raise Misconfigured(f"OpenSearch does not allow {doing}: {cause_of(error)}") from error
        raise Unavailable(f"OpenSearch failed at {doing}: {cause_of(error)}") from error
    except (OpenSearchException, TimeoutError) as error:
        raise Unavailable(f"OpenSearch failed at {doing}: {type(error).__name__}") from error


def cause_of(error: TransportError) -> str:
    try:
        return str(error.info["error"]["root_cause"][0]["type"])  # type: ignore[index]
    except (TypeError, LookupError):
        return type(error).__name__
