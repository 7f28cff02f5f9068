"""Writes docs/reference.md from the public names' source. With --check it only says whether the page is current.

Types and signatures are shown as the source spells them. A field's meaning is its docstring, its pydantic
description, or else what the Avro schema says of it.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import turnlog
from turnlog import openai_agents, schemas, testing

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
INTRODUCTION = """# Python reference

Every public name, made from the code by `./run reference`. Start with the [tutorial](tutorial.md);
[the client and agents](client.md) explains how the parts fit. `Json` is any JSON value.
"""
# The Avro records that describe the fields of a class which is not a record itself.
DESCRIBED_BY = {
    "Question": ("QuestionAsked",),
    "Answer": ("QuestionAnswered",),
    "Interaction": ("QuestionAnswered",),
    "Event": ("ConversationCleared",),
    "Outcome": ("QuestionAnswered",),
    "StoredAttachment": ("Attachment",),
    "WriteOptions": ("ConversationCleared",),
    "QuestionOptions": ("QuestionAsked",),
}
LONGEST_LINE = 116

Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def module_tree(name: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[name]))


def node_of(thing: Any) -> Any:
    """Of overloads, the last: the implementation."""
    node: Any = module_tree(thing.__module__)
    for name in thing.__qualname__.split("."):
        node = [each for each in node.body if getattr(each, "name", "") == name][-1]
    return node


def avro_docs(schema: Any) -> Iterator[tuple[tuple[str, str], str]]:
    """By a record's name and a field's. The record's own is under an empty field name."""
    if isinstance(schema, dict) and schema.get("type") == "record":
        for name, part in [("", schema), *((field["name"], field) for field in schema["fields"])]:
            yield (
                (schema["name"].rpartition(".")[2], name),
                part.get("doc", "").removeprefix("JSON text. ").replace("Null", "None"),
            )
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from avro_docs(part)


AVRO_DOCS = dict(avro_docs(list(schemas.current().values())))


def is_ours(thing: object) -> bool:
    return inspect.isclass(thing) and thing.__module__.startswith("turnlog.")


def prose(text: str | None) -> str:
    """A docstring as Markdown, in which its indented examples are code already."""
    return f"{text}\n" if text else ""


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


class Page:
    """Also collects the classes that the public ones mention, so that they are described too."""

    def __init__(self, public: list[Any]) -> None:
        self.public = public
        self.mentioned: list[type] = []

    def code(self, node: ast.AST, module: str) -> str:
        for path in re.findall(r"[A-Za-z_][\w.]*", text := ast.unparse(node)):
            thing: Any = sys.modules[module]
            for name in path.split("."):
                thing = getattr(thing, name, None)
            if is_ours(thing) and thing not in (*self.public, *self.mentioned):
                self.mentioned.append(thing)
        text = re.sub(r"^'(.*)'$", r"\1", text)
        return re.sub(r"\b(?<!\.)[a-z_]+\.(?=[A-Z])", "", text)

    def signature(self, function: Any, name: str) -> str:
        node, module = node_of(function), function.__module__
        arguments = re.sub(r"^self(, /)?(, )?", "", self.code(node.args, module))
        arguments = re.sub(r"(: [^=:]+)=", r"\1 = ", arguments)
        returns = f" -> {self.code(node.returns, module)}" if node.returns and node.name != "__init__" else ""
        line = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{name}({arguments}){returns}"
        if any(ast.unparse(each).endswith("property") for each in node.decorator_list):
            line = name + returns.replace(" ->", ":")
        unbroken = re.sub(r"(?<!,) | (?=[^\[]*\])", "\0", line)
        lines = textwrap.wrap(unbroken, LONGEST_LINE, subsequent_indent="    ", break_long_words=False)
        return "```\n{}\n```\n{}".format("\n".join(lines).replace("\0", " "), prose(ast.get_docstring(node)))

    def bases(self, kind: type) -> list[type]:
        """Those whose members are shown as its own: it and its ancestors, but for public ones and theirs."""
        ancestors = [*kind.__mro__, *getattr(kind, "__orig_bases__", ())]
        shown_elsewhere = {base for each in ancestors[1:] if each in self.public for base in each.__mro__}
        return [each for each in dict.fromkeys(reversed(ancestors)) if is_ours(each) and each not in shown_elsewhere]

    def fields(self, kind: type) -> dict[str, str]:
        rows = {}
        for base in self.bases(kind):
            body = node_of(base).body
            for node, after in zip(body, [*body[1:], None], strict=True):
                if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith(
                    ("_", "model_")
                ):
                    if "compare=False" in ast.unparse(node):  # The runtime's own handles.
                        continue
                    default, meaning = default_and_description(node.value)
                    if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant):
                        meaning = str(after.value.value)
                    records = (kind.__name__, *DESCRIBED_BY.get(kind.__name__, ()))
                    meaning = meaning or next(filter(None, (AVRO_DOCS.get((each, name)) for each in records)), "")
                    kind_of_field = cell(self.code(node.annotation, base.__module__))
                    rows[name] = (
                        f"| `{name}` | `{kind_of_field}` | {default and f'`{cell(default)}`'} | {cell(meaning)} |"
                    )
        order = [*getattr(kind, "model_fields", ()), *rows]
        return {name: rows[name] for name in order if name in rows}

    def methods(self, kind: type) -> Iterator[str]:
        members = {name: member for base in self.bases(kind) for name, member in vars(base).items()}
        for name, member in members.items():
            function = inspect.unwrap(getattr(member, "fget", member))
            is_written = inspect.isfunction(function) and function.__code__.co_filename.endswith(".py")
            is_constructor = name == "__init__" and kind in self.public
            if (
                is_written
                and function.__module__.startswith("turnlog.")
                and (is_constructor or not name.startswith("_"))
            ):
                yield self.signature(function, kind.__name__ if is_constructor else name)

    def section(self, name: str, thing: Any) -> Iterator[str]:
        yield f"### {name}\n"
        if inspect.isfunction(thing):
            yield self.signature(thing, name)
        elif not inspect.isclass(thing):
            (alias,) = [each for each in module_tree(turnlog.Question.__module__).body if assigns(each, name)]
            yield f"```\n{ast.unparse(alias)}\n```\n"
        else:
            parent = next((each.__name__ for each in thing.__mro__[1:] if each in self.public), "")
            about = ast.get_docstring(node_of(thing)) or AVRO_DOCS.get((name, ""), "")
            yield prose(" ".join(filter(None, [parent and f"A kind of [{parent}](#{parent.lower()}).", about])))
            if rows := self.fields(thing):
                yield "\n".join(["| Field | Type | Default | Meaning |", "|---|---|---|---|", *rows.values(), ""])
            yield from () if thing is turnlog.Client else self.methods(thing)


def assigns(node: ast.stmt, name: str) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name


def default_and_description(value: ast.expr | None) -> tuple[str, str]:
    if not (isinstance(value, ast.Call) and ast.unparse(value.func).lower() == "field"):
        return ast.unparse(value) if value else "", ""
    given = {each.arg: each.value for each in value.keywords} | ({"default": value.args[0]} if value.args else {})
    default = ast.unparse(given["default"]) if "default" in given else ""
    if "default_factory" in given:
        default = f"{ast.unparse(given['default_factory'])}()".replace("dict()", "{}").replace("list()", "[]")
    return default, str(getattr(given.get("description"), "value", ""))


def group_of(thing: Any) -> str:
    module = getattr(thing, "__module__", "")
    if inspect.isclass(thing) and issubclass(thing, turnlog.TurnlogError):
        return "Errors"
    if inspect.isclass(thing) and issubclass(thing, turnlog.Event):
        return "Events"
    if module.startswith("turnlog.agents.") or thing is turnlog.Agent:
        return "Agents and tools"
    return "Clients" if module.startswith("turnlog.service.client.") else "What is stored and read"


def rendered() -> str:
    groups: dict[str, dict[str, Any]] = {
        title: {} for title in ("Agents and tools", "Clients", "What is stored and read", "Events", "Errors")
    }
    for name in turnlog.__all__:
        groups[group_of(getattr(turnlog, name))][name] = getattr(turnlog, name)
    for module in (testing, openai_agents):
        groups[f"In {module.__name__}"] = {name: getattr(module, name) for name in module.__all__}
    page, parts = Page([thing for group in groups.values() for thing in group.values()]), [INTRODUCTION]
    index = [
        f"| {title} | {', '.join(f'[{name}](#{name.lower()})' for name in names)} |" for title, names in groups.items()
    ]
    parts.append("\n".join(["| Group | Names |", "|---|---|", *index, ""]))
    for title, group in groups.items():
        parts += [f"## {title}\n", *(part for name, thing in group.items() for part in page.section(name, thing))]
    parts += ["## Other types\n", "The names above take or give these. They are not for importing.\n"]
    for kind in page.mentioned:  # It grows meanwhile.
        parts += page.section(kind.__name__, kind)
    return "\n".join(filter(None, parts))


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(rendered())
    elif PAGE.read_text() != rendered():
        sys.exit("docs/reference.md is out of date; `./run reference` writes it again.")
