"""Prints all that programs can depend on, given the URL of the API of a running store that serves `echo`.

Each thing has a line of words. A word that starts with `!` names an input that is required, and any other is an offer.
surface.json is what this printed under the release.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import os
import sys
import time
import typing

import httpx
import typer.main
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from pydantic import BaseModel

from tests.outsider import consume
from turnlog.service.cli import app
from turnlog.service.settings import Settings

PROTOCOLS = ("__init__", "__call__", "__enter__", "__aenter__", "__iter__", "__aiter__")
SIMPLE = (str, int, float, bool, tuple, type(None))
TRACEPARENT = f"00-{'1' * 32}-{'2' * 16}-01"
OWN_HEADER = "turnlog_nudge"  # Between turnlog's roles, and no part of the protocol.


def default_word(name, value):
    return f"{name}={json.dumps(value)}".replace(" ", "_").replace('"', "'")


def signature_words(function):
    signature, hints = inspect.signature(function), hints_of(function)
    if inspect.iscoroutinefunction(function):
        yield "async"
    for place, parameter in enumerate(each for each in signature.parameters.values() if each.name != "self"):
        name, hint = parameter.name, hints.get(parameter.name)
        if typing.get_origin(hint) is typing.Unpack:
            yield from typing.get_args(hint)[0].__annotations__
        elif parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            yield "**" if parameter.kind is parameter.VAR_KEYWORD else "*"
        else:
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{name}@{place}"
            if parameter.default is parameter.empty:
                yield from (name, f"!{name}")
            else:
                yield name
                if parameter.default is not None and isinstance(parameter.default, SIMPLE):
                    yield default_word(name, parameter.default)
    yield from (f"->{name}" for name in getattr(hints.get("return"), "model_fields", ()))


def hints_of(function):
    try:
        return typing.get_type_hints(function)
    except NameError:  # A name that is imported only for the type checker.
        return function.__annotations__


def class_lines(name, kind, public):
    words = [f"<{base.__name__}" for base in kind.__mro__[1:] if base in public or base is Exception]
    if issubclass(kind, BaseModel):
        words += kind.model_fields
        words += [f"!{field}" for field, about in kind.model_fields.items() if about.is_required()]
    elif dataclasses.is_dataclass(kind):
        words += [field.name for field in dataclasses.fields(kind)]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("turnlog")]
    for member in sorted({member for base in ours for member in vars(base)}):
        if member.startswith(("_", "model_")) and member not in PROTOCOLS:
            continue
        if inspect.isfunction(value := getattr(kind, member, None)):
            yield f"python {name}.{member}", signature_words(value)
        elif isinstance(value, property):
            words.append(member)
    yield f"python {name}", words


def python_lines():
    modules = [importlib.import_module(name) for name in ("turnlog", "turnlog.testing", "turnlog.openai_agents")]
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    for module in modules:
        yield f"python {module.__name__}", module.__all__
    for name, value in public.items():
        if inspect.isclass(value):
            yield from class_lines(name, value, list(public.values()))
        elif inspect.isfunction(value):
            yield f"python {name}", signature_words(value)


def field_words(schema, document, path="", within=()):
    """Every field of a JSON schema, by its path: what the models are called is not part of the surface."""
    if reference := schema.get("$ref"):
        if reference in within:
            return
        within, schema = (*within, reference), document
        for step in reference.split("/")[1:]:
            schema = schema[step]
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    for inner in (*choices, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from field_words(inner, document, path, within)
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path.rstrip('.')}:{value}"
    for name, inner in schema.get("properties", {}).items():
        yield path + name
        if name in schema.get("required", ()):
            yield f"!{path}{name}"
        yield from field_words(inner, document, f"{path}{name}.", within)


def route_lines(document):
    def body_words(body):
        schema = body.get("content", {}).get("application/json", {}).get("schema", {})
        return field_words(schema, document)

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            takes = list(body_words(operation.get("requestBody", {})))
            for parameter in operation.get("parameters", ()):
                name = f"{parameter['in']}.{parameter['name']}"
                takes += [name, *field_words(parameter["schema"], document, name)]
                takes += [f"!{name}"] if parameter["required"] else []
            yield f"http {method} {path} takes", takes
            for status, reply in operation["responses"].items():
                if status.startswith("2"):
                    gives = (word for word in body_words(reply) if not word.startswith("!"))
                    yield f"http {method} {path} gives {status}", gives


def choices_of(hint):
    if isinstance(hint, enum.EnumType):
        return [member.value for member in hint]
    return [choice for inner in typing.get_args(hint) for choice in choices_of(inner)]


def command_lines(command, name="turnlog"):
    words, hints = [], hints_of(command.callback) if command.callback else {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for parameter in command.params:
        spellings = [f"@{arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        words += [*spellings, *parameter.secondary_opts]
        words += [f"{spellings[0]}:{choice}" for choice in choices_of(hints.get(parameter.name))]
        words += [f"!{spellings[0]}"] if parameter.required else []
    yield f"command {name}", words
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{name} {word}")


def wait_until_live(kafka, prefix, name):
    """On a busy machine a conversation may get its topic a little after its first event."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for record in consume(kafka, [(f"{prefix}.catalog", shard) for shard in (0, 1)]):
            if record.key() == f"c:{name}".encode() and json.loads(record.value())["state"] == "live":
                return
    raise TimeoutError(f"{name} got no topic")


def wire_lines(http):
    """The topics and headers that a little traffic shows."""
    kafka, prefix = os.environ["TURNLOG_KAFKA"], os.environ["TURNLOG_PREFIX"]
    producer = Producer({"bootstrap.servers": kafka})
    producer.produce(f"{prefix}.inbox", key="surface", value="{}", headers={"request_id": "r"}, partition=0)
    producer.produce(f"{prefix}.inbox", key="surface", value="{}", headers={"request_id": "r"}, partition=1)
    assert producer.flush(60) == 0
    asked = {"text": "Hello there", "agent": "echo", "wait": True}
    http.post("/v1/conversations/surface/questions", json=asked, headers={"traceparent": TRACEPARENT})
    for name, reply in {
        "a conversation": http.get("/v1/conversations/surface"),
        "a write": http.post("/v1/conversations/surface/interactions", json={"input": "Hi"}),
        "a problem": http.get("/v1/conversations/absent"),
    }.items():
        yield f"reply to {name}", [str(reply.status_code), *reply.json(), *(f"header.{each}" for each in reply.headers)]
    wait_until_live(kafka, prefix, "surface")
    topics = AdminClient({"bootstrap.servers": kafka}).list_topics(timeout=60).topics
    ours = {name.removeprefix(f"{prefix}."): topic for name, topic in topics.items() if name.startswith(f"{prefix}.")}
    yield "topics", ours
    public = ("receipts", "rejected", "answers", "events", "questions", "tokens", "c.surface")
    words = {name: [] for name in public}
    for record in consume(kafka, [(ours[name].topic, shard) for name in public for shard in ours[name].partitions]):
        found = words[record.topic().removeprefix(f"{prefix}.")]
        found += [f"header.{name}" for name, _ in record.headers() or () if name != OWN_HEADER]
        found += json.loads(record.value()) if (record.value() or b"").startswith(b"{") else ()
    yield from ((f"topic {name}", found) for name, found in words.items())


def main(url):
    settings = Settings.model_json_schema()
    with httpx.Client(base_url=url, trust_env=False, timeout=90) as http:
        lines = [
            *python_lines(),
            *command_lines(typer.main.get_command(app)),
            ("settings", field_words(settings, settings)),
            *route_lines(http.get("/openapi.json").json()),
            *wire_lines(http),
        ]
    print(json.dumps({name: " ".join(sorted(set(words))) for name, words in lines}, indent=0))


main(sys.argv[1])
