"""Confluent's framing, for installs with a Schema Registry. The conversation logs never use it."""

import asyncio
import base64
import json
import math
import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import structlog

from turnlog import schemas
from turnlog.events.domain import codec, submissions
from turnlog.events.domain.errors import Misconfigured, TurnlogError, Unavailable
from turnlog.events.domain.model import Submission
from turnlog.events.domain.submissions import Unreadable
from turnlog.events.kafka.types import Outgoing, Record
from turnlog.events.tasks import Recent

# With this, our own readers of the shared topics need no registry.
FINGERPRINT_HEADER = "turnlog_fingerprint"
_PREFIX_BYTES = 5
_REQUEST_SECONDS = 3
# The inbox waits for a lookup, so an outage is waited out only this long, and only once.
_PATIENCE_SECONDS = 10
_PAUSE_SECONDS = 0.25
_REST_SECONDS = 10

log = structlog.get_logger("turnlog.writer")


def is_framed(value: bytes | None) -> bool:
    return value is not None and len(value) >= _PREFIX_BYTES and value[0] == 0


def single_object(record: Record) -> bytes:
    """The value of a record that the writer put in a shared topic, in whichever framing."""
    value = record.value or b""
    if is_framed(value) and (fingerprint := record.header(FINGERPRINT_HEADER)):
        return codec.MAGIC + bytes.fromhex(fingerprint) + value[_PREFIX_BYTES:]
    return value


def read_submission(value: bytes | None, registry: "Registry | None") -> Submission | Unreadable:
    """A value of the inbox, in whichever framing. The registry must have looked its record up."""
    if not value or not is_framed(value):
        return submissions.read(value)
    if registry:
        return registry.read(value)
    return _unknown_schema(value, "the writer has no schema_registry")


def _unknown_schema(value: bytes, why: str) -> Unreadable:
    return Unreadable("unknown_schema", f"unknown schema, with the registry id {_id_in(value)}: {why}")


def _id_in(value: bytes) -> int:
    return int.from_bytes(value[1:_PREFIX_BYTES])


def _address_and_headers(url: str) -> tuple[str, dict[str, str]]:
    """The login ends at the last `@`. A generated password often has a `/`, where a URL parser would cut it."""
    scheme, _, rest = url.partition("://")
    login, _, place = rest.rpartition("@")
    address, headers = f"{scheme}://{place}".rstrip("/"), {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    try:
        parts = urlsplit(address)
        is_valid = scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise Misconfigured("schema_registry must be an http:// or https:// URL")
    if login:
        user, _, password = login.partition(":")
        headers["Authorization"] = "Basic " + base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    return address, headers


class Registry:
    """Translates between our schemas' fingerprints and a Schema Registry's ids for them."""

    def __init__(self, url: str) -> None:
        self._url, self._headers = _address_and_headers(url)
        self._prefixes: dict[bytes, bytes] = {}
        self._ours: dict[bytes, bytes] = {}
        self._looked_up: Recent[bytes, bytes] = Recent(10_000)
        self._failed_lookups: Recent[bytes, str] = Recent(10_000)
        """Why the registry could not be asked about an id, the last time that it was needed."""
        self._failure = ""
        self._failed_at = -math.inf
        self._failing_since = -math.inf

    async def register(self) -> None:
        """Every released version, under its record's full name."""
        for schema in schemas.every_version():
            subject = f"{schema['namespace']}.{schema['name']}"
            if (reply := await self._request(f"/subjects/{subject}/versions", {"schema": json.dumps(schema)})) is None:
                raise Misconfigured("schema_registry does not lead to a Schema Registry")
            header, prefix = codec.header_of(schema), b"\0" + reply["id"].to_bytes(4)
            self._prefixes[header], self._ours[prefix] = prefix, header

    def framed(self, message: Outgoing) -> Outgoing:
        assert message.value
        header, body = message.value[: codec.HEADER_BYTES], message.value[codec.HEADER_BYTES :]
        headers = [*message.headers, (FINGERPRINT_HEADER, header[2:].hex().encode())]
        return Outgoing(message.key, self._prefixes[header] + body, headers)

    async def look_up(self, records: Iterable[Record]) -> None:
        """A serializer may have registered one of our schemas again, in other spelling and so under another id."""
        for prefix in {record.value[:_PREFIX_BYTES] for record in records if record.value and is_framed(record.value)}:
            if prefix not in self._ours and prefix not in self._looked_up:
                self._failed_lookups.put(prefix, await self._look_up_patiently(prefix))

    def read(self, value: bytes) -> Submission | Unreadable:
        if unframed := self.unframed(value):
            return submissions.read(unframed)
        if failure := self._failed_lookups.get(value[:_PREFIX_BYTES]):
            reason = f"the schema with the registry id {_id_in(value)} could not be looked up: {failure}; send it again"
            return Unreadable("registry_unavailable", reason)
        return _unknown_schema(value, "the registry gave no Avro schema for it")

    async def _look_up_patiently(self, prefix: bytes) -> str:
        """Why it could not be done, or nothing."""
        if self._is_out_of_patience and time.monotonic() < self._failed_at + _REST_SECONDS:
            return self._failure
        while True:
            try:
                reply = await self._request(f"/schemas/ids/{_id_in(prefix)}")
                break
            except TurnlogError as error:
                self._note_failure(error)
                if self._is_out_of_patience:
                    return self._failure
                await asyncio.sleep(_PAUSE_SECONDS)
        self._failure = ""
        if reply is not None:
            try:
                self._looked_up.put(prefix, codec.header_of(json.loads(reply["schema"])))
            except Exception:  # Not Avro at all; fastavro raises many kinds.
                self._looked_up.put(prefix, b"")
        return ""

    def _note_failure(self, error: TurnlogError) -> None:
        now = time.monotonic()
        # After a long silence nobody knows whether the registry came back meanwhile, so this is a new outage.
        if not self._failure or now > self._failed_at + 6 * _REST_SECONDS:
            self._failing_since = now
            log.warning("the inbox waits for the Schema Registry", reason=str(error))
        self._failure, self._failed_at = str(error), now

    @property
    def _is_out_of_patience(self) -> bool:
        return bool(self._failure) and self._failed_at >= self._failing_since + _PATIENCE_SECONDS

    def unframed(self, value: bytes) -> bytes | None:
        header = self._ours.get(value[:_PREFIX_BYTES]) or self._looked_up.get(value[:_PREFIX_BYTES])
        return header + value[_PREFIX_BYTES:] if header else None

    async def _request(self, path: str, body: Any = None) -> Any:
        """None for a 404."""
        timeout = aiohttp.ClientTimeout(_REQUEST_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, headers=self._headers) as http,
                http.request("POST" if body else "GET", self._url + path, data=body and json.dumps(body)) as reply,
            ):
                if reply.status in (401, 403, 409, 422):
                    raise Misconfigured(f"the Schema Registry answered {reply.status} to {path}")
                if reply.status == 404:
                    return None
                reply.raise_for_status()
                return await reply.json(content_type=None)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unavailable(f"the Schema Registry failed at {path}: {type(error).__name__}") from None
