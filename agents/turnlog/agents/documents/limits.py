"""How much `ingest` takes from one file or record. Within these, it needs less than 500 MB for any of them."""

from turnlog.agents.documents.model import Unreadable

MIB = 2**20

FILE_BYTES = 128 * MIB
"""A file that is read whole, which is any but JSON Lines. For a gzipped file, its size unpacked."""
PAGE_BYTES = 32 * MIB
"""A file of Markdown, HTML or text, with the images that it holds."""
DOCUMENT_CHARACTERS = 12 * MIB
RECORD_CHARACTERS = 8 * MIB
PASSAGES = 50_000
"""Of one document."""
HTML_TAGS = 150_000
ELEMENTS = 250_000
"""The tags of a Word file, the blocks of Markdown, or the characters on one page of a PDF."""


def too_much(what: str, limit: int, unit: str) -> Unreadable:
    amount = f"{limit // MIB} MiB" if limit % MIB == 0 else f"{limit:,}"
    return Unreadable(f"{what} over the limit of {amount} {unit}".rstrip() + "; split it into smaller ones")


def check_text(characters: int) -> None:
    if characters > DOCUMENT_CHARACTERS:
        raise too_much("it is", DOCUMENT_CHARACTERS, "of text")
