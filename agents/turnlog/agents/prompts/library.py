"""Registered templates. Each version is written once, under a key of its own, and never changes."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Protocol

from turnlog.agents.contract import CannotAnswer
from turnlog.agents.prompts.template import Template, TemplateKind
from turnlog.events.domain.errors import Conflict, NotFound, Refused
from turnlog.events.domain.model import Json

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_RACES = 50
_DELETED = {"deleted": True}


class Store(Protocol):
    async def items(self, key_prefix: str, /) -> Mapping[str, Json]: ...

    async def add(self, key: str, value: Json, /) -> bool: ...


class Templates:
    """Without a store there are only the built-in templates."""

    def __init__(self, store: Store | None = None, kinds: Iterable[TemplateKind] = ()) -> None:
        self._store = store
        self.kinds = {kind.name: kind for kind in kinds}

    async def resolve(self, kind: TemplateKind, reference: str = "") -> Template:
        """For agents: the template `name` or `name@version`, or else the one named after the kind."""
        name, _, version = (reference or kind.name).partition("@")
        if version and not version.isdecimal():
            raise CannotAnswer(f"{reference!r} is neither NAME nor NAME@VERSION", "unknown_template")
        found = _chosen(await self._history(name), kind if name == kind.name else None, int(version or -1))
        if found is None:
            raise CannotAnswer(f"the template {reference!r} is not registered", "unknown_template")
        if found.kind != kind.name:
            raise CannotAnswer(f"the template {name!r} is of kind {found.kind}, not {kind.name}", "invalid_template")
        return found

    async def get(self, name: str, version: int | None = None) -> Template:
        found = _chosen(await self._history(name), self.kinds.get(name), -1 if version is None else version)
        if found is None:
            raise _not_found(name if version is None else f"{name}@{version}")
        return found

    async def versions(self, name: str) -> list[Template]:
        """Oldest first, the built-in one included."""
        found = [_built_in(self.kinds[name])] if name in self.kinds else []
        found += [template for template in await self._history(name) if template]
        if not found:
            raise _not_found(name)
        return found

    async def latest(self) -> list[Template]:
        """The template in force under each name."""
        histories = await self._histories("template/")
        names = sorted({*histories, *self.kinds})
        return [found for name in names if (found := _chosen(histories.get(name, []), self.kinds.get(name), -1))]

    async def register(self, name: str, text: str, *, kind: str = "", description: str = "") -> Template:
        """Add a version, unless the latest is the same. A built-in template's name overrides it."""
        if not _NAME.fullmatch(name):
            raise Refused("invalid_template", "a template's name is 1 to 100 letters, digits, '.', '_' and '-'")
        if not text.strip():
            raise Refused("invalid_template", "the template is empty")
        for _ in range(_RACES):
            history = await self._history(name)
            current = _chosen(history, self.kinds.get(name), -1)
            chosen = self._kind_for(name, kind, current)
            chosen.check(text)
            if current and current.version and current.text == text and description in ("", current.description):
                return current
            template = Template(
                name=name,
                version=len(history) + 1,
                kind=chosen.name,
                text=text,
                description=description or (current.description if current else ""),
                create_time=datetime.now(UTC),
            )
            if await self._add(name, template.version, template.model_dump(mode="json")):
                return template
        raise _busy(name)

    async def delete(self, name: str) -> None:
        """Retire the name, which brings back a built-in template. Assistants that pin a version keep it."""
        for _ in range(_RACES):
            history = await self._history(name)
            if not history or history[-1] is None:
                raise _not_found(name)
            # A deletion takes a number too, so that name@version never comes to mean other text.
            if await self._add(name, len(history) + 1, _DELETED):
                return
        raise _busy(name)

    def _kind_for(self, name: str, asked: str, current: Template | None) -> TemplateKind:
        if current and asked not in ("", current.kind):
            raise Refused("invalid_template", f"{name} is of kind {current.kind}, and a template keeps its kind")
        kind = self.kinds.get(current.kind if current else asked)
        if kind is None:
            raise Refused("invalid_template", f"a new template needs a kind, one of: {', '.join(sorted(self.kinds))}")
        return kind

    async def _add(self, name: str, version: int, value: Json) -> bool:
        if self._store is None:
            raise Refused("invalid_template", "there is no store to keep templates in")
        return await self._store.add(f"template/{name}/{version:09}", value)

    async def _history(self, name: str) -> list[Template | None]:
        return (await self._histories(f"template/{name}/")).get(name, [])

    async def _histories(self, key_prefix: str) -> dict[str, list[Template | None]]:
        """Each name's versions in order, with None for a deletion."""
        stored = await self._store.items(key_prefix) if self._store else {}
        histories: dict[str, list[Template | None]] = {}
        for key in sorted(stored):
            version = None if stored[key] == _DELETED else Template.model_validate(stored[key])
            histories.setdefault(key.split("/")[1], []).append(version)
        return histories


def _chosen(history: list[Template | None], built_in: TemplateKind | None, version: int) -> Template | None:
    """A version of -1 means the latest."""
    if version > 0:
        return history[version - 1] if version <= len(history) else None
    if version < 0 and history and history[-1]:
        return history[-1]
    return _built_in(built_in) if built_in else None


def _built_in(kind: TemplateKind) -> Template:
    return Template(name=kind.name, version=0, kind=kind.name, text=kind.default, description=kind.description)


def _not_found(name: str) -> NotFound:
    return NotFound("not_found", f"no template {name!r} is registered")


def _busy(name: str) -> Conflict:
    return Conflict("version_conflict", f"others keep changing the template {name!r}; try again")
