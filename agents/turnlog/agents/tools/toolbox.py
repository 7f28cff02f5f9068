"""An agent's tools, and the choice of which to describe when there are many."""

import asyncio
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Protocol

from turnlog.agents.tools.contract import Tool
from turnlog.agents.tools.schemas import field_names
from turnlog.events.domain.errors import Misconfigured

SOLVER = "solver"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")


class ToolServer(Protocol):
    async def tools(self) -> Sequence[Tool]: ...
    async def close(self) -> None: ...


class Toolbox:
    """An agent's tools by name: its own, and those that its servers list at the moment."""

    def __init__(self, tools: Iterable[Tool] = (), servers: Iterable[ToolServer] = ()) -> None:
        self._own = by_name(tools)
        self._servers = list(servers)

    async def tools(self) -> dict[str, Tool]:
        served = await asyncio.gather(*(server.tools() for server in self._servers))
        return by_name([*self._own.values(), *(tool for tools in served for tool in tools)])

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if tool.name == SOLVER:
            raise Misconfigured(f"a tool cannot be called '{SOLVER}': that name ends a plan")
        if named.setdefault(tool.name, tool) is not tool:
            raise Misconfigured(f"two tools are called '{tool.name}'; rename one, or give an MCP server a `prefix`")
    return named


def no_such_tool(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name, known, n=3)
    return f"there is no tool '{name}'" + (f" (did you mean {' or '.join(close)}?)" if close else "")


def relevant(tools: Mapping[str, Tool], text: str, limit: int, always: Collection[str] = ()) -> list[Tool]:
    """The tools that share the rarest words with the text, each with a tool that supplies what it needs."""
    if len(tools) <= limit:
        return list(tools.values())
    vocabulary = {name: _words(f"{name} {tool.description}") for name, tool in tools.items()}
    frequency = Counter(word for words in vocabulary.values() for word in words)
    asked = _words(text)

    def score(name: str) -> float:
        shared = [*(vocabulary[name] & asked), *(_words(name) & asked)]
        return math.fsum(math.log(len(tools) / frequency[word]) for word in shared)

    ranked = sorted(tools, key=score, reverse=True)
    outputs = {name: field_names(tool.output_schema) for name, tool in tools.items()}
    needs = {name: tool.input_schema.get("required", ()) for name, tool in tools.items()}
    chosen = dict.fromkeys(name for name in always if name in tools)
    room = max(limit, len(chosen))
    for name in ranked:
        chosen[name] = None
        for argument in needs[name]:
            suppliers = (other for other in ranked if argument in outputs[other] and argument not in needs[other])
            chosen[next(suppliers, name)] = None
        if len(chosen) >= room:
            break
    kept = set(list(chosen)[:room])
    return [tool for name, tool in tools.items() if name in kept]


def _words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _WORD.findall(text)}
