"""Keeping a model's reasoning out of its streamed text."""

from turnlog.agents.models.interface import Restart

_OPEN, _CLOSE = "<think>", "</think>"
_QUOTES = ("`", '"', "'")


class ReasoningFilter:
    """Removes a leading `<think>…</think>`, or everything before a bare `</think>`.

    Some chat templates write the opening tag themselves, and the reply then looks like an answer until the
    closing tag comes. While `holding`, nothing is shown before that tag or the end of the reply.
    """

    def __init__(self, *, holding: bool = False, enabled: bool = True) -> None:
        self.holding = holding and enabled
        self.saw_bare_tag = False
        self._watching = enabled
        self._text = ""
        self._shown = 0
        self._searched = 0

    @property
    def text(self) -> str:
        """The reply so far, without what is known to be reasoning."""
        return "" if self._inside else self._text.strip()

    def feed(self, fragment: str) -> list[str | Restart]:
        self._text = self._text + fragment if self._text else fragment.lstrip()
        pieces: list[str | Restart] = []
        if self._watching and (end := self._closing_tag()) is not None:
            self.saw_bare_tag = not self._inside
            if self._shown:
                pieces.append(Restart())
            self._text, self._shown = self._text[end:].lstrip(), 0
            self._watching = self.holding = False
        return pieces + self._show(self._certain())

    def stop_holding(self) -> list[str | Restart]:
        self.holding = False
        return self._show(self._certain())

    def finish(self) -> list[str | Restart]:
        return self._show(len(self.text))

    @property
    def _inside(self) -> bool:
        return self._watching and self._text.startswith(_OPEN)

    def _closing_tag(self) -> int | None:
        start, self._searched = self._searched, max(0, len(self._text) - len(_CLOSE) + 1)
        while (found := self._text.find(_CLOSE, start)) >= 0:
            before = self._text[:found]
            # An answer may speak of the tags: then they come as a pair, or in an open quotation.
            quoted = before.endswith(_QUOTES) and before.count(before[-1]) % 2 == 1
            if self._inside or not (quoted or _OPEN in before):
                return found + len(_CLOSE)
            start = found + 1
        return None

    def _certain(self) -> int:
        """How much of the text can be neither reasoning, the start of a tag, nor white space at the end."""
        text = self._text
        if self._watching:
            if self.holding or self._inside or _OPEN.startswith(text):
                return 0
            start = text.rfind("<", -len(_CLOSE))
            if start >= 0 and _CLOSE.startswith(text[start:]):
                text = text[:start]
        return len(text.rstrip())

    def _show(self, end: int) -> list[str | Restart]:
        if end <= self._shown:
            return []
        fresh, self._shown = self._text[self._shown : end], end
        return [fresh]
