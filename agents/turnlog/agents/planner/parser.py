"""Reading a plan's steps out of a model's reply while it is still arriving."""

import json
import re

from turnlog.agents.tools.ledger import storable
from turnlog.events.domain.model import Json

_MAX_CHARACTERS = 100_000
_AT_ONCE = re.compile(r'\s*(?:```\w*\s*)?(?:\{\s*"(?:steps|plan)"\s*:\s*)?\[(?=\s*(?:\{|\]))')
_AFTER_PROSE = re.compile(r'\[(?=\s*\{\s*")')
_NOT_A_GAP = re.compile(r"[^\s,]")
_DECODER = json.JSONDecoder(strict=False)


class PlanParser:
    """Steps come out early only if the reply opens with the plan.

    A reply that opens with prose may yet turn out to be reasoning, with drafts in it, so its plan
    is read once the reply is whole.
    """

    def __init__(self) -> None:
        self.text = ""
        self.steps: list[Json] = []
        self.error = ""
        self._position: int | None = None
        self._closed = False

    def feed(self, piece: str) -> list[Json]:
        """The steps that this piece completes."""
        if self._closed or len(self.text) > _MAX_CHARACTERS:
            return []
        self.text = (self.text + piece)[: _MAX_CHARACTERS + 1]
        if self._position is None and (opening := _AT_ONCE.match(self.text)):
            self._position = opening.end()
        return self._read() if "}" in piece else []

    def finish(self) -> list[Json]:
        """The remaining steps. Sets `error` if the reply holds no whole plan."""
        if self._position is None and (opening := _AFTER_PROSE.search(self.text)):
            self._position = opening.end()
        steps = self._read()
        if self._position is None:
            self.error = "the reply holds no JSON array of steps"
        elif not self._closed and len(self.text) > _MAX_CHARACTERS:
            self.error = f"the plan is longer than {_MAX_CHARACTERS} characters"
        elif not self._closed:
            self.error = f"the plan is not complete, valid JSON: {self.error or 'the closing ] is missing'}"
        return steps

    def _read(self) -> list[Json]:
        known, self.error = len(self.steps), ""
        while self._position is not None and (start := _NOT_A_GAP.search(self.text, self._position)):
            if start[0] == "]":
                self._closed = True
                break
            try:
                step, end = _DECODER.raw_decode(self.text, start.start())
            except (ValueError, RecursionError) as error:
                self.error = _worded(error)
                break
            if not storable(step):
                self.error = f"step {len(self.steps) + 1} holds NaN, broken Unicode or too much nesting"
                break
            self.steps.append(step)
            self._position = end
        return self.steps[known:]


def _worded(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} near {error.doc[max(error.pos - 30, 0) : error.pos + 30]!r}"
    return "a value is too large or too deeply nested"
