"""Tables keep their headers and their merged cells, whatever file they come from."""

import pytest

from tests.unit.agents.documents.kit import docx, outline, paragraph, word_table
from turnlog.agents.documents.chunks import PASSAGE_CHARACTERS

ROWS = [("Part", "Price", "In stock"), *((f"Bolt M{n}", f"{n}.50", "yes") for n in range(90))]
HEADER = "| Part | Price | In stock |\n| --- | --- | --- |\n"
PLANS = "| Plan | Period | Price |\n| --- | --- | --- |\n| Pro | Monthly | 10 |\n| Pro | Yearly | 100 |"


def markdown(edge="|", pad=0):
    lines = [f"{edge} {' | '.join(cell.ljust(pad) for cell in row)} {edge}".strip() for row in ROWS]
    return "\n".join([lines[0], f"{edge}:--|--:|---{edge}", *lines[1:]])


def html(cell="th"):
    rows = ("".join(f"<{'td' if at else cell}>{text}" for text in row) for at, row in enumerate(ROWS))
    return f"<table><tr>{'<tr>'.join(rows)}</table>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", markdown()),
        ("a.md", markdown(edge="")),
        ("a.md", markdown(pad=40)),
        ("a.md", html()),
        ("a.html", html()),
        ("a.html", html("td")),
        ("a.docx", docx(word_table(*ROWS))),
    ],
    ids=["markdown", "no edges", "padded", "html in markdown", "html", "no th", "word"],
)
def test_every_passage_of_a_long_table_names_the_columns(read, name, content):
    [document] = read(name, content)
    texts = [text for _, text in outline(document)]
    assert len(texts) > 1
    assert all(text.startswith(HEADER) and len(text) <= PASSAGE_CHARACTERS for text in texts)
    rows = [row for text in texts for row in text.removeprefix(HEADER).split("\n")]
    assert rows == [f"| {' | '.join(row)} |" for row in ROWS[1:]]


def test_text_right_above_and_below_a_long_table_is_kept(read):
    [document] = read("a.md", f"Our parts:\n{markdown()}\n\nPrices are net.")
    texts = [text for _, text in outline(document)]
    assert texts[0].startswith("Our parts:")
    assert texts[-1].endswith("| yes |\n\nPrices are net.")
    assert all(HEADER in text for text in texts if "Bolt" in text)


def test_a_row_longer_than_a_passage_names_each_of_its_cells(read):
    [document] = read("a.md", f"| Term | Meaning |\n|-|-|\n| Lien | {'A claim. ' * 200} |\n| Tort | A wrong |")
    text = "\n".join(text for _, text in outline(document))
    assert text.startswith("Term: Lien;\nMeaning: A claim.")
    assert text.count("A claim.") == 200
    assert text.endswith("| Term | Meaning |\n| --- | --- |\n| Tort | A wrong |")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('<tr><th>Plan<th>Period<th>Price<tr><td rowspan="2">Pro<td>Monthly<td>10<tr><td>Yearly<td>100', PLANS),
        (
            "<thead><tr><td>Plan</td><td>Period</td><td>Price</td></tr></thead><tbody><tr><th rowspan=0><h3>Pro</h3>"
            "</th><td><p>Monthly</p></td><td>10</td></tr><tr><td>Yearly</td><td>100</td></tr></tbody>",
            PLANS,
        ),
        (
            "<tr><th rowspan=2>Plan<th colspan=2>Price<tr><th>Month<th>Year<tr><td>Free<td colspan=2>0",
            "| Plan | Price Month | Price Year |\n| --- | --- | --- |\n| Free | 0 | 0 |",
        ),
        (
            "<caption>Hours</caption><tr><th>Day<th>Open<tr><td>Mon<td rowspan=2>9|5<tr><td>Tue<tr><td><td>Shut",
            "Hours\n\n| Day | Open |\n| --- | --- |\n| Mon | 9\\|5 |\n| Tue | 9\\|5 |\n|  | Shut |",
        ),
        ("<tr><th>Weight<td>2 kg<tr><th>Colour<td>Red", "|  |  |\n| --- | --- |\n| Weight | 2 kg |\n| Colour | Red |"),
    ],
    ids=["rowspan", "blocks in cells", "header of two rows", "last column", "headers down the side"],
)
def test_a_merged_cell_is_in_every_place_that_it_covers(read, rows, expected):
    [document] = read("a.html", f"<table>{rows}</table>")
    assert outline(document) == [("a", expected)]


def test_a_table_that_lays_out_a_page_keeps_its_headings(read):
    [document] = read("a.html", "<table><tr><td><h2>News</h2>Open today<td><h2>Jobs</h2>None<tr><td>Bye</table>")
    assert outline(document) == [("a › News", "Open today"), ("a › Jobs", "None\n\nBye")]


def test_a_word_file_keeps_its_headings_and_merged_cells_and_not_what_was_deleted(read):
    changed = "<w:p><w:del><w:r><w:delText>Old</w:delText></w:r></w:del><w:ins><w:r><w:t>New</w:t></w:r></w:ins></w:p>"
    table = word_table(
        ("Plan", "Period", "Price"),
        (("Pro", '<w:vMerge w:val="restart"/>'), "Monthly", "10"),
        (("", "<w:vMerge/>"), "Yearly", "100"),
    )
    [document] = read("a.docx", docx(paragraph("Größen &amp; &lt;b&gt;", "berschrift1"), changed, table))
    assert outline(document) == [("Größen & <b>", f"New\n\n{PLANS}")]
