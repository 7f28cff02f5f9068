"""JSON as models write it: bare, in a code fence, or after a sentence."""

import json
import re

from turnlog.events.domain.model import Json

_FENCE = re.compile(r"```[a-zA-Z]*\s*(?=[\[{])")
_OPENING = re.compile(r"[\[{]")


def parse_json(text: str) -> Json:
    """The object or array in a reply. Raises ValueError if there is none."""
    starts = [found.start() for found in [_OPENING.search(text)] if found]
    fenced = [found.end() for found in _FENCE.finditer(text)]
    # A reply that opens with JSON may quote a fence in a string; one that opens with prose may hold a stray bracket.
    bare = bool(starts) and not text[: starts[0]].strip()
    for start in starts + fenced if bare else fenced + starts:
        try:
            # The decoder finds the value's end, so no closing fence is ever searched for.
            return json.JSONDecoder(strict=False).raw_decode(text, start)[0]
        except (ValueError, RecursionError):
            continue
    raise ValueError("the reply holds no complete JSON object or array")
