"""A plan's steps, and the checks that each must pass before it may start. All pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from turnlog.agents.planner.references import (
    ANYTHING,
    EVERY,
    NAME,
    BadReference,
    Shape,
    references,
    sole_reference,
    with_pending,
)
from turnlog.agents.tools.arguments import WrongArguments, fitted
from turnlog.agents.tools.contract import Tool
from turnlog.agents.tools.toolbox import SOLVER, no_such_tool
from turnlog.events.domain.model import Json

_FIELDS = ("id", "name", "args", "for_each", "dependencies", "thought")


class BadStep(ValueError):
    pass


@dataclass(frozen=True)
class Step:
    id: str
    name: str
    args: dict[str, Json] = field(default_factory=dict)
    for_each: dict[str, Json] = field(default_factory=dict)
    """Nested loops, outermost first: a variable's name, and the list that it runs over."""
    dependencies: tuple[str, ...] = ()
    """The steps that it waits for, whether declared or referred to."""
    thought: str = ""


def read_step(raw: Json) -> Step:
    if not isinstance(raw, dict):
        raise BadStep("a step must be an object with id, name and args")
    if unknown := [name for name in raw if name not in _FIELDS]:
        raise BadStep(f"a step has no field '{unknown[0]}' (its fields are: {', '.join(_FIELDS)})")
    args, loops, declared = raw.get("args") or {}, raw.get("for_each"), raw.get("dependencies") or []
    loops = {"item": loops} if isinstance(loops, list) or (loops and isinstance(loops, str)) else loops or {}
    if not isinstance(raw.get("name"), str) or not isinstance(args, dict):
        raise BadStep("'name' must be a tool's name, and 'args' an object")
    if not isinstance(loops, dict) or not isinstance(declared, list):
        raise BadStep("'for_each' must be like {\"order\": \"${orders}\"}, and 'dependencies' a list of step ids")
    needs = [_name(name, "a dependency") for name in declared]
    bound: set[str] = set()
    for variable, source in loops.items():
        if not isinstance(source, list) and not sole_reference(source):
            raise BadStep(f"for_each '{variable}' must be a list, or one reference to a list")
        needs += [reference.name for reference in references(source) if reference.name not in bound]
        bound.add(_name(variable, "a for_each variable"))
    needs += [reference.name for reference in references(args) if reference.name not in bound]
    thought = str(raw.get("thought") or "")
    return Step(_name(raw.get("id"), "'id'"), raw["name"], args, loops, tuple(dict.fromkeys(needs)), thought)


def _name(value: Json, what: str) -> str:
    if type(value) not in (str, int) or not NAME.fullmatch(str(value)):
        raise BadStep(f"{what} must be a short name of letters, digits, '_' and '-'")
    return str(value)


class Plan:
    """Takes steps as they arrive. A step is cleared once it and all that it depends on have passed the checks."""

    def __init__(self, tools: Mapping[str, Tool], max_steps: int, earlier: Mapping[str, Shape] | None = None) -> None:
        self.steps: dict[str, Step] = {}
        self.shapes: dict[str, Shape] = {}
        self.refused: dict[str, str] = {}
        self.errors: list[str] = []
        self.note = ""
        self._tools = tools
        self._max_steps = max_steps
        self._earlier = earlier or {}
        self._count = 0
        self._waiting: list[Step] = []
        self._taken_from_earlier: set[str] = set()

    def add(self, raw: Json) -> list[Step]:
        """Check one more step, and return those that it clears, each after its dependencies."""
        if isinstance(raw, dict) and raw.get("name") == SOLVER:
            self.note = _note(raw)
            return []
        self._count += 1
        label = str(raw["id"])[:64] if isinstance(raw, dict) and "id" in raw else f"#{self._count}"
        if self._count > self._max_steps:
            if self._count == self._max_steps + 1:
                self.errors.append(f"a plan may have {self._max_steps} steps; use for_each to repeat a tool")
            return []
        if label in self.steps or label in self.refused:
            self.errors.append(f"step '{label}': an earlier step has the same id")
            return []
        try:
            step = self.steps[label] = read_step(raw)
            self._check_alone(step)
        except (BadStep, BadReference, WrongArguments) as error:
            self._refuse(label, str(error))
        except RecursionError:
            self._refuse(label, "it is nested too deeply")
        else:
            self._waiting.append(step)
        return self._clear()

    def close(self) -> None:
        """No more steps will come: say why any are still waiting."""
        for step in self._waiting:
            for name in step.dependencies:
                if name not in self.steps and name not in self.refused and name not in self._earlier:
                    known = ", ".join({**self._earlier, **self.steps})
                    self._refuse(step.id, f"it refers to '{name}', but no step has that id (the ids are: {known})")
        try:
            TopologicalSorter({step.id: step.dependencies for step in self._waiting}).prepare()
        except CycleError as cycle:
            self.errors.append(f"these steps wait for each other in a cycle: {' -> '.join(cycle.args[1])}")

    def _check_alone(self, step: Step) -> None:
        if step.name not in self._tools:
            raise BadStep(no_such_tool(step.name, self._tools))
        if step.id in self._taken_from_earlier:
            raise BadStep("a step above refers to the earlier plan's step of this id; give this one a new id")
        fitted(self._tools[step.name], with_pending(step.args))

    def _clear(self) -> list[Step]:
        cleared = []
        while step := next(filter(self._is_ready, self._waiting), None):
            self._waiting.remove(step)
            self._taken_from_earlier.update(name for name in step.dependencies if name not in self.steps)
            try:
                self.shapes[step.id] = self._checked_shape(step)
            except (BadStep, BadReference) as error:
                self._refuse(step.id, str(error))
            else:
                cleared.append(step)
        return cleared

    def _is_ready(self, step: Step) -> bool:
        return all(
            name in self.shapes or (name in self._earlier and name not in self.steps and name not in self.refused)
            for name in step.dependencies
        )

    def _checked_shape(self, step: Step) -> Shape:
        known = {**self._earlier, **self.shapes}
        for variable, source in step.for_each.items():
            for reference in references(source):
                known[reference.name].follow(reference)
            whole = sole_reference(source)
            item = known[whole.name].follow(whole).inside(EVERY) if whole else ANYTHING
            if item is None:
                raise BadStep(f"for_each '{variable}': {source} is not a list")
            known[variable] = item
        for reference in references(step.args):
            known[reference.name].follow(reference)
        schema = self._tools[step.name].output_schema
        return Shape(schema, schema).listed() if step.for_each else Shape(schema, schema)

    def _refuse(self, label: str, reason: str) -> None:
        self.refused[label] = reason
        self.errors.append(f"step '{label}': {reason}")


def _note(raw: dict[str, Json]) -> str:
    args = raw.get("args")
    texts = [value for value in args.values() if isinstance(value, str)] if isinstance(args, dict) else [args]
    return " ".join(text for text in texts if isinstance(text, str)) or str(raw.get("thought") or "")
