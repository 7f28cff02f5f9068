"""A template is text with `{{name}}` placeholders. `\\{{` is a literal `{{`. Nothing else is special."""

import re
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Frozen

MAX_TEMPLATE_CHARACTERS = 100_000
_MARKUP = re.compile(r"\\\{\{|\{\{(?:[ \t]*([A-Za-z_]\w*)[ \t]*\}\})?")
_SINGLE_BRACES = re.compile(r"(?<![{$])\{(\w+)\}(?!\})")


@dataclass(frozen=True, kw_only=True)
class TemplateKind:
    """A place where an agent uses a template. `default` is the built-in template of the same name."""

    name: str
    default: str
    placeholders: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    description: str = ""

    def __post_init__(self) -> None:
        self.check(self.default)

    def check(self, text: str) -> None:
        """Refuse text that could not be filled, or that leaves out what the model has to see."""
        known = ", ".join(map(_written, self.placeholders)) or "none"
        if len(text) > MAX_TEMPLATE_CHARACTERS:
            raise _invalid(f"a template holds at most {MAX_TEMPLATE_CHARACTERS:,} characters")
        used = set()
        for found in _MARKUP.finditer(text):
            if found[0] == "{{":
                line = text.count("\n", 0, found.start()) + 1
                raise _invalid(
                    f"line {line}: '{{{{' must open a plain placeholder ({known}); write '\\{{{{' for the braces"
                )
            if found[1] and found[1] not in self.placeholders:
                raise _invalid(f"unknown placeholder {_written(found[1])}; those of {self.name} are: {known}")
            used.add(found[1])
        for found in _SINGLE_BRACES.finditer(text):
            if found[1] in self.placeholders:
                raise _invalid(f"{found[0]} would not be filled; write {_written(found[1])}")
        if missing := [name for name in self.required if name not in used]:
            raise _invalid(f"a template of kind {self.name} must use {', '.join(map(_written, missing))}")


class Template(Frozen):
    name: str
    version: int = Field(description="Counts from 1. A built-in template is version 0.")
    kind: str
    text: str
    description: str = ""
    create_time: datetime | None = None

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    def fill(self, **values: str) -> str:
        """One pass, so that a value is never read as a template."""
        return _MARKUP.sub(lambda found: values[found[1]] if found[1] else "{{", self.text).strip()


def _written(name: str) -> str:
    return "{{" + name + "}}"


def _invalid(reason: str) -> Refused:
    return Refused("invalid_template", reason)
