"""A record's other fields as text, so that a model or a quotation can give a price that is in no sentence."""

from collections.abc import Iterator, Mapping

from turnlog.events.domain.model import Json, Source

COLUMNS = "columns"
_LONGEST_VALUE = 500
_LONGEST_LIST = 4000


def listed_columns(fields: Mapping[str, Json]) -> list[str]:
    """Such as "price: 39.90", for each field that has a value."""
    return [f"{name}: {text}" for name, value in fields.items() if (text := " ".join(_as_text(value).split()))]


def unlisted_columns(title: str, text: str, fields: Mapping[str, Json]) -> str:
    """The fields that the text does not list already, as one line."""
    columns = [column for column in listed_columns(fields) if column not in text]
    listed = "; ".join(_within_limit(columns))
    # A question about a figure names the thing, so the two must be quotable as one sentence.
    return f"{title} – {listed}" if title and any(character.isdigit() for character in listed) else listed


def with_columns(text: str, columns: str) -> str:
    return "\n\n".join(filter(None, (text, columns)))


def columns_of(source: Source) -> str:
    """They are among its attributes, so that its `text` is the document's own."""
    return str(source.attributes.get(COLUMNS, "")) if isinstance(source.attributes, dict) else ""


def full_text_of(source: Source) -> str:
    return with_columns(source.text, columns_of(source))


def _within_limit(columns: list[str]) -> Iterator[str]:
    """Long values are cut, and the more so the more columns there are."""
    is_short = sum(min(len(column), _LONGEST_VALUE) for column in columns) <= _LONGEST_LIST
    longest = _LONGEST_VALUE if is_short else _LONGEST_VALUE // 5
    room = _LONGEST_LIST
    for column in columns:
        if room <= 0:
            return
        yield column if len(column) <= longest else f"{column[:longest]}…"
        room -= min(len(column), longest)


def _as_text(value: Json) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_as_text(inner)}" for name, inner in value.items() if inner is not None)
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)
