import gzip
import json
import zipfile

import pytest

from tests.unit.service.transfer.samples import (
    SHAREGPT,
    chatgpt,
    events_of,
    items_of,
    refusal_of,
    regenerated,
    said,
    turns_of,
    zipped,
)
from turnlog.service.transfer import bundles
from turnlog.service.transfer.files import read_folder

BESIDE = {"user.json": {"email": "a@b.example"}, "chat.html": "<html>", "__MACOSX/._conversations.json": b"\0"}
FIRST, SECOND = regenerated(), regenerated(id="chat-2")


@pytest.mark.parametrize(
    "files",
    [
        {"conversations.json": [FIRST, SECOND]},
        {"export/conversations-001.json": [SECOND], "export/conversations-000.json": [FIRST]},
    ],
    ids=["one", "numbered"],
)
def test_chatgpts_zip_and_its_folder_give_what_the_json_gives(files, tmp_path):
    (tmp_path / "a.zip").write_bytes(data := zipped(BESIDE | files))
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    from_folder = [event for parcel in read_folder(tmp_path / "unpacked", "ann") for _, event in parcel.events]
    assert events_of(data) == from_folder == events_of([FIRST, SECOND])


def test_any_other_zip_gives_its_json_files_and_names_a_bad_one():
    bad, good = items_of(zipped({"a.jsonl": "\n{oops", "b.json": [SHAREGPT], "README.md": "Hello"}))
    assert (bad.where, good.events[1][1].response) == ("a.jsonl, line 2", "Tin.")


def test_a_zip_bomb_is_refused_by_name_before_it_is_unpacked(monkeypatch):
    bomb = zipped({"conversations.json": json.dumps([FIRST]) + " " * 2_000_000})
    assert len(turns_of(bomb)) == 2
    monkeypatch.setattr(bundles, "ALWAYS_INFLATED_BYTES", 1_000_000)
    assert all(words in refusal_of(bomb) for words in ("zip bomb", "conversations.json", "200 times"))


def test_a_member_that_understates_its_size_is_not_read_past_it():
    data = zipped({"conversations.json": " " * 2_000_000})
    assert "damaged" in refusal_of(data.replace((2_000_000).to_bytes(4, "little"), (1000).to_bytes(4, "little")))


def test_a_zip_of_too_many_files_is_refused_by_its_limit(monkeypatch):
    monkeypatch.setattr(bundles, "MAX_LISTING_BYTES", 1000)
    assert "1,000 bytes" in refusal_of(zipped({f"{number}.json": "" for number in range(30)}))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped({}), "no conversations.json"),
        (zipped({"inner.zip": zipped({}), "manifest.json": {}}), "inner.zip"),
        (zipped({"conversations.json": ""}), "conversations.json: it is empty"),
        (zipped({"conversations.json": [FIRST]}, zipfile.ZIP_BZIP2), "another method"),
        (zipped({"conversations.json": [FIRST]})[:-30], "cut short"),
        (gzip.compress(zipped({}), mtime=0), "unpack the outer one"),
    ],
    ids=range(6),
)
def test_a_zip_that_cannot_be_read_says_why(data, cause):
    assert cause in refusal_of(data)


def test_images_and_files_beside_the_conversations_go_into_their_messages():
    images = [{"content_type": "image_asset_pointer", "asset_pointer": f"file-service://file-{name}"} for name in "AZ"]
    uploads = {"attachments": [{"id": "file_0b", "name": "b.pdf"}]}
    record = chatgpt(said("user", content_type="multimodal_text", parts=images, metadata=uploads))
    files = {"conversations.json": [record], "dalle/file-A-1.dat": b"\x89PNG", "file_0b.dat": b"%PDF"}
    assert events_of(zipped(files))[1].details["openai_messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}},
        {"type": "image_url", "image_url": {"url": "file-service://file-Z"}},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERg==", "filename": "b.pdf"}},
    ]
