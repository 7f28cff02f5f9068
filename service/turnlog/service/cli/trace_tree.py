"""A turn's trace as a tree, with a bar for when each part ran."""

import json

from rich.text import Text
from rich.tree import Tree

from turnlog.events.domain.model import Json
from turnlog.service.cli.display import brief, counted

_BAR = 24
_CALLS_SHOWN = 8
_COLOURS = {"ok": "green", "answered": "green", "failed": "red", "refused": "red"}


def drawn(trace: Json) -> Tree:
    total = trace["seconds"] or 0
    word = "withheld" if trace["withheld"] else trace["status"]
    status = (word, _COLOURS.get(word, "yellow"))
    about = (
        f"  {trace['agent']}  {total:.2f} s{_tokens(trace)}  {' '.join(trace['flags'])} {brief(trace['error'], 300)}"
    )
    tree = Tree(Text.assemble((brief(trace["input"]), "bold"), "\n", status, (about.rstrip(), "dim")))
    for each in trace["handoffs"]:
        tree.add(Text(f"{brief(each['agent'])} handed off to {brief(each['to'])}  {brief(each['note'], 200)}".rstrip()))
    for plan in trace["plans"]:
        whose = "" if plan["agent"] == trace["agent"] else f" of {brief(plan['agent'])}"
        branch = tree.add(_line(f"plan {plan['number']}{whose}", plan, total))
        for error in plan["errors"]:
            branch.add(Text(brief(error, 300), "red"))
        for step in plan["steps"]:
            _add_step(branch, step, total)
        if verdict := plan["verdict"]:
            said = "accepted" if verdict["accepted"] else f"plan again: {brief(verdict['reason'], 200)}"
            branch.add(_line(f"solver: {said}", verdict, total))
    for step in trace["other_steps"]:
        tree.add(Text(f"{brief(step['kind'])} {brief(_subject(step))}  {_compact(step['data'])}"))
    if trace["withheld_steps"]:
        tree.add(Text(f"{counted(trace['withheld_steps'], 'step')} withheld", "yellow"))
    if answer := trace["answer"]:
        tree.add(_line(f"answer: {brief(trace['withheld'] or answer['text'])}", answer, total))
    return tree


def _subject(step: Json) -> str:
    """A step's id may be a hash, so a name in its data is preferred."""
    data = step["data"] if isinstance(step["data"], dict) else {}
    return str(data.get("tool") or data.get("name") or step["step_id"])


def _add_step(plan: Tree, step: Json, total: float) -> None:
    after = f"  ← {', '.join(map(brief, step['dependencies']))}" if step["dependencies"] else ""
    status = (f"  {step['status']} {brief(step['error'], 200)}".rstrip(), _COLOURS.get(step["status"], "yellow"))
    branch = plan.add(
        Text.assemble((brief(step["id"]), "cyan"), f" {brief(str(step['name']))}", (after, "dim"), status)
    )
    for call in step["calls"][:_CALLS_SHOWN]:
        result = f"{call['status']}: {brief(call['error'], 60)}" if call["error"] else _compact(call["result"])
        branch.add(_line(f"{_compact(call['arguments'])} → {result}{' (reused)' * call['reused']}", call, total))
    if (more := len(step["calls"]) - _CALLS_SHOWN) > 0:
        branch.add(Text(f"and {counted(more, 'more call')}; --json has them all", "dim"))


def _line(label: str, part: Json, total: float) -> Text:
    if part["start"] is None or part["seconds"] is None or not total:
        return Text(label)
    first = min(max(int(part["start"] / total * _BAR), 0), _BAR - 1)
    width = min(max(round(part["seconds"] / total * _BAR), 1), _BAR - first)
    bar = (("·" * first, "dim"), ("█" * width, "blue"), ("·" * (_BAR - first - width), "dim"))
    return Text.assemble(*bar, (f" {part['seconds']:.2f} s{_tokens(part)}  ", "dim"), label)


def _tokens(part: Json) -> str:
    usage = part.get("usage", {})
    if not usage.get("prompt_tokens"):
        return ""
    return f", {usage['prompt_tokens']}+{usage.get('completion_tokens', 0)} tokens"


def _compact(value: Json) -> str:
    return brief(json.dumps(value, ensure_ascii=False), 60)
