"""A question's trace: its plans, calls, timings and tokens, as a pure function of its events."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from turnlog.agents.tools import ledger
from turnlog.agents.tools.ledger import CallRecord
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import NotFound
from turnlog.events.domain.model import Json
from turnlog.events.domain.routes import DELEGATION_RESULT, journal_of

_WRITTEN: dict[str, Json] = {"name": "", "args": None, "for_each": None, "thought": ""}


def trace_of(events: Iterable[m.Event], question_id: str) -> dict[str, Json]:
    """The trace of one question among a conversation's events, as JSON. docs/planner.md describes it.

    Pass the events through `Access.screen_events` first: withheld steps are counted and left out.
    """
    asked: m.QuestionAsked | None = None
    outcome: m.Outcome | None = None
    steps: list[m.StepRecorded] = []
    handoffs: list[m.QuestionHandedOff] = []
    for event in events:
        if isinstance(event, m.QuestionAsked) and event.event_id == question_id:
            asked = event
        elif isinstance(event, m.StepRecorded) and event.question_id == question_id:
            steps.append(event)
        elif isinstance(event, m.QuestionHandedOff) and event.question_id == question_id:
            handoffs.append(event)
        elif isinstance(event, m.Outcome) and event.question_id == question_id:
            outcome = event
    if asked is None:
        raise NotFound("not_found", "the conversation has no such question")
    visible = [step for step in steps if "withheld" not in step.extensions]
    journals: dict[tuple[str, str], list[m.StepRecorded]] = {}
    for step in filter(_is_ours, visible):
        journals.setdefault(journal_of(step), []).append(step)
    zero = asked.recorded_at.timestamp() if asked.recorded_at else 0.0
    plans = [
        plan | {"agent": agent}
        for (agent, _), own in journals.items()
        for plan in _Reader(own, zero, is_open=outcome is None).plans()
    ]
    answered = outcome if isinstance(outcome, m.QuestionAnswered) else None
    attempted = [step for step in steps if step.kind != DELEGATION_RESULT]
    return {
        "conversation_id": asked.conversation_id,
        "question_id": question_id,
        "number": asked.number,
        "agent": handoffs[-1].to if handoffs else asked.agent,
        "handoffs": [{"agent": each.agent, "to": each.to, "note": each.note} for each in handoffs],
        "input": asked.text,
        "status": m.OUTCOME_STATUS[type(outcome)] if outcome else "pending",
        "error": outcome.reason if isinstance(outcome, m.QuestionFailed) else "",
        "error_code": outcome.code if isinstance(outcome, m.QuestionFailed) else "",
        "withheld": outcome.extensions.get("withheld", "") if outcome else "",
        "flags": list(answered.flags) if answered else [],
        "seconds": round(outcome.recorded_at.timestamp() - zero, 4) if outcome and outcome.recorded_at else None,
        "usage": dict(answered.usage if answered else _spent(plans)),
        "attempts": len({event.attempt_id for event in [*attempted, outcome] if event}),
        "plans": plans,
        "answer": _answer(answered, plans, zero, is_whole=len(visible) == len(steps)) if answered else None,
        "other_steps": [{"step_id": s.step_id, "kind": s.kind, "data": s.data} for s in visible if not _is_ours(s)],
        "withheld_steps": len(steps) - len(visible),
    }


def _is_ours(step: m.StepRecorded) -> bool:
    """Any agent may record steps, and may call them `plan` too."""
    return isinstance(step.data, dict) and step.data.items() >= ledger.FORMAT.items()


def _spent(plans: Iterable[Json]) -> Counter[str]:
    spent = Counter[str]()
    for part in (part for plan in plans for part in (plan, plan["verdict"]) if part):
        spent.update(part["usage"])
    return spent


def _answer(answered: m.QuestionAnswered, plans: Sequence[Json], zero: float, *, is_whole: bool) -> Json:
    """Its own tokens are what the plans leave of the turn's, so they are unknown if any step is withheld."""
    spent = _spent(plan for plan in plans if plan["agent"] == answered.agent)
    usage = {name: n - spent[name] for name, n in answered.usage.items() if name != "tool_calls"}
    started = answered.details.get("answer_started") if isinstance(answered.details, dict) else None
    return {
        "text": answered.text,
        "model": answered.model,
        "start": round(started - zero, 4) if isinstance(started, float) else None,
        "seconds": answered.timings.get("model"),
        "usage": usage if is_whole else {},
    }


class _Reader:
    def __init__(self, steps: Sequence[m.StepRecorded], zero: float, is_open: bool) -> None:
        self._zero = zero
        self._is_open = is_open
        self._by_round = {(s.kind, s.data.get("round")): s.data for s in reversed(steps)}
        unfinished = {
            s.data["call"]: CallRecord(**s.data, status="unknown", error="" if is_open else ledger.INTERRUPTED)
            for s in steps
            if s.kind == ledger.TOOL_STARTED
        }
        self._calls = unfinished | ledger.recorded_calls(steps)

    def plans(self) -> list[Json]:
        planned = {number for kind, number in self._by_round if kind == ledger.PLAN}
        return [self._plan(number) for number in sorted(planned | {call.round for call in self._calls.values()})]

    def _plan(self, number: int) -> Json:
        plan = self._by_round.get((ledger.PLAN, number), {})
        ran = self._by_round.get((ledger.PLAN_RUN, number), {}).get("steps", {})
        verdict = self._by_round.get((ledger.VERDICT, number))
        # Reads start while the plan streams, so there can be calls of a plan that was never recorded.
        own = [call for call in self._calls.values() if call.round == number]
        written = {call.step: {"name": call.tool} for call in own}
        written |= {str(raw.get("id")): raw for raw in reversed(plan.get("steps", ())) if isinstance(raw, dict)}
        graph = plan["graph"] if plan else {name: [] for name in written}
        levels = _levels(graph)
        steps = [
            {"id": name, "dependencies": needs, "level": levels[name]}
            | {field: written[name].get(field) or empty for field, empty in _WRITTEN.items()}
            | self._progress(number, name, ran.get(name), own)
            for name, needs in graph.items()
        ]
        return {
            "number": number,
            "recorded": bool(plan),
            "errors": plan.get("errors", []),
            "note": plan.get("note", ""),
            "unreadable_reply": plan.get("text", ""),
            **self._model_call(plan),
            "steps": steps,
            "verdict": verdict
            and {"accepted": verdict["accepted"], "reason": verdict["reason"], **self._model_call(verdict)},
        }

    def _progress(self, number: int, name: str, ran: Json, own: Sequence[CallRecord]) -> Json:
        if ran:
            calls = [self._calls[call] for call in ran["calls"] if call in self._calls]
            status, error = ran["status"], ran["error"]
        else:
            calls = [call for call in own if call.step == name]
            status, error = "pending" if self._is_open else "unfinished", ""
        return {"status": status, "error": error, "calls": [self._call(call, number, name) for call in calls]}

    def _call(self, call: CallRecord, number: int, step: str) -> Json:
        return call.model_dump(include={"tool", "writes", "arguments", "result", "error", "tries"}) | {
            "status": "running" if call.status == "unknown" and not call.error else call.status,
            "reused": (call.round, call.step) != (number, step),
            "start": round(call.started - self._zero, 4),
            "seconds": round(call.seconds, 4),
            "sources": [{"index": source.index, "document_id": source.document_id} for source in call.sources],
        }

    def _model_call(self, data: Json) -> Json:
        return {
            "model": data.get("model", ""),
            "usage": data.get("usage", {}),
            "cut": data.get("cut"),
            "start": round(data["started"] - self._zero, 4) if data else None,
            "seconds": round(data["seconds"], 4) if data else None,
        }


def _levels(graph: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """How many steps each waits for, one after another. A cycle is cut off."""
    levels = dict.fromkeys(graph, 0)
    for _ in range(len(graph) - 1):
        deeper = {name: max((levels[n] + 1 for n in needs if n in graph), default=0) for name, needs in graph.items()}
        if deeper == levels:
            break
        levels = deeper
    return levels
