"""IBM's NESTFUL gold plans (Apache-2.0), streamed through the parser and run on simulated tools.

The tools take their argument types from NESTFUL's specifications. Its plans often stray from those (tools,
arguments and fields that are not specified, required arguments left out), so the simulated tools allow that.
"""

import json
import re

import pytest

from tests.unit.agents.planner.kit import execute
from turnlog.agents.planner.parser import PlanParser
from turnlog.agents.tools import Tool, ToolResult

SETS = ("executable", "non-executable-glaive", "non-executable-sgd")
BROKEN = {("glaive", 45), ("glaive", 94), ("glaive", 103), ("glaive", 104), ("sgd", 18), ("sgd", 34)}
THEIR_REFERENCE = re.compile(r"\$(var\d+[^$]*)\$")
PARAMETERS = ("query_parameters", "path_parameters", "parameters", "arguments")


def path_of(reference):
    return re.findall(r"[^.\[\]]+", reference)


def mapped(value, change):
    if isinstance(value, dict):
        return {name: mapped(item, change) for name, item in value.items()}
    return [mapped(item, change) for item in value] if isinstance(value, list) else change(value)


def in_our_syntax(value):
    if not isinstance(value, str):
        return value
    return THEIR_REFERENCE.sub(lambda found: "${" + "/".join(path_of(found[1])) + "}", value)


class Simulation:
    """Every field that the gold plan reads gets a number of its own, so a mixed-up reference shows."""

    def __init__(self, gold, specifications):
        self.gold = gold
        self.received = []
        self.outputs = {call.get("label"): {} for call in gold}
        references = dict.fromkeys(THEIR_REFERENCE.findall(json.dumps(gold)))
        for number, path in enumerate(sorted(map(path_of, references), key=len, reverse=True), 1000):
            node = self.outputs
            for part in path[:-1]:
                node = node.setdefault(part, {})
            node.setdefault(path[-1], number)
        self.outputs = {label: self.with_lists(output) for label, output in self.outputs.items()}
        self.tools = [self.tool(name, specifications.get(name, {})) for name in {call["name"] for call in gold}]

    def with_lists(self, node):
        if not isinstance(node, dict):
            return node
        inner = {name: self.with_lists(item) for name, item in node.items()}
        return [inner["0"]] if "0" in inner else inner

    def tool(self, name, specification):
        declared = {
            key: str(p.get("type")).lower() for kind in PARAMETERS for key, p in specification.get(kind, {}).items()
        }
        fields = {key: {"type": kind} for key, kind in declared.items() if self.can_be(name, key, kind)}

        async def run(arguments, caller):
            call = next(
                c for c in self.gold if c["name"] == name and same(arguments, self.expected(c)) and self.is_due(c)
            )
            self.received.append((call, arguments))
            return ToolResult(self.outputs[call.get("label")])

        schema = {"type": "object", "properties": fields, "additionalProperties": True}
        return Tool(name=name, description="", input_schema=schema, run=run)

    def is_due(self, call):
        return not any(call is done for done, _ in self.received)

    def can_be(self, name, key, kind):
        """A declared type is enforced unless the gold plan itself passes something else, such as "5 * 1001"."""
        values = [self.expected(c)[key] for c in self.gold if c["name"] == name and key in c["arguments"]]
        fits = {"string": r"(?s)(?![\[{]|True|False).*", "integer": r"[1-9]\d*", "number": r"(0|[1-9]\d*)(\.\d+)?"}
        return kind in fits and all(re.fullmatch(fits[kind], str(value)) for value in values)

    def expected(self, call):
        def looked_up(reference):
            node = self.outputs
            for part in path_of(reference):
                node = node[int(part)] if isinstance(node, list) else node[part]
            return node

        def filled(value):
            if not isinstance(value, str):
                return value
            if whole := THEIR_REFERENCE.fullmatch(value):
                return looked_up(whole[1])
            return THEIR_REFERENCE.sub(lambda found: json.dumps(looked_up(found[1]), separators=(",", ":")), value)

        return mapped(call["arguments"], filled)


def same(given, expected):
    """Equal, but for a number's being written as text."""

    def as_number(value):
        return float(value) if re.fullmatch(r"\d+(\.\d+)?", str(value)) else value

    return mapped(given, as_number) == mapped(expected, as_number)


def streamed(gold):
    steps = [
        {"id": call.get("label") or "result", "name": call["name"], "args": mapped(call["arguments"], in_our_syntax)}
        for call in gold
    ]
    text, parser = json.dumps(steps), PlanParser()
    return [raw for start in range(0, len(text), 7) for raw in parser.feed(text[start : start + 7])]


@pytest.fixture(scope="module")
def plans(shared_data):
    found = {}
    for name in SETS:
        tools = {spec["name"]: spec for spec in json.loads((shared_data / f"nestful/{name}-spec.json").read_text())}
        for number, case in enumerate(json.loads((shared_data / f"nestful/{name}-data.json").read_text())):
            found[name.split("-")[-1], number] = case["output"], tools
    return found


async def test_the_294_sound_plans_run_with_the_right_arguments(plans):
    ran = converted = 0
    for key in plans.keys() - BROKEN:
        simulation = Simulation(*plans[key])
        errors, results = await execute(simulation.tools, *streamed(simulation.gold))
        assert (errors, {result.status for result in results.values()}) == ([], {"ok"}), key
        for call, result in zip(simulation.gold, results.values(), strict=True):
            assert same(result.calls[0].arguments, simulation.expected(call)), key
            converted += result.calls[0].arguments != simulation.expected(call)
        assert len(simulation.received) == len(simulation.gold), key
        ran += 1
    assert ran == 294
    assert converted > 100


@pytest.mark.parametrize("key", sorted(BROKEN), ids=str)
async def test_a_broken_plan_is_refused_with_the_reason(plans, key):
    gold, _ = plans[key]
    ran = []

    async def run(arguments, caller):
        ran.append(arguments)

    tools = [Tool(name=name, description="", input_schema={}, run=run) for name in {call["name"] for call in gold}]
    errors, _ = await execute(tools, *streamed(gold))
    labels = [call.get("label") for call in gold]
    reason = "an earlier step has the same id" if len(set(labels)) < len(labels) else "but no step has that id"
    assert reason in errors[0]
    assert ran == []
