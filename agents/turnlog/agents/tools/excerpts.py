"""Cutting JSON to a budget for a model to read. References always see the whole value."""

import json
from itertools import islice

from turnlog.events.domain.model import Json

_MAX_DEPTH = 24


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def cut(value: Json, characters: int) -> str:
    """The value as JSON. If that is too long, its shape stays, with long lists and texts shortened and marked."""
    text = compact(value)
    if len(text) <= characters:
        return text
    best, low, high = None, 1, characters
    while low <= high:
        width = (low + high) // 2
        candidate = compact(_narrowed(value, width, _MAX_DEPTH))
        if len(candidate) <= characters:
            best, low = candidate, width + 1
        else:
            high = width - 1
    return best or clipped(text, characters)


def cut_by_depth(tree: Json, characters: int) -> str:
    """The top levels of a tree, as many as fit. Each level that is shown is shown in full, if the first fits."""
    text = compact(tree)
    if len(text) <= characters:
        return text
    best = None
    for depth in range(1, _MAX_DEPTH):
        candidate = compact(_narrowed(tree, len(text), depth))
        if len(candidate) > characters:
            break
        best = candidate
    return best or cut(_narrowed(tree, len(text), 1), characters)


def clipped(text: str, characters: int) -> str:
    mark = "… [cut]"
    return text if len(text) <= characters else text[: max(characters - len(mark), 0)] + mark


def shares(sizes: list[int], total: int) -> list[int]:
    """Splits a budget so that small things stay whole and large ones get equal parts of the rest."""
    granted = [0] * len(sizes)
    for done, position in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        granted[position] = min(sizes[position], total // (len(sizes) - done))
        total -= granted[position]
    return granted


def _narrowed(value: Json, width: int, depth: int) -> Json:
    if isinstance(value, str) and len(value) > (length := 40 + width * 20):
        return f"{value[:length]}… [{len(value) - length} more characters cut]"
    if isinstance(value, list | dict) and value and depth == 0:
        return f"… [{len(value)} {'items' if isinstance(value, list) else 'fields'} cut]"
    if isinstance(value, list):
        items = [_narrowed(item, width, depth - 1) for item in value[:width]]
        return items if len(value) <= width else [*items, f"… [{len(value) - width} more items cut]"]
    if isinstance(value, dict):
        # A record's fields say more than a list's later items.
        kept = max(width, 24)
        fields = {name: _narrowed(item, width, depth - 1) for name, item in islice(value.items(), kept)}
        return fields if len(value) <= kept else fields | {"…": f"[{len(value) - kept} more fields cut]"}
    return value
