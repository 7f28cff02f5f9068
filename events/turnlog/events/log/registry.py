"""Confluent's framing, for installs with a Schema Registry. The conversation logs never use it."""

import json
import time
from collections.abc import Iterable
from typing import Any

import aiohttp

from turnlog import schemas
from turnlog.events.domain import codec
from turnlog.events.domain.errors import Misconfigured, Unavailable
from turnlog.events.kafka.types import Outgoing, Record
from turnlog.events.tasks import Recent

# With this, our own readers of the shared topics need no registry.
FINGERPRINT_HEADER = "turnlog_fingerprint"
_PREFIX_BYTES = 5
_REQUEST_SECONDS = 3
_REST_SECONDS = 10


def is_framed(value: bytes | None) -> bool:
    return value is not None and len(value) >= _PREFIX_BYTES and value[0] == 0


def single_object(record: Record) -> bytes:
    """The value of a record that the writer put in a shared topic, in whichever framing."""
    value = record.value or b""
    if is_framed(value) and (fingerprint := record.header(FINGERPRINT_HEADER)):
        return codec.MAGIC + bytes.fromhex(fingerprint) + value[_PREFIX_BYTES:]
    return value


class Registry:
    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise Misconfigured("schema_registry must be an http:// or https:// URL")
        self._url = url.rstrip("/")
        self._prefixes: dict[bytes, bytes] = {}
        self._ours: dict[bytes, bytes] = {}
        self._looked_up: Recent[bytes, bytes] = Recent(10_000)
        self._resting_until = 0.0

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
            if prefix in self._ours or prefix in self._looked_up or time.monotonic() < self._resting_until:
                continue
            try:
                if reply := await self._request(f"/schemas/ids/{int.from_bytes(prefix[1:])}"):
                    self._looked_up.put(prefix, codec.header_of(json.loads(reply["schema"])))
            except (Unavailable, Misconfigured):
                # The whole shard waits for a lookup, so a registry that is down is not asked again at once.
                self._resting_until = time.monotonic() + _REST_SECONDS
            except Exception:  # Not Avro at all; fastavro raises many kinds.
                self._looked_up.put(prefix, b"")

    def unframed(self, value: bytes) -> bytes | None:
        header = self._ours.get(value[:_PREFIX_BYTES]) or self._looked_up.get(value[:_PREFIX_BYTES])
        return header + value[_PREFIX_BYTES:] if header else None

    async def _request(self, path: str, body: Any = None) -> Any:
        """None for a 404. The URL may hold a password, so no error repeats it."""
        headers, timeout = (
            {"Content-Type": "application/vnd.schemaregistry.v1+json"},
            aiohttp.ClientTimeout(_REQUEST_SECONDS),
        )
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, headers=headers) as http,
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
