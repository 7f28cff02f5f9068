"""What each role is told about the work so far, and the shapes of their replies. All pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from turnlog.agents.models import parse_json
from turnlog.agents.planner.execution import StepResult
from turnlog.agents.tools.contract import Schema, Tool
from turnlog.agents.tools.excerpts import clipped, compact, cut
from turnlog.agents.tools.results import outcomes, quoted
from turnlog.agents.tools.schemas import is_closed, signature
from turnlog.agents.tools.toolbox import SOLVER
from turnlog.events.domain.model import Source

_ARGUMENT_CHARACTERS = 300
_REASON_CHARACTERS = 2000
_TEXT: Schema = {"type": "string"}
# Any argument may be a reference, so types are checked after the plan is written.
_ANY: Schema = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object", "array", "null")]}


@dataclass
class Round:
    """A plan and what came of it."""

    number: int
    note: str
    errors: list[str]
    results: list[StepResult]
    reason: str = ""
    """The solver's."""

    @property
    def objection(self) -> str:
        return "The plan was invalid: " + "; ".join(self.errors[:10]) if self.errors else self.reason


def tool_list(shown: Sequence[Tool], tools: Mapping[str, Tool]) -> str:
    described = "\n".join(map(signature, shown)) or "There are none."
    others = [name for name, tool in tools.items() if tool not in shown]
    hint = "\nMore tools, which will be described next time if you name them in the note: "
    return described + hint + ", ".join(others) if others else described


def results_text(rounds: Sequence[Round], sources: Sequence[Source], characters: int) -> tuple[str, list[str]]:
    """Every step so far, and the parts that may be shortened further. A repeated step is shown once."""
    latest = {(r.step.id, r.step.name, *(call.call for call in r.calls)): r for one in rounds for r in one.results}
    calls = [call for result in latest.values() for call in result.calls]
    shown = outcomes(calls, sources, characters)
    remaining = iter(shown)
    lines = []
    for result in latest.values():
        step = result.step
        head = f'Step "{step.id}"' + (f" of plan {result.round}" if len(rounds) > 1 else "")
        if step.for_each:
            head += f", a list of {sum(call.status == 'ok' for call in result.calls)} results"
        if not result.calls:
            head += f", {step.name}({cut(step.args, _ARGUMENT_CHARACTERS)})"
        problem = result.error if step.for_each or not result.calls else ""
        lines.append(quoted(f"{head}: {problem}".rstrip()))
        for call in result.calls:
            lines.append(f"{call.tool}({quoted(cut(call.arguments, _ARGUMENT_CHARACTERS))}) -> {next(remaining)}")
    body = "\n".join(lines) or "No tool was called."
    return f"<results>\n{body}\n</results>", shown


def for_planner(question: str, results: str, rounds: Sequence[Round]) -> str:
    history = "\n".join(f"Plan {one.number}: {quoted(_account(one))}" for one in rounds)
    return (
        f"{results}\n\n{history}\n\n"
        f"Write plan {len(rounds) + 1} for the message below. Mend what went wrong, and plan only what is missing: "
        "refer to a finished step by its id instead of repeating it, and give new steps new ids. "
        "Never repeat an action that was done, or whose outcome is unknown.\n\n"
        f"The user's message: {question}"
    )


def for_reader(question: str, results: str, last: Round, out_of_plans: bool = False) -> str:
    """The message to the solver and to the composer."""
    notes = {"The planner's note": last.note, "The checker's note": last.objection}
    parts = [results, *(f"{title}: {quoted(text)}" for title, text in notes.items() if text)]
    if out_of_plans:
        parts.append("Nothing more can be looked up. Reply with what there is, and say plainly what is missing.")
    return "\n\n".join([*parts, f"The user's message: {question}"])


def _account(one: Round) -> str:
    steps = [
        {"id": r.step.id, "name": r.step.name, "for_each": r.step.for_each, "args": r.step.args} for r in one.results
    ]
    written = clipped(compact([{name: value for name, value in step.items() if value} for step in steps]), 3000)
    return f"{written}\nIts note: {one.note or 'none'}\nWhy it was not enough: {one.objection}"


def read_verdict(text: str) -> tuple[bool, str]:
    """Whether the results are accepted, and why. An unreadable verdict accepts: the composer says what is missing."""
    try:
        verdict = parse_json(text)
    except ValueError:
        verdict = None
    if not isinstance(verdict, dict):
        verdict = {"verdict": text, "reason": text if _asks_for_a_plan(text) else ""}
    reason = str(verdict.get("reason") or "").encode(errors="replace").decode()
    return not _asks_for_a_plan(str(verdict.get("verdict"))), clipped(reason, _REASON_CHARACTERS)


def _asks_for_a_plan(text: str) -> bool:
    return text.strip(' \n*`"').lower().replace("-", "").startswith("replan")


def _object(required: Schema, optional: Schema | None = None) -> Schema:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


VERDICT_SCHEMA = _object({"verdict": {"type": "string", "enum": ["accept", "replan"]}, "reason": _TEXT})


def plan_schema(tools: Sequence[Tool], max_steps: int) -> Schema:
    """Holds the model to known tools and argument names. Endpoints want an object at the root."""
    loops = {"type": "object", "additionalProperties": {"anyOf": [_TEXT, {"type": "array"}]}}
    optional = {"dependencies": {"type": "array", "items": _TEXT}, "thought": _TEXT}
    steps = []
    for tool in tools:
        head = {"id": _TEXT, "name": {"enum": [tool.name]}}
        args = {"args": _arguments_schema(tool.input_schema)}
        # Grammars put optional fields last, and a loop has to come before the arguments that use it.
        steps += [_object(head | args, optional), _object(head | {"for_each": loops} | args, optional)]
    steps.append(_object({"id": _TEXT, "name": {"enum": [SOLVER]}, "args": _object({"note": _TEXT})}))
    return _object({"steps": {"type": "array", "items": {"anyOf": steps}, "minItems": 1, "maxItems": max_steps + 1}})


def _arguments_schema(schema: Schema) -> Schema:
    if not is_closed(schema):
        return {"type": "object"}
    names, required = schema.get("properties", {}), schema.get("required", ())
    return _object({n: _ANY for n in names if n in required}, {n: _ANY for n in names if n not in required})
