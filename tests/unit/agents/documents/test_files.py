"""Files into passages, with no server."""

import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from tests.unit.agents.documents.kit import outline
from turnlog.agents.documents.chunks import PASSAGE_CHARACTERS, chunks_of, split
from turnlog.agents.documents.files import find_files
from turnlog.agents.documents.model import BadRecord, Document, Notice, Unreadable

CSV = 'id,title,text,price\n1,Shoe,"Light, for café terraces",12.5\n2,Boot,Brown – waterproof,120\n'
RECORDS = [
    {"id": "1", "title": "Shoe", "text": "Light, for café terraces", "price": "12.5"},
    {"_id": 2, "title": "Boot", "text": "Brown – waterproof", "price": "120"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def pdf(*pages, password=None):
    writer = PdfWriter()
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
    for text in pages:
        page = writer.add_blank_page(300, 300)
        fonts = DictionaryObject({NameObject("/F"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        content = ContentStream(None, writer)
        content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password)
    writer.write(output := io.BytesIO())
    return output.getvalue()


def test_markdown_is_cut_at_headings_but_not_at_comments_in_code(read):
    text = (
        "---\nreaders: [ann, no]\nversion: 1.10\n---\n# Guide\nIntro.\n## Set up\n```\n# root\n\nmake\n```\n## Run\nGo."
    )
    [document] = read("a.md", text.replace("\n", "\r\n"))
    assert outline(document) == [
        ("Guide", "Intro."),
        ("Guide › Set up", "```\n# root\n\nmake\n```"),
        ("Guide › Run", "Go."),
    ]
    assert (document.readers, document.fields) == (("ann", "no"), {"version": "1.10"})


def test_html_keeps_what_a_reader_sees(read):
    [document] = read(
        "a.html",
        '<title>Café</title><meta name="readers" content="ann, hr"><nav>Home</nav><script>x()</script>'
        "<h2>Menu</h2><p>Tea &amp; <b>cake</b><p>Soup<table><tr><td>Tea<td>2</table><div hidden>Old</div>",
    )
    [(title, text)] = outline(document)
    assert (title, document.readers) == ("Café › Menu", ("ann", "hr"))
    assert text.replace("|", "").split() == ["Tea", "&", "cake", "Soup", "Tea", "2"]


def test_a_pdf_is_cut_at_pages(read):
    document, notice = read("report.pdf", pdf("First page", "", "Third page"))
    assert "no text is on page 2" in notice.text
    assert [(chunk.page, chunk.text) for chunk in chunks_of(document)] == [(1, "First page"), (3, "Third page")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", CSV.encode("utf-16")),
        (
            "a.csv",
            "Stock\n\nID;Title;Text;price\n1;Shoe;Light, for café terraces;12.5\n;;;\n2;Boot;Brown – waterproof;120",
        ),
        ("a.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("a.jsonl", LINES),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.jsonl", json.dumps(RECORDS, indent=2)),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("a.json", json.dumps(RECORDS)),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_records_read_the_same_however_they_were_saved(read, name, content):
    documents = [item for item in read(name, content) if not isinstance(item, Notice)]
    assert [(each.id, *outline(each), each.fields) for each in documents] == [
        ("1", ("Shoe", "Light, for café terraces"), {"price": "12.5"}),
        ("2", ("Boot", "Brown – waterproof"), {"price": "120"}),
    ]


def test_other_field_names_can_be_given(read):
    [document] = read("a.csv", "sku,name,body\n7,Hat,Warm\n", id_field="sku", title_field="name", text_field="body")
    assert (document.id, outline(document)) == ("7", [("Hat", "Warm")])


def test_a_bad_record_is_named_by_its_line_and_the_rest_are_read(read):
    items = read("a.jsonl", '{"text": "a"}\n{"text": \n\n7\n{"body": "b"}\n{"text": "c", "readers": {}}\n{"text": "d"}')
    assert [item.line for item in items if isinstance(item, BadRecord)] == [2, 4, 5, 6]
    assert [item.line for item in items if isinstance(item, Document)] == [1, 7]


def test_a_row_that_lost_its_readers_is_not_made_public(read):
    [row] = read("a.csv", "id,text,readers\n1,Secret\n")
    assert isinstance(row, BadRecord)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.pdf", b"%PDF-1.4 and no more", "not a readable PDF"),
        ("a.pdf", pdf(""), "OCR"),
        ("a.pdf", pdf("Secret", password="x"), "password"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-12], "cut short"),
        ("a.csv", "1,2\n3,4\n", "--text-field"),
        ("a.json", '[{"text": "a"},\n{"text": }]', "not valid JSON.*line 2"),
        ("a.json", '[{"text": "a"}', "not valid JSON"),
        ("a.md", "---\nreaders: [ann\n---\nSecret", "lists readers"),
        ("a.docx", "PK", "not a readable Word file"),
        ("a.docx", b"\xd0\xcf\x11\xe0", "password"),
        ("a.xlsx", "PK", "kind is unknown; save it as .csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(read, name, content, reason):
    with pytest.raises(Unreadable, match=reason):
        read(name, content)


def test_a_stray_nul_does_not_cost_the_file(read):
    [document] = read("a.txt", "A log line that ends in a stray\0 byte.")
    assert "stray" in document.sections[0].text


def test_a_folder_is_walked_without_its_hidden_files(tmp_path):
    for name in ("a.md", "deep/b.txt.gz", ".git/c.md", ".d.md", "logo.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_files(tmp_path)
    assert [path.name for path in found.files] == ["a.md", "b.txt.gz"]
    assert [path.name for path in found.skipped] == ["logo.png"]


def test_long_text_is_cut_between_paragraphs():
    paragraphs = [f"Paragraph {number}. {'Word ' * 100}end." for number in range(6)]
    pieces = split("\n\n".join(paragraphs))
    assert [paragraph for piece in pieces for paragraph in piece.split("\n\n")] == paragraphs
    assert 1 < len(pieces) < 6
    assert max(map(len, pieces)) <= PASSAGE_CHARACTERS


@given(st.lists(st.sampled_from(["word", "語", " ", "\n", "\n\n", ". ", "。", "```", "x" * 50])).map("".join))
def test_cutting_loses_nothing_and_keeps_to_the_size(text):
    pieces = split(text, 20)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= 20 for piece in pieces)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Die Größe der Häuser ändert sich für 5 €.", "cp1252"),
        ("Les congés sont payés à la fin du mois.", "cp1252"),
        ("El niño pidió una devolución.", "cp1252"),
        ("It’s a “fine” café, and costs £5.", "cp1252"),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy.", "cp1250"),
        ("Заявление на отпуск подаётся за 14 дней.", "cp1251"),
        ("返金には七日かかります。よろしくお願いします。", "shift_jis"),
        ("公司的总部设在上海，那里有三百名员工。", "gbk"),
        ("Plain words. " * 20_000 + "The café is shut.", "cp1252"),
    ],
    ids=lambda value: value[:12],
)
def test_an_encoding_that_had_to_be_guessed_is_said(read, text, encoding):
    notice, document = read("a.txt", text.encode(encoding))
    assert "--encoding" in notice.text
    assert document.sections[0].text == text


@pytest.mark.parametrize("text", ["Plain", "Café", "\x1b[31mRed\x1b[0m", "a +AGE- ~{b~}", '<meta charset="latin1"> é'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_as_it_is_with_nothing_said(read, text, encoding):
    [document] = read("a.txt", text.encode(encoding))
    assert document.sections[0].text == text


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "sku,Name,Description,price\nA1,Kettle,Boils fast,39.90\n", ("Kettle", "Boils fast")),
        ("a.jsonl", '{"name": "Kettle", "description": "Boils fast", "price": 39.9}', ("Kettle", "Boils fast")),
        ("a.csv", "name,price,readers\nKettle,39.90,ann\n", ("Kettle", "name: Kettle; price: 39.90")),
        (
            "a.csv",
            "Preise, netto;;\n;;\nArtikel;Preis;Lager\nKessel, rot;39,90;4\n",
            ("", "Artikel: Kessel, rot; Preis: 39,90; Lager: 4"),
        ),
    ],
)
def test_a_catalogue_needs_no_column_called_text(read, name, content, expected):
    assert outline(read(name, content)[-1]) == [expected]


def test_a_cell_that_says_text_is_not_taken_for_the_header(read):
    documents = read("a.csv", "field,type,readers\nAge,Number,hr\nNote,Text,hr\nCity,Choice,hr\n")
    assert [each.readers for each in documents] == [("hr",)] * 3


def test_a_column_that_was_named_and_is_not_there_is_an_error(read):
    with pytest.raises(Unreadable, match="no header row names a column 'bdoy'"):
        read("a.csv", "id,body\n1,x\n", text_field="bdoy")
