"""PDFs are read in the order in which people read them."""

import pytest

from tests.unit.agents.documents.kit import drawn_pdf, lines_at
from turnlog.agents.documents.chunks import chunks_of

LEFT = ("Refunds are paid within", "fourteen days of the return", "to the card that was used.")
MIDDLE = ("Lunch is served daily", "from noon until two", "on the ground floor.")
RIGHT = ("Parking is free for all", "staff on weekdays and", "costs five euros otherwise.")


@pytest.fixture
def text_of(read):
    def text_of(*drawn, **options):
        [document] = read("a.pdf", drawn_pdf(list(drawn), **options))
        return "\n\n".join(chunk.text for chunk in chunks_of(document))

    return text_of


def row_by_row(*columns):
    return sorted((line for column in columns for line in column), key=lambda line: -line[1])


@pytest.mark.parametrize(
    "drawn",
    [
        row_by_row(lines_at(50, *LEFT), lines_at(300, *RIGHT)),
        row_by_row(lines_at(50, *LEFT), lines_at(196, *RIGHT, top=694)),
        lines_at(300, *RIGHT) + lines_at(50, *LEFT),
        lines_at(50, *(left.ljust(34) + right for left, right in zip(LEFT, RIGHT, strict=True))),
    ],
    ids=["row by row", "narrow gutter and uneven lines", "right first", "set apart by spaces"],
)
@pytest.mark.parametrize("rotate", [False, True])
def test_each_column_is_whole(text_of, drawn, rotate):
    assert text_of(*drawn, rotate=rotate).split() == " ".join((*LEFT, *RIGHT)).split()


def test_three_columns_stand_between_a_title_and_a_footer(text_of):
    title, footer = "A title that runs across the whole width of all the three columns", "Page 1"
    columns = row_by_row(lines_at(20, *LEFT), lines_at(200, *MIDDLE), lines_at(380, *RIGHT))
    text = text_of((100, 720, title), *columns, (20, 30, footer))
    assert text.split() == " ".join((title, *LEFT, *MIDDLE, *RIGHT, footer)).split()


def test_a_table_is_not_taken_for_columns(text_of):
    ways = lines_at(50, "Kind of delivery", "Standard within Germany", "Express within Europe")
    times = lines_at(300, "Time it takes", "three to five days", "one or two days")
    assert text_of(*row_by_row(ways, times)).split("\n") == [
        "| Kind of delivery | Time it takes |",
        "| --- | --- |",
        "| Standard within Germany | three to five days |",
        "| Express within Europe | one or two days |",
    ]


@pytest.mark.parametrize(
    ("lines", "word"),
    [
        (("Ask for reim-", "bursement early."), "reimbursement"),
        (("A long-", "term lease."), "long-term"),
        (("Die Ur-", "laubstage."), "Urlaubstage"),
        (("Компен-", "сация."), "Компенсация"),
        (("A fire-", "proof safe, fire-proof."), "A fire-proof"),
        (("It came with-", "out it, without doubt."), "came without"),
        (("Baden-", "Württemberg"), "Baden-Württemberg"),
        (("State-of-the-", "art"), "State-of-the-art"),
        (("Pages 10-", "12"), "10-\n12"),
    ],
)
def test_a_word_broken_at_the_end_of_a_line_is_whole(text_of, lines, word):
    assert word in text_of(*lines_at(50, *lines))


@pytest.mark.parametrize(
    ("drawn", "text"),
    [
        ("ﺍﻟﻔﺎﺗﻮﺭﺓ"[::-1], "الفاتورة"),
        ("ימים"[::-1] + " 14 " + "תוך"[::-1], "תוך 14 ימים"),
        ("An oﬃce ﬂoor of 5 m²", "An office floor of 5 m²"),
    ],
)
def test_the_shapes_of_letters_become_letters_in_the_order_of_reading(text_of, drawn, text):
    assert text_of((50, 700, drawn)) == text
