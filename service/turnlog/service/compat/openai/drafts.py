"""The text of an answer's attempts, for a protocol in which nothing that was sent can be taken back. Pure."""

from typing import NamedTuple


class Advance(NamedTuple):
    text: str
    starts_over: bool = False
    """What was sent is not how the answer begins. `text` is then the answer so far."""


class Draft:
    """A new attempt is silent while it repeats what was sent, so most retries do not show."""

    def __init__(self) -> None:
        self._attempt = ""
        self._sent: list[str] = []
        self._ahead = ""
        """What was sent before the present attempt began."""
        self._repeated = 0

    @property
    def sent(self) -> str:
        return "".join(self._sent)

    def add(self, attempt: str, text: str) -> Advance:
        if attempt != self._attempt:
            self._attempt, self._ahead, self._repeated = attempt, self.sent, 0
        expected = self._ahead[self._repeated : self._repeated + len(text)]
        if not text.startswith(expected):
            self._sent, self._ahead = [self._ahead[: self._repeated] + text], ""
            return Advance(self._sent[0], starts_over=True)
        self._repeated += len(expected)
        self._sent.append(text[len(expected) :])
        return Advance(self._sent[-1])

    def finish(self, text: str) -> Advance:
        """`text` is the whole answer."""
        sent, self._sent = self.sent, [text]
        return Advance(text[len(sent) :]) if text.startswith(sent) else Advance(text, starts_over=True)
