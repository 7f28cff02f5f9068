"""Avro container files: one union of every event's schema, and records for settings and documents."""

import io
import json
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import fastavro
from fastavro.read import BLOCK_READERS
from fastavro.write import Writer

from turnlog import schemas
from turnlog.events.domain import codec, limits
from turnlog.events.domain.model import RECORD_NAMES, RECORDS, Event, Submission
from turnlog.service.transfer.model import BadRecord, DocumentRecord, Setting

MAGIC = b"Obj\x01"
MAX_BLOCK_BYTES = 8 << 20
_SYNC_BYTES = 16
_METADATA = {"type": "map", "values": "bytes"}
# Their fields are all text, and `value` holds JSON.
_OTHERS = [
    {
        "type": "record",
        "name": name,
        "namespace": "turnlog",
        "fields": [{"name": each, "type": "string"} for each in fields],
    }
    for name, fields in (("Setting", Setting._fields), ("DocumentRecord", DocumentRecord._fields))
]


def _defined_once(schema: Any, defined: set[str]) -> Any:
    """A file's schema may define a name, such as Source, only once."""
    if isinstance(schema, list):
        return [_defined_once(part, defined) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "record":
        if schema["name"] in defined:
            return schema["name"]
        defined.add(schema["name"])
    return {
        key: _defined_once(part, defined) if key in ("type", "fields", "items") else part
        for key, part in schema.items()
    }


def container_writer(file: IO[bytes]) -> tuple[Callable[[Event | Setting | DocumentRecord], None], Callable[[], None]]:
    """A function that writes one item, and one that ends the file."""
    writer: Any = Writer(file, _defined_once([*schemas.current().values(), *_OTHERS], set()), codec="deflate")

    def write(item: Event | Setting | DocumentRecord) -> None:
        if isinstance(item, Setting):
            writer.write(("turnlog.Setting", {"key": item.key, "value": json.dumps(item.value)}))
        elif isinstance(item, DocumentRecord):
            writer.write(("turnlog.DocumentRecord", item._asdict() | {"value": json.dumps(item.value)}))
        else:
            writer.write((f"turnlog.{RECORD_NAMES[type(item)]}", codec.to_record(item)))

    return write, writer.flush


class _TooLarge(Exception):
    pass


def _records(file: IO[bytes]) -> Iterator[Any]:
    """fastavro's own reader inflates a block whatever its size, so the codecs that an export uses are read here."""
    file.read(len(MAGIC))
    metadata: Any = fastavro.schemaless_reader(file, _METADATA, None)
    codec_name, sync = metadata.get("avro.codec", b"null").decode(), file.read(_SYNC_BYTES)
    schema = fastavro.parse_schema(json.loads(metadata["avro.schema"]))
    while cast(io.BufferedReader, file).peek(1):
        count = cast(int, fastavro.schemaless_reader(file, "long", None))
        block = _block(file, codec_name)
        if file.read(_SYNC_BYTES) != sync:
            raise ValueError("a block does not end with the file's marker")
        for _ in range(count):
            yield fastavro.schemaless_reader(block, schema, None, return_record_name=True)


def _block(file: IO[bytes], codec_name: str) -> IO[bytes]:
    size = cast(int, fastavro.schemaless_reader(file, "long", None))
    if not 0 <= size <= MAX_BLOCK_BYTES:
        raise _TooLarge
    data = file.read(size)
    if codec_name == "deflate":
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_BLOCK_BYTES + 1)
    elif codec_name != "null":
        framed = io.BytesIO()
        fastavro.schemaless_writer(framed, "bytes", data)
        framed.seek(0)
        data = BLOCK_READERS[codec_name](framed).read(MAX_BLOCK_BYTES + 1)
    if len(data) > MAX_BLOCK_BYTES:
        raise _TooLarge
    return io.BytesIO(data)


def read_container(file: IO[bytes]) -> Iterator[tuple[str, Submission | Setting | DocumentRecord | BadRecord]]:
    number = 0
    try:
        record: Any
        for number, record in enumerate(_records(file), 1):
            yield f"record {number}", _item(f"record {number}", record)
    except _TooLarge:
        where = f"record {number + 1}"
        limit = f"the size limit for an Avro block is {MAX_BLOCK_BYTES:,} bytes"
        yield where, BadRecord(where=where, reason=f"it is too large or damaged: {limit}; nothing after it was read")
    except Exception as error:  # fastavro raises many kinds.
        where = f"record {number + 1}"
        yield where, BadRecord(where=where, reason=f"the file is cut short or damaged here ({type(error).__name__})")


def _item(where: str, record: Any) -> Submission | Setting | DocumentRecord | BadRecord:
    try:
        name, fields = record
        if name == "turnlog.Setting":
            return Setting(fields["key"], json.loads(fields["value"]))
        if name == "turnlog.DocumentRecord":
            return DocumentRecord(**fields | {"value": json.loads(fields["value"])}).checked()
        return codec.from_record(RECORDS[name.rpartition(".")[2]], fields)
    except (ValueError, TypeError, KeyError, AttributeError, codec.Undecodable, limits.Invalid):
        return BadRecord(where=where, reason="it is not a record that this turnlog knows")
