"""Makes PDF and Word files for the tests, byte by byte."""

import io
import zipfile
import zlib

from turnlog.agents.documents.chunks import chunks_of

_W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def outline(document):
    return [(chunk.title, chunk.text) for chunk in chunks_of(document)]


def lines_at(x, *lines, top=700):
    """Lines one under another, as `drawn_pdf` takes them."""
    return [(x, top - 12 * number, line) for number, line in enumerate(lines)]


def drawn_pdf(*pages, padding=0, rotate=False):
    """Each page is a list of (x, y, text), drawn in that order in a font of 10 points whose letters are 5 wide."""
    letters = sorted({letter for page in pages for _, _, text in page for letter in text})
    codes = {letter: f"{number:02x}" for number, letter in enumerate(letters, 33)}
    pairs = " ".join(f"<{code}> <{letter.encode('utf-16-be').hex()}>" for letter, code in codes.items())
    kids = " ".join(f"{5 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]/MediaBox[0 0 600 800]/Rotate {90 * rotate}>>".encode(),
        f"<</Type/Font/Subtype/Type1/BaseFont/Plain/FirstChar 0/Widths[{'500 ' * 256}]/ToUnicode 4 0 R>>".encode(),
        _stream(f"begincmap {len(codes)} beginbfchar {pairs} endbfchar endcmap"),
    ]
    for page in pages:
        shown = (f"BT /F 10 Tf {x} {y} Td <{''.join(map(codes.get, text))}> Tj ET\n" for x, y, text in page)
        contents = len(objects) + 2
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents {contents} 0 R>>".encode())
        objects.append(_stream("".join(shown) + " " * padding))
    data, table = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return data + f"{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(data)}\n%%EOF".encode()


def _stream(text):
    packed = zlib.compress(text.encode(), 1)
    return b"<</Length %d/Filter/FlateDecode>>\nstream\n%s\nendstream" % (len(packed), packed)


def paragraph(text, style=""):
    styled = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{styled}<w:r><w:t>{text}</w:t></w:r></w:p>"


def word_table(*rows):
    """A cell is its text, or its text and its properties."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    lines = ("".join(f"<w:tc><w:tcPr>{how}</w:tcPr>{paragraph(text)}</w:tc>" for text, how in row) for row in cells)
    return f"<w:tbl>{''.join(f'<w:tr>{line}</w:tr>' for line in lines)}</w:tbl>"


def docx(*blocks):
    # German Word's id for its first heading style. Its name is English in every language.
    style = '<w:style w:type="paragraph" w:styleId="berschrift1"><w:name w:val="heading 1"/></w:style>'
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", f"<w:document {_W}><w:body>{''.join(blocks)}</w:body></w:document>")
        archive.writestr("word/styles.xml", f"<w:styles {_W}>{style}</w:styles>")
    return output.getvalue()
