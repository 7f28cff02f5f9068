"""The contract. A released schema or vector is never edited: these tests then fail, as stored events would."""

import io
import json

import fastavro
import pytest

from tests.stack import ROOT
from turnlog import UnreadableLog, schemas
from turnlog.events.domain import codec, names, rules, submissions
from turnlog.events.domain import model as m
from turnlog.events.log.ranges import decode
from turnlog.events.log.topics import shard_of

FOLDER = ROOT / "schemas" / "turnlog" / "schemas"
FILES = sorted(FOLDER.glob("v*/*.avsc"))


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_the_stored_sample_of_every_version_is_read_by_turnlog_and_by_the_newest_schema(file):
    (vector,) = [each for each in lines(file.with_name("vectors.jsonl")) if each["record"] == file.stem]
    value, released = bytes.fromhex(vector["hex"]), json.loads(file.read_text())
    event = codec.decode(value)
    assert type(event) is m.RECORDS[file.stem]
    assert codec.to_json(event).items() >= vector["json"].items()
    assert submissions.from_json(vector["json"]) == event
    resolved = fastavro.schemaless_reader(io.BytesIO(value[10:]), released, schemas.current()[file.stem])
    assert codec.from_record(type(event), resolved) == event
    if released == schemas.current()[file.stem]:
        assert codec.encode(event) == value


@pytest.mark.parametrize("name", m.RECORDS)
def test_a_model_has_its_schemas_fields_and_requires_the_same_ones(name):
    in_schema = {field["name"]: "default" not in field for field in schemas.current()[name]["fields"]}
    assert in_schema == {field: info.is_required() for field, info in m.RECORDS[name].model_fields.items()}


def test_topic_names_and_shards_are_as_published():
    for vector in lines(FOLDER / "names.jsonl"):
        name = vector.pop("conversation_id")
        assert list(vector.values()) == [names.slug(name), shard_of(name, 2), shard_of(name, 12)]


def test_a_log_with_an_unknown_schema_or_a_gap_stops_its_reader():
    first, third = (codec.encode(m.ConversationCleared(conversation_id="c", number=n)) for n in (1, 3))
    with pytest.raises(UnreadableLog, match=r"event 2 of c: unknown schema.*upgrade"):
        decode("c", [first, codec.MAGIC + bytes(20)], 0)
    with pytest.raises(UnreadableLog, match="where event 2 belongs"):
        decode("c", [first, third], 0)


def test_the_digests_that_imported_ids_are_made_of_are_those_of_the_first_release():
    samples = {
        each["record"]: codec.decode(bytes.fromhex(each["hex"])) for each in lines(FILES[0].with_name("vectors.jsonl"))
    }
    assert rules.digest(samples["QuestionAnswered"]).hex() == "3233f60e16053d3feea920d8"
    assert rules.digest(samples["InteractionRecorded"]).hex() == "edf608a681a075a3a96c781e"


def test_an_events_number_is_read_without_decoding_it_whatever_its_kind():
    for vector in lines(FILES[0].with_name("vectors.jsonl")):
        if isinstance(event := codec.decode(bytes.fromhex(vector["hex"])), m.Event):
            assert codec.number_of(codec.encode(event.model_copy(update={"number": 70_000}))) == 70_000
