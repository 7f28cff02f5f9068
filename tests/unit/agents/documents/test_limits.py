"""Past a limit, a file or a record is refused by name. Below it, what is stored grows as the file does."""

import base64
import gzip
import json

import pytest

from tests.unit.agents.documents.kit import docx, drawn_pdf, outline, paragraph
from turnlog.agents.documents.limits import ELEMENTS, MIB, PAGE_BYTES, RECORD_CHARACTERS
from turnlog.agents.documents.model import Unreadable
from turnlog.agents.documents.passages import passages_of

PROSE = "A sentence of plain words. " * 7500


def packed(head, mebibytes, tail=""):
    """Gzip members may be joined, so one is compressed and repeated."""
    return gzip.compress(head.encode()) + gzip.compress(b"x" * MIB) * mebibytes + gzip.compress(tail.encode())


def test_a_line_over_the_limit_is_named_and_the_next_is_read(read):
    first, second = read("a.jsonl.gz", packed('{"text": "', 20, '"}\n{"text": "Next"}\n'))
    assert (first.line, second.line) == (1, 2)
    assert "limit of 8 MiB" in first.reason
    assert outline(second) == [("", "Next")]


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.jsonl.gz", lambda: packed('{"text": "a"}\n{"text": "', 4096), "line 2 is over the limit of 8 MiB"),
        ("a.json.gz", lambda: packed('[\n{"text": "', 20, '"}]'), "starts in line 2 is over the limit of 8 MiB"),
        ("a.csv.gz", lambda: packed("text\n", 9), "line 2 is over the limit of 8 MiB"),
        ("a.csv.gz", lambda: packed("text\n", 4096), "limit of 128 MiB"),
        ("a.md.gz", lambda: packed("", 4096), "limit of 32 MiB"),
        ("a.txt.gz", lambda: packed("", 13), "limit of 12 MiB of text"),
        ("a.md", lambda: "\n" * 600_000, "500,000 lines"),
        ("a.html", lambda: "<b>" * ELEMENTS, "150,000 tags"),
        ("a.html", lambda: f"<table><tr><td rowspan=0 colspan=999>{PROSE}<tr><td>", "12 MiB of text"),
        ("a.docx", lambda: docx(paragraph("x" * PAGE_BYTES)), "unpacked.*limit of 32 MiB"),
        ("a.docx", lambda: docx("<w:p/>" * ELEMENTS), "250,000 tags"),
        ("a.pdf", lambda: drawn_pdf([(0, 0, "a")], padding=65 * MIB), "unpacked.*limit of 64 MiB"),
    ],
)
def test_a_file_past_a_limit_is_refused_with_that_limit(read, name, make, reason):
    with pytest.raises(Unreadable, match=reason):
        read(name, make())


def test_an_array_on_one_line_may_be_longer_than_a_record(read):
    records = [{"id": number, "text": PROSE} for number in range(2 * RECORD_CHARACTERS // len(PROSE))]
    assert [each.id for each in read("a.json", json.dumps(records))] == [str(each["id"]) for each in records]


def test_a_long_field_is_stored_once_and_a_short_one_with_every_passage(read):
    record = json.dumps({"text": PROSE, "html": PROSE, "team": "hr", "readers": ["ann"]})
    [document] = read("a.jsonl", record)
    first, *others = passages = passages_of(document, "a", "a.jsonl")
    assert first.fields == {"html": PROSE, "team": "hr"}
    assert all((each.fields, each.own["readers"]) == ({"team": "hr"}, ["ann"]) for each in others)
    assert sum(each.size for each in passages) < 1.2 * len(record)


def test_fields_too_large_to_copy_are_refused_rather_than_left_out_of_filters(read):
    [document] = read("a.jsonl", json.dumps({"text": PROSE, "tags": list(range(30_000))}))
    with pytest.raises(Unreadable, match=r"'tags'.*limit of 8 times"):
        passages_of(document, "a", "a.jsonl")


IMAGE = base64.b64encode(bytes(range(256)) * 132).decode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", f"Our logo is blue.\n\n![Logo](data:image/png;base64,{IMAGE})"),
        ("a.md", f"Our logo is blue. ![Logo][1]\n\n[1]: <data:image/png;base64,{IMAGE}>"),
        ("a.md", f'Our logo is blue. <img src="data:image/svg+xml;charset=utf-8,{"%3Cg%2F%3E" * 4000}">'),
        ("a.md", f"![](data:image/png;base64,{base64.encodebytes(bytes(34_000)).decode().strip()})\nOur logo is blue."),
        ("a.html", f'<p>Our logo is blue.<img src="data:image/png;base64,{IMAGE}">'),
        ("a.jsonl", json.dumps({"text": f"data:image/png;base64,{IMAGE}\nOur logo is blue."})),
    ],
    ids=["inline", "by reference", "svg", "wrapped", "html", "record"],
)
def test_an_image_written_into_the_text_makes_no_passages(read, name, content):
    [document] = read(name, content)
    [(_, text)] = outline(document)
    assert "Our logo is blue." in text
    assert len(text) < 60
